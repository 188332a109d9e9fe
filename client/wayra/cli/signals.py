"""The `wayra signals` command, which adds each text's language, repetition and junk to its row.

`wayra score --signals` adds the same fields, and gets their options from here too. The corpus
modules need the `corpus` extra, so they are imported only when a command runs.

These fields are called signals. `repetition` is the share of a text's characters that repeat an
earlier passage, and `junk` runs from 0 for prose to 1 for boilerplate.
"""

import argparse
import time
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.protocol.cores import cores
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.signals.columns import Signals


def register(commands: options.Commands) -> None:
    """Add `wayra signals` to the command line."""
    summary = "add each text's language, repetition and junk to its row; needs no server"
    parser = commands.add_parser(
        "signals", help=summary, description=summary, epilog=files.EXIT_STATUS_HELP
    )
    input_group = files.add_input(parser)
    files.add_field(input_group, "text")
    input_group.add_argument("--whole-files", action="store_true", help="each file is one text")
    files.add_output(parser)
    files.add_processes(parser)
    add_options(parser)
    parser.set_defaults(run=_run_signals)


def add_options(group: argparse._ActionsContainer) -> None:
    """Add the options that choose which signals are computed."""
    group.add_argument(
        "--no-language",
        action="store_true",
        help="add no language and language_score, for rows that have their own, as FineWeb's do",
    )


def signals_from_args(args: argparse.Namespace) -> "Signals":
    """Build the step of a job that adds the signals which the arguments ask for."""
    from wayra.corpus.read.fields import Field
    from wayra.corpus.signals.columns import Signals
    from wayra.language.identifier import model_contents

    if not args.no_language:
        model_contents()  # a missing model should show before the job begins
    return Signals(
        text_field=Field(args.text_field, "--text-field"),
        prefix=args.prefix,
        with_language=not args.no_language,
    )


def _run_signals(args: argparse.Namespace) -> int:
    """Run or resume the job, and return the exit status."""
    from wayra.corpus.run import job, processes
    from wayra.corpus.write import outputs

    signals = signals_from_args(args)
    sources = files.find_sources(args)
    read_options = files.read_options(args, (signals.text_field,))
    targets = outputs.choose(sources, args.inputs, args.output, args.output_format)
    # An output that exists is resumed only if it was begun with the same settings.
    settings = {"command": "signals"} | signals.settings | files.settings(args, read_options.fields)

    started_at = time.monotonic()
    with outputs.plan(targets, args.output, settings, args.overwrite):
        process_count = processes.count(targets, cores(), args.processes)
        processes.run(targets, read_options, signals.validate_and_add, args.quiet, process_count)

    if not args.quiet:
        rows = counted(job.totals(targets)["rows"], "row")
        note(f"added signals to {rows}; took {time.monotonic() - started_at:,.1f} s")
    return files.status(targets)
