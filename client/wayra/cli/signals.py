"""`wayra signals`, and the options that add the same fields to a scoring command."""

import argparse
import time
from functools import partial
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.signals.columns import Signals


def register(commands: options.Commands) -> None:
    summary = "add each text's language, repetition and junk to its row; needs no server"
    parser = commands.add_parser("signals", help=summary, description=summary, epilog=files.STATUS)
    group = files.add_input(parser)
    files.add_field(group, "text")
    group.add_argument("--whole-files", action="store_true", help="each file is one text")
    files.add_output(parser)
    files.add_processes(parser)
    add_options(parser)
    parser.set_defaults(run=_run)


def add_options(group: argparse._ActionsContainer) -> None:
    about = 'add no "language", for rows that have their own, as FineWeb\'s do'
    group.add_argument("--no-language", action="store_true", help=about)


def chosen(args: argparse.Namespace) -> "Signals":
    from wayra.corpus.read.fields import Field
    from wayra.corpus.signals.columns import Signals

    return Signals(Field(args.text_field, "--text-field"), args.prefix, not args.no_language)


def _run(args: argparse.Namespace) -> int:
    from wayra.corpus.run import job, processes
    from wayra.corpus.write import outputs

    signals = chosen(args)
    sources, read_options = files.find_sources(args), files.read_options(args, (signals.text,))
    targets = outputs.choose(sources, args.inputs, args.output, args.output_format)
    settings = {"command": "signals"} | signals.settings | files.settings(args, read_options.fields)
    outputs.plan(targets, args.output, settings, args.overwrite)
    started = time.monotonic()
    count = processes.count(targets, processes.cores() // processes.CORES_EACH, args.processes)
    transform = partial(signals.alone, cores=-(-processes.cores() // count))
    processes.run(targets, read_options, transform, args.quiet, count)
    if not args.quiet:
        rows = counted(job.totals(targets)["rows"], "row")
        note(f"added signals to {rows}; took {time.monotonic() - started:,.1f} s")
    return files.status(targets)
