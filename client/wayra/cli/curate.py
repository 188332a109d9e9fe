"""`wayra report` and `wayra filter`: from scored shards to the part worth keeping. No server."""

import argparse
import math
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

from wayra.cli import files, options
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.text.terminal import note

if TYPE_CHECKING:
    from wayra.corpus.curate.scores import Measure


def register(commands: options.Commands) -> None:
    summary = "keep or label scored rows, by score or by percentile"
    parser = commands.add_parser("filter", help=summary, description=summary)
    _add_measure(parser)
    group = parser.add_argument_group("rule (a row must pass every bound)")
    group.add_argument("--min", type=_number, metavar="X", help="keep scores of X or more")
    group.add_argument("--max", type=_number, metavar="X", help="keep scores of X or less")
    for end, meaning in (("min", "drop"), ("max", "keep")):
        about = f"{meaning} the lowest P percent of each group"
        group.add_argument(f"--{end}-percentile", type=_percent, metavar="P", help=about)
    about = 'add "bucket": head, middle or tail, cut at the 30th and 60th percentiles'
    group.add_argument("--buckets", action="store_true", help=about)
    files.add_output(parser)
    parser.set_defaults(run=_filter)

    summary = "write an HTML page for choosing a cut-off"
    parser = commands.add_parser("report", help=summary, description=summary)
    files.add_field(_add_measure(parser), "text")
    parser.add_argument("-o", "--output", default="report.html", help="default: %(default)s")
    parser.set_defaults(run=_report)


def _add_measure(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = files.add_input(parser)
    group.add_argument("--field", default=MEASURES[0], help="the score (default: %(default)s)")
    group.add_argument("--by", metavar="FIELD", help="treat each value of it as a group: lang")
    return group


def _measure(args: argparse.Namespace) -> "Measure":
    from wayra.corpus.curate.scores import Measure
    from wayra.corpus.io.fields import Field

    return Measure(
        Field(args.field, "--field"), None if args.by is None else Field(args.by, "--by")
    )


def _filter(args: argparse.Namespace) -> None:
    from wayra.corpus.curate.filtering import Filter, Rule
    from wayra.corpus.curate.scores import distributions
    from wayra.corpus.io import job, mixing, outputs
    from wayra.corpus.io.sources import rereadable

    bucket_field = f"{args.prefix}bucket" if args.buckets else None
    rule = Rule(args.min, args.max, args.min_percentile, args.max_percentile, bucket_field)
    measure = _measure(args)
    sources, reading = files.find_sources(args), files.reading(args, measure.fields)
    mixing.note_unlike(sources)
    with rereadable(sources) if rule.is_relative else nullcontext(sources) as sources:
        targets = outputs.choose(sources, args.inputs, args.output, args.output_format)
        groups = distributions(sources, reading, measure, args.quiet) if rule.is_relative else {}
        chosen = Filter(rule, measure, groups)
        del groups
        settings = files.settings(args, measure.fields) | chosen.settings
        outputs.plan(targets, args.output, settings, args.overwrite)
        job.run(targets, reading, chosen.apply, args.quiet)
    if not args.quiet:
        for line in chosen.summary(job.totals(targets)):
            note(line)


def _report(args: argparse.Namespace) -> None:
    from wayra.corpus.curate import report
    from wayra.corpus.io import mixing, outputs
    from wayra.corpus.io.fields import Field
    from wayra.corpus.io.sources import Location, rereadable

    measure, text = _measure(args), Field(args.text_field, "--text-field", required=False)
    sources, target = files.find_sources(args), Location.parse(args.output)
    if args.output != "-" and not target.name.lower().endswith((".html", ".htm")):
        raise InputError(f"the report is a web page, so {args.output} should end in .html")
    outputs.protect(sources, [target])
    mixing.note_unlike(sources)
    with rereadable(sources) as sources:
        page = report.page(sources, files.reading(args, measure.fields), measure, text, args.quiet)
    if args.output == "-":
        sys.stdout.buffer.write(page)
        return
    target.replace_with(page)
    if not args.quiet:
        note(f"wrote {target}")


def _number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")


def _percent(text: str) -> float:
    if not 0 <= (value := _number(text.removesuffix("%"))) <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 100")
    return value
