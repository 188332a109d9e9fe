"""`wayra report` and `wayra evaluate`: looking at scored shards. Neither needs a server."""

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.terminal import note, printable

if TYPE_CHECKING:
    from wayra.corpus.curate.scores import Measure
    from wayra.corpus.curate.separation import BinaryMetrics


def register(commands: options.Commands) -> None:
    summary = "write an HTML page for choosing a cut-off"
    parser = commands.add_parser("report", help=summary, description=summary)
    files.add_field(add_measure(parser), "text")
    parser.add_argument("-o", "--output", default="report.html", help="default: %(default)s")
    parser.set_defaults(run=_report)

    summary = "tell how well a field separates the rows that a label calls true from the others"
    parser = commands.add_parser("evaluate", help=summary, description=summary)
    group = add_measure(parser)
    group.add_argument("--label", required=True, metavar="FIELD", help="true or false, or 1 or 0")
    parser.add_argument("--json", action="store_true", help="print JSON rather than a table")
    parser.set_defaults(run=_evaluate)


def add_measure(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = files.add_input(parser)
    group.add_argument("--field", default=MEASURES[0], help="the score (default: %(default)s)")
    group.add_argument("--by", metavar="FIELD", help="treat each value of it as a group: language")
    about = "only the rows of which this is true: \"junk < 0.5 and language in ('es', 'pt')\""
    group.add_argument("--where", metavar="SQL", help=about)
    return group


def measure(field: str | None, by: str | None, where: str | None) -> "Measure":
    from wayra.corpus.curate.scores import Measure
    from wayra.corpus.read.fields import Field

    given = {"--field": field, "--by": by}
    fields = [None if path is None else Field(path, option) for option, path in given.items()]
    if where is None:
        return Measure(fields[0], fields[1])
    from wayra.corpus.curate.where import Where

    return Measure(fields[0], fields[1], Where(where))


def _report(args: argparse.Namespace) -> int:
    from wayra.corpus.curate import report
    from wayra.corpus.read.fields import Field
    from wayra.corpus.read.locations import Location
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.write import mixing, outputs

    shown = measure(args.field, args.by, args.where)
    text = Field(args.text_field, "--text-field", required=False)
    sources, target = files.find_sources(args), Location.parse(args.output)
    if args.output != "-" and not target.name.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so {args.output} should end in .html")
    outputs.protect(sources, [target])
    mixing.note_unlike(sources)
    read_options = files.read_options(args, shown.fields)
    with rereadable(sources) as sources:
        page = report.page(sources, read_options, shown, text, args.quiet)
    if args.output == "-":
        sys.stdout.buffer.write(page)
    else:
        target.replace_with(page)
        if not args.quiet:
            note(f"wrote {target}")
    return files.REJECTS if read_options.skipped else 0


def _evaluate(args: argparse.Namespace) -> int:
    from wayra.corpus.curate.separation import evaluate
    from wayra.corpus.read.fields import Field

    judged, label = measure(args.field, args.by, args.where), Field(args.label, "--label")
    sources, read_options = (
        files.find_sources(args),
        files.read_options(args, (*judged.fields, label)),
    )
    overall, groups = evaluate(sources, read_options, judged, label, args.quiet)
    if args.json:
        by_group = {"groups": {name: asdict(each) for name, each in groups.items()}}
        print(json.dumps(asdict(overall) | (by_group if args.by else {}), indent=1))
    else:
        _print_table(overall, groups)
    return files.REJECTS if read_options.skipped else 0


def _print_table(overall: "BinaryMetrics", groups: dict[str, "BinaryMetrics"]) -> None:
    table = [["", "auc", "threshold", "balanced accuracy", "true", "false", "skipped"]]
    table += [_cells(name, each) for name, each in (*groups.items(), ("all", overall))]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *cells in table:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def _cells(name: str, found: "BinaryMetrics") -> list[str]:
    figures = ["-"] * 3
    if found.auc is not None:
        figures = [f"{found.auc:.3f}", f"{found.threshold:.6g}", f"{found.balanced_accuracy:.1%}"]
    counts = (f"{count:,}" for count in (found.true, found.false, found.skipped))
    return [printable(name).replace("\n", " ")[:40], *figures, *counts]
