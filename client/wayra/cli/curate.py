"""The commands that look at a scored corpus: `wayra report` and `wayra evaluate`.

`report` writes an HTML page for choosing a cut-off, and `evaluate` measures how well a score
predicts a true-or-false label. Neither needs a server. `wayra filter` shares their options for
naming the score (`--field`), grouping rows (`--by`) and selecting rows (`--where`).

The corpus modules need the `corpus` extra, so they are imported only when a command runs.
"""

import argparse
import json
import sys
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

if TYPE_CHECKING:
    from wayra.corpus.curate.metrics import BinaryMetrics

DEFAULT_SCORE_FIELD = "perplexity"
_MAX_GROUP_NAME_CHARACTERS = 40


def register(commands: options.Commands) -> None:
    """Add `wayra report` and `wayra evaluate` to the command line."""
    summary = "write an HTML page for choosing a cut-off"
    parser = commands.add_parser("report", help=summary, description=summary)
    input_group = add_score_options(parser)
    files.add_field(input_group, "text")
    parser.add_argument(
        "-o", "--output", default="report.html", help="the page to write (default: %(default)s)"
    )
    parser.set_defaults(run=_run_report)

    summary = "tell how well a field separates the rows that a label calls true from the others"
    parser = commands.add_parser("evaluate", help=summary, description=summary)
    input_group = add_score_options(parser)
    input_group.add_argument(
        "--label",
        required=True,
        metavar="FIELD",
        help="the field that holds true or false, yes or no, or 1 or 0",
    )
    parser.add_argument(
        "--threshold",
        type=options.finite_number,
        metavar="SCORE",
        help="count this score and those above it as true (default: the best threshold)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON rather than a table")
    parser.set_defaults(run=_run_evaluate)


def add_score_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the inputs, `--field`, `--by` and `--where`, and return their group in the help."""
    group = files.add_input(parser)
    group.add_argument(
        "--field",
        default=DEFAULT_SCORE_FIELD,
        metavar="EXPRESSION",
        help='the score: a field, or SQL such as "small_perplexity / perplexity" '
        f"(default: {DEFAULT_SCORE_FIELD})",
    )
    group.add_argument(
        "--by", metavar="FIELD", help="treat each value of this field, such as language, as a group"
    )
    group.add_argument(
        "--where",
        metavar="SQL",
        help="take only the rows that meet this: \"junk < 0.5 and language in ('es', 'pt')\"",
    )
    return group


def _run_report(args: argparse.Namespace) -> int:
    """Write the report to a file or to standard output, and return the exit status."""
    from wayra.corpus.curate.report import render_report
    from wayra.corpus.curate.scores import ScoreReader
    from wayra.corpus.read.fields import Field
    from wayra.corpus.read.locations import Location
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.write import kinds, mixing, outputs

    score_reader = ScoreReader.from_options(args.field, args.by, args.where)
    text_field = Field(args.text_field, "--text-field", required=False)
    sources = files.find_sources(args)
    target = Location.parse(args.output)
    to_stdout = args.output == "-"
    if not to_stdout and not target.name.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so {args.output} should end in .html")
    outputs.protect(sources, [target])  # refuses to overwrite an input
    if not to_stdout:
        kinds.require_replaceable(target, kinds.Kind.REPORT)
    mixing.note_unlike(sources)  # warns of shards that were scored in different ways

    read_options = files.read_options(args, score_reader.fields(sources))
    command = _filter_command(args)
    with rereadable(sources) as sources:  # the report takes several passes, so a pipe is copied
        page = render_report(sources, read_options, score_reader, text_field, command, args.quiet)
    if to_stdout:
        sys.stdout.buffer.write(page)
    else:
        target.replace_with(page)
        if not args.quiet:
            note(f"wrote {target}")
    return files.EXIT_WITH_REJECTS if read_options.skipped else 0


def _filter_command(args: argparse.Namespace) -> list[str]:
    """Return the words of the `wayra filter` command that reads and ranks rows as a report does.

    The report shows that command, so that the reader can apply the cut-off which they choose.
    """
    from wayra.corpus.read import stores

    words = ["wayra", "filter"]
    for name in args.inputs or ["-"]:
        name = stores.without_secrets(name)  # the page may be passed on to others
        words.append(f"./{name}" if name.startswith("-") and name != "-" else name)
    values = {
        "--format": args.format,
        "--encoding": args.encoding,
        "--where": args.where,
        "--field": args.field,
        "--by": args.by,
        "-o": _unused_folder(),
    }
    for flag, value in values.items():
        if value is not None:
            # On its own, a value that begins with a dash would be taken for an option.
            words += [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
    switches = {
        "--quotes": args.quotes is True,
        "--no-quotes": args.quotes is False,
        "--skip-bad-files": args.skip_bad_files,
        "--ignore-table-log": args.ignore_table_log,
    }
    return words + [flag for flag, is_set in switches.items() if is_set]


def _unused_folder() -> str:
    """Name a folder for the kept rows that does not exist yet: "kept/", or else "kept-2/"."""
    names = ("kept" if number == 1 else f"kept-{number}" for number in count(1))
    return next(f"{name}/" for name in names if not Path(name).exists())


def _run_evaluate(args: argparse.Namespace) -> int:
    """Print the metrics as JSON or as a table, and return the exit status."""
    from wayra.corpus.curate.evaluation import evaluate
    from wayra.corpus.curate.scores import ScoreReader
    from wayra.corpus.read.fields import Field

    score_reader = ScoreReader.from_options(args.field, args.by, args.where)
    label_field = Field(args.label, "--label")
    sources = files.find_sources(args)
    read_options = files.read_options(args, score_reader.fields(sources, label_field))
    overall, by_group = evaluate(
        sources, read_options, score_reader, label_field, args.threshold, args.quiet
    )
    if args.json:
        result = asdict(overall)
        if args.by:
            result["groups"] = {name: asdict(metrics) for name, metrics in by_group.items()}
        print(json.dumps(result, indent=1))
    else:
        _print_table(overall, by_group)
    return files.EXIT_WITH_REJECTS if read_options.skipped else 0


def _print_table(overall: "BinaryMetrics", by_group: dict[str, "BinaryMetrics"]) -> None:
    """Print a line for each group and a last one for all rows, in aligned columns."""
    shares = ["balanced accuracy", "recall of true", "recall of false"]
    table = [["", "auc", "threshold", *shares, "true", "false", "skipped"]]
    table += [_table_row(name, metrics) for name, metrics in by_group.items()]
    table.append(_table_row("all", overall))
    name_width, *widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        aligned = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        print(name.ljust(name_width), *aligned, sep="  ")


def _table_row(name: str, metrics: "BinaryMetrics") -> list[str]:
    """Format one group's cells. A group that lacks one of the labels has only its counts."""
    cells = [printable(name)[:_MAX_GROUP_NAME_CHARACTERS]]
    if metrics.auc is None:
        cells += ["-"] * 5
    else:
        cells += [
            f"{metrics.auc:.3f}",
            # It is a row's own score, so if it were rounded up, that row would fall below it.
            str(metrics.threshold).removesuffix(".0"),
            f"{metrics.balanced_accuracy:.1%}",
            f"{metrics.recall_of_true:.1%}",
            f"{metrics.recall_of_false:.1%}",
        ]
    cells += [f"{count:,}" for count in (metrics.true, metrics.false, metrics.skipped)]
    return cells
