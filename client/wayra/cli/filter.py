"""`wayra filter`: from scored shards to the part worth keeping. It needs no server."""

import argparse
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wayra.cli import curate, files, options
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.terminal import note

if TYPE_CHECKING:
    from wayra.corpus.curate.cutoffs import Cutoffs
    from wayra.corpus.curate.filtering import Filter
    from wayra.corpus.read.readers import ReadOptions
    from wayra.corpus.read.sources import Source
    from wayra.corpus.run.job import Output

_RULE = ("by", "where", "min", "max", "min_percentile", "max_percentile")


def register(commands: options.Commands) -> None:
    summary = "keep or label scored rows: by a condition, by score or by percentile"
    parser = commands.add_parser("filter", help=summary, description=summary)
    curate.add_measure(parser)
    group = parser.add_argument_group("rule (a row must pass --where and every bound)")
    group.add_argument("--min", type=_number, metavar="X", help="keep scores of X or more")
    group.add_argument("--max", type=_number, metavar="X", help="keep scores of X or less")
    for end, meaning in (("min", "drop"), ("max", "keep")):
        about = f"{meaning} the lowest P percent of each group"
        group.add_argument(f"--{end}-percentile", type=_percent, metavar="P", help=about)
    about = 'add "bucket": head, middle or tail, cut at the 30th and 60th percentiles'
    group.add_argument("--buckets", action="store_true", help=about)
    group = parser.add_argument_group("cut-offs, chosen on a sample and applied to everything")
    either = group.add_mutually_exclusive_group()
    about = "save the rule with its scores for each group; rows are then written only with -o"
    either.add_argument("--save-cutoffs", metavar="FILE", help=about)
    either.add_argument("--cutoffs", metavar="FILE", help="apply a saved rule, in one pass")
    about = "what a saved rule does with a group that it has not seen (default: keep)"
    group.add_argument("--unseen", choices=("keep", "drop", "error"), help=about)
    files.add_output(parser)
    about = 'a file or folder for the other rows, each with its "reason"'
    parser.add_argument("--dropped", metavar="OUTPUT", help=about)
    parser.set_defaults(run=_filter)


def _filter(args: argparse.Namespace) -> int:
    from wayra.corpus.curate import filtering, provenance
    from wayra.corpus.curate.cutoffs import Cutoffs
    from wayra.corpus.curate.scores import distributions
    from wayra.corpus.read.locations import Location
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.write import mixing, outputs

    cutoffs = _given(args)
    rule = cutoffs.rule
    measure = curate.measure(rule.field if rule.reads_score else None, rule.by, rule.where)
    sources, read_options = files.find_sources(args), files.read_options(args, measure.fields)
    mixing.note_unlike(sources)
    provenance.require(cutoffs.models, sources, args.cutoffs)
    with ExitStack() as stack:
        if choosing := bool(rule.percentiles and not args.cutoffs):
            sources = stack.enter_context(rereadable(sources))
        kept, dropped = _targets(args, sources)
        if choosing:
            cutoffs = Cutoffs.choose(
                rule, distributions(sources, read_options, measure, args.quiet)
            )
        cutoffs = replace(cutoffs, unseen=args.unseen or cutoffs.unseen)
        if small := cutoffs.too_small():
            note(f"too few rows for these percentiles in {filtering.listed(small)}")
        if args.save_cutoffs:
            outputs.protect(sources, [place := Location.parse(args.save_cutoffs)])
            replace(cutoffs, models=(models := provenance.models(sources))).save(place)
            if not models:
                note("no record says which model scored these rows, so the cut-offs will suit any")
            if not args.quiet:
                note(f"wrote {place}")
            if not (args.output or args.dropped):
                return files.REJECTS if read_options.skipped else 0
        _write(args, filtering.Filter(cutoffs, measure, args.prefix), read_options, kept, dropped)
    return files.status(kept)


def _given(args: argparse.Namespace) -> "Cutoffs":
    from wayra.corpus.curate.cutoffs import Cutoffs, Rule
    from wayra.corpus.read.locations import Location

    values = [getattr(args, name) for name in _RULE]
    if not args.cutoffs:
        return Cutoffs(Rule(args.field, *(*values, args.buckets)))
    cutoffs = Cutoffs.load(Location.parse(args.cutoffs))
    rule = cutoffs.rule
    saved = rule.by, rule.where, rule.low, rule.high, rule.low_percentile, rule.high_percentile
    differing = [
        n for n, new, old in zip(_RULE, values, saved, strict=True) if new not in (None, old)
    ]
    # Only the default is that very object.
    differing += ["field"] * (args.field is not MEASURES[0] and args.field != rule.field)
    for name in differing + ["buckets"] * (args.buckets and not rule.buckets):
        raise InputError(f"{args.cutoffs} holds the whole rule, so drop {options.flag(name)}")
    return cutoffs


def _targets(
    args: argparse.Namespace, sources: Sequence["Source"]
) -> tuple[Sequence["Output"], Sequence["Output"]]:
    from wayra.corpus.read.locations import Location
    from wayra.corpus.write import outputs

    kept = outputs.choose(sources, args.inputs, args.output, args.output_format)
    if args.dropped is None:
        return kept, []
    given = (
        Location.parse(each).identity.rstrip("/") + "/"
        for each in (args.output or "-", args.dropped)
    )
    first, second = sorted(given, key=len)
    if second.startswith(first):
        raise InputError("-o and --dropped must name two places, neither within the other")
    return kept, outputs.choose(sources, args.inputs, args.dropped, args.output_format)


def _write(
    args: argparse.Namespace,
    chosen: "Filter",
    read_options: "ReadOptions",
    kept: Sequence["Output"],
    dropped: Sequence["Output"],
) -> None:
    from wayra.corpus.curate.filtering import Branch
    from wayra.corpus.run import job
    from wayra.corpus.write import outputs

    named = [field for field in read_options.fields if field.option in ("--field", "--by")]
    settings = files.settings(args, named) | chosen.settings
    outputs.plan(kept, args.output, settings, args.overwrite)
    outputs.plan(dropped, args.dropped, settings | {"--dropped": True}, args.overwrite)
    branches = {}
    for both in zip(kept, *[dropped] * bool(dropped), strict=True):
        unfinished = [each for each in both if not each.record.complete]
        # A source is read from where the one that is further behind stands.
        behind = min(unfinished or both, key=lambda each: each.record.place)
        branches[behind] = [Branch(each, each is both[0], each.record.place) for each in unfinished]
    with ExitStack() as stack:
        for output in {*kept, *dropped} - branches.keys():
            stack.enter_context(closing(output))
        job.run(
            list(branches),
            read_options,
            partial(chosen.apply, branches),
            args.quiet,
            [kept, dropped],
        )
    if not args.quiet:
        for line in chosen.summary(job.totals(kept)):
            note(line)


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
