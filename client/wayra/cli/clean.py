"""The `wayra clean` command, which keeps the main text of each page.

`wayra score --clean` does the same before it scores, and gets its step from here too. The corpus
modules need the `corpus` extra, so they are imported only when a command runs.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.protocol.cores import cores
from wayra.terminal import counted, note

if TYPE_CHECKING:
    from wayra.corpus.cleaning.step import Cleaning
    from wayra.corpus.write.base import RowBatch

_REMOVED_SHARES = "removed shares"
"""The key in a job's counts for the sum of its rows' `removed`.

`removed` is the field that cleaning adds to a row: the share of its text that was cut, from 0 to 1.
"""


def register(commands: options.Commands) -> None:
    """Add `wayra clean` to the command line."""
    summary = "remove each page's menus, teasers and footers, line by line; needs no server"
    parser = commands.add_parser(
        "clean", help=summary, description=summary, epilog=files.EXIT_STATUS_HELP
    )
    input_group = files.add_input(parser)
    files.add_field(input_group, "text")
    input_group.add_argument("--whole-files", action="store_true", help="each file is one text")
    files.add_output(parser)
    files.add_processes(parser)
    parser.set_defaults(run=_run_clean)


def cleaning_from_args(args: argparse.Namespace) -> "Cleaning":
    """Build the step of a job that cleans the field which the arguments name."""
    from wayra.corpus.cleaning.step import Cleaning
    from wayra.corpus.read.fields import Field

    return Cleaning(Field(args.text_field, "--text-field"), args.prefix)


def _run_clean(args: argparse.Namespace) -> int:
    """Run or resume the job, and return the exit status."""
    from wayra.corpus.run import job, processes
    from wayra.corpus.write import outputs

    cleaning = cleaning_from_args(args)
    sources = files.find_sources(args)
    read_options = files.read_options(args, (cleaning.text_field,))
    targets = outputs.choose(sources, args.inputs, args.output, args.output_format)
    # An output that exists is resumed only if it was begun with the same settings.
    settings = {"command": "clean"} | cleaning.settings | files.settings(args, read_options.fields)

    started_at = time.monotonic()
    with outputs.plan(targets, args.output, settings, args.overwrite):
        process_count = processes.count(targets, cores(), args.processes)
        transform = partial(_transform, cleaning)
        processes.run(targets, read_options, transform, args.quiet, process_count)

    if not args.quiet:
        counts = job.totals(targets)
        seconds = time.monotonic() - started_at
        mean_removed = counts[_REMOVED_SHARES] / max(counts["rows"], 1)
        note(
            f"cleaned {counted(counts['rows'], 'row')}: removed {mean_removed:.0%} of a text on "
            f"average, and emptied {counts['emptied']:,}; took {seconds:,.1f} s"
        )
    return files.status(targets)


def _transform(cleaning: "Cleaning", batches: Iterator["RowBatch"]) -> Iterator["RowBatch"]:
    """Reject the rows that have no usable text, clean the others, and count the outcome."""
    from wayra.corpus.run import rejects

    for batch in cleaning.clean(rejects.reject_rows_without_text(batches, cleaning.text_field)):
        assert batch.added is not None
        removed = batch.added[0].to_pylist()
        batch.counts = {**batch.counts, _REMOVED_SHARES: sum(removed), "emptied": removed.count(1)}
        yield batch
