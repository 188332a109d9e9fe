"""The `wayra filter` command, which keeps or labels the rows of a scored corpus.

The user gives a rule: a SQL condition, a range of scores, a range of percentiles within each group
of `--by`, or several of these. The "cut-offs" are that rule together with the scores that its
percentiles come to in each group. The command has up to three steps:

1. Get the cut-offs. Percentiles take a first pass over the corpus, unless `--cutoffs` loads them.
2. Save them, if `--save-cutoffs` asks for that.
3. Write the kept rows, and with `--dropped` the others, as a job that can be resumed.

It needs no server. The corpus modules need the `corpus` extra, so they are imported only when the
command runs.
"""

import argparse
import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wayra.cli import curate, files, options
from wayra.protocol.errors import InputError
from wayra.terminal import note

if TYPE_CHECKING:
    from wayra.corpus.curate.cutoffs import Cutoffs, Rule
    from wayra.corpus.curate.filtering import Destination, Filter
    from wayra.corpus.curate.scores import ScoreReader
    from wayra.corpus.read.readers import ReadOptions
    from wayra.corpus.read.sources import Source
    from wayra.corpus.write.base import Output


def register(commands: options.Commands) -> None:
    """Add `wayra filter` to the command line."""
    summary = "keep or label scored rows: by a condition, by score or by percentile"
    parser = commands.add_parser("filter", help=summary, description=summary)
    curate.add_score_options(parser)
    _add_rule_options(parser)
    _add_cutoffs_options(parser)
    files.add_output(parser)
    parser.add_argument(
        "--dropped",
        metavar="OUTPUT",
        help='a file or folder for the other rows, each with its "reason"',
    )
    # `--field` gets its default later, since only one that was typed can contradict `--cutoffs`.
    parser.set_defaults(run=_run_filter, field=None)


def _add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("rule (a row must pass --where and every bound)")
    group.add_argument("--min", type=_finite_number, metavar="X", help="keep scores of X or more")
    group.add_argument("--max", type=_finite_number, metavar="X", help="keep scores of X or less")
    group.add_argument(
        "--min-percentile",
        type=_percentile,
        metavar="P",
        help="drop the lowest P percent of each group",
    )
    group.add_argument(
        "--max-percentile",
        type=_percentile,
        metavar="P",
        help="keep the lowest P percent of each group",
    )
    group.add_argument(
        "--buckets",
        action="store_true",
        help='add "bucket": head, middle or tail, cut at the 30th and 60th percentiles',
    )


def _add_cutoffs_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("cut-offs, chosen on a sample and applied to everything")
    save_or_load = group.add_mutually_exclusive_group()
    save_or_load.add_argument(
        "--save-cutoffs",
        metavar="FILE",
        help="save the rule with its scores for each group; rows are then written only with -o",
    )
    save_or_load.add_argument("--cutoffs", metavar="FILE", help="apply a saved rule, in one pass")
    group.add_argument(
        "--unseen",
        choices=("overall", "keep", "drop", "error"),
        help="what a saved rule does with a group that it has not seen (default: overall, which "
        "applies the cut-offs of the whole sample)",
    )


def _run_filter(args: argparse.Namespace) -> int:
    """Run the steps that the module's docstring lists, and return the exit status."""
    from wayra.corpus.curate import provenance
    from wayra.corpus.curate.cutoffs import Cutoffs
    from wayra.corpus.curate.distribution import Distribution, read_distributions
    from wayra.corpus.curate.filter_summary import list_groups
    from wayra.corpus.curate.filtering import Filter
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.write import mixing

    cutoffs = _load_cutoffs(args) if args.cutoffs else Cutoffs(_rule_from_args(args))
    rule = cutoffs.rule
    score_field = rule.field if rule.needs_score else None
    score_reader = curate.make_score_reader(score_field, rule.by, rule.where)
    score_reader = replace(score_reader, groups_by_spelling=cutoffs.groups_by_spelling)
    sources = files.find_sources(args)
    read_options = files.read_options(args, score_reader.fields(sources))
    mixing.note_unlike(sources)  # warns of shards that were scored in different ways
    provenance.check_same_models(cutoffs.models, sources, args.cutoffs)
    provenance.check_same_signals(cutoffs, sources, args.cutoffs)

    needs_first_pass = bool(rule.percentiles) and not args.cutoffs
    overall = None  # only the saved file needs these bounds, since this corpus has no unseen group
    with ExitStack() as stack:
        if needs_first_pass:  # a pipe can't be read twice, so it is copied to a file
            sources = stack.enter_context(rereadable(sources))
        # A wrong output should be reported before the first pass, which may be long.
        kept_outputs, dropped_outputs = _choose_outputs(args, sources)
        if needs_first_pass:
            distributions = read_distributions(sources, read_options, score_reader, args.quiet)
            cutoffs = Cutoffs.from_distributions(rule, distributions)
            if args.save_cutoffs and not any(distributions.values()):
                raise InputError(f'no row has a value for "{rule.field}" to choose cut-offs on')
            if args.save_cutoffs and rule.by:
                overall = rule.bounds_for(Distribution.pooled(distributions.values()))
            del distributions  # they hold every score, and the second pass needs none
        else:
            _check_fields_exist(score_reader, sources, read_options, args.quiet)
        if args.unseen:
            cutoffs = replace(cutoffs, unseen=args.unseen)
        undersized_groups = cutoffs.undersized_groups()
        if undersized_groups:
            note(f"too few rows for these percentiles in {list_groups(undersized_groups)}")

        if args.save_cutoffs:
            _save_cutoffs(args, replace(cutoffs, overall=overall), sources)
            if not (args.output or args.dropped):
                return files.EXIT_WITH_REJECTS if read_options.skipped else 0

        row_filter = Filter(cutoffs, score_reader, args.prefix)
        _write_rows(args, row_filter, read_options, kept_outputs, dropped_outputs)
    return files.status(kept_outputs)


def _rule_from_args(args: argparse.Namespace) -> "Rule":
    from wayra.corpus.curate.cutoffs import Rule

    return Rule(
        field=curate.DEFAULT_SCORE_FIELD if args.field is None else args.field,
        by=args.by,
        where=args.where,
        low=args.min,
        high=args.max,
        low_percentile=args.min_percentile,
        high_percentile=args.max_percentile,
        buckets=args.buckets,
    )


def _load_cutoffs(args: argparse.Namespace) -> "Cutoffs":
    """Load the file of `--cutoffs`. Other options may repeat its rule, but not change it."""
    from wayra.corpus.curate.cutoffs import Cutoffs
    from wayra.corpus.read.locations import Location

    cutoffs = Cutoffs.load(Location.parse(args.cutoffs))
    rule = cutoffs.rule
    typed_and_saved = {
        "--by": (args.by, rule.by),
        "--where": (args.where, rule.where),
        "--min": (args.min, rule.low),
        "--max": (args.max, rule.high),
        "--min-percentile": (args.min_percentile, rule.low_percentile),
        "--max-percentile": (args.max_percentile, rule.high_percentile),
        "--field": (args.field, rule.field),
        "--buckets": (True if args.buckets else None, rule.buckets),
    }
    for flag, (typed, saved) in typed_and_saved.items():
        if typed is not None and typed != saved:
            raise InputError(f"{args.cutoffs} holds the whole rule, so drop {flag}")
    if args.unseen == "overall" and rule.by and rule.percentiles and not cutoffs.overall:
        raise InputError(f"{args.cutoffs} has no cut-offs of the whole sample; save it again")
    return cutoffs


def _check_fields_exist(
    score_reader: "ScoreReader",
    sources: Sequence["Source"],
    read_options: "ReadOptions",
    quiet: bool,
) -> None:
    """Report a mistyped field before any row is written. One batch is usually all that is read.

    A pipe can't be read twice, so for one of those the check is left to the end of the job.
    """
    from wayra.corpus.curate.scan import scan

    search = score_reader.field_search()
    if search.is_done or any(source.stamp is None for source in sources):
        return
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        search.add(rows, source)
        if search.is_done:
            return
    search.finish()


def _save_cutoffs(
    args: argparse.Namespace, cutoffs: "Cutoffs", sources: Sequence["Source"]
) -> None:
    """Save the cut-offs with the models that scored the sources, whose scores alone they suit."""
    from wayra.corpus.curate import provenance
    from wayra.corpus.read.locations import Location

    location = Location.parse(args.save_cutoffs)
    models = provenance.scoring_models(sources)
    replace(cutoffs, models=models, signals=provenance.signals_version(sources)).save(location)
    if not models:
        note("no record says which model scored these rows, so the cut-offs will suit any")
    if not args.quiet:
        note(f"wrote {location}")


def _choose_outputs(
    args: argparse.Namespace, sources: Sequence["Source"]
) -> tuple[Sequence["Output"], Sequence["Output"]]:
    """Return each source's output for its kept rows, and with `--dropped` that for its others."""
    from wayra.corpus.read.locations import Location
    from wayra.corpus.write import kinds, outputs

    if args.save_cutoffs:
        cutoffs_target = Location.parse(args.save_cutoffs)
        outputs.protect(sources, [cutoffs_target])  # refuses to overwrite an input
        kinds.require_replaceable(cutoffs_target, kinds.Kind.CUTOFFS)
    kept_outputs = outputs.choose(sources, args.inputs, args.output, args.output_format)
    if args.dropped is None:
        return kept_outputs, []
    # The closing slash keeps "out" from looking like a folder that holds "out2".
    kept_path = Location.parse(args.output or "-").identity.rstrip("/") + "/"
    dropped_path = Location.parse(args.dropped).identity.rstrip("/") + "/"
    if kept_path.startswith(dropped_path) or dropped_path.startswith(kept_path):
        raise InputError("-o and --dropped must name two places, neither within the other")
    return kept_outputs, outputs.choose(sources, args.inputs, args.dropped, args.output_format)


def _write_rows(
    args: argparse.Namespace,
    row_filter: "Filter",
    read_options: "ReadOptions",
    kept_outputs: Sequence["Output"],
    dropped_outputs: Sequence["Output"],
) -> None:
    """Run or resume the job that writes the rows, and print its summary."""
    from wayra.corpus.curate.conditions import process
    from wayra.corpus.run import job
    from wayra.corpus.write import outputs

    # An output that exists is resumed only if it was begun with the same settings.
    sources = [output.source for output in kept_outputs]
    score_fields = [field for field in read_options.fields if field.option == "--field"]
    settings = files.settings(args, score_fields) | row_filter.settings(sources)
    dropped_settings = settings | {"--dropped": True}
    with (
        outputs.plan(kept_outputs, args.output, settings, args.overwrite),
        outputs.plan(dropped_outputs, args.dropped, dropped_settings, args.overwrite),
        ExitStack() as stack,
    ):
        stack.callback(process.cancel)  # after Ctrl-C, the job's thread may be in a long query
        destinations = _plan_destinations(kept_outputs, dropped_outputs)
        # The job closes only the outputs that it reads for.
        for output in {*kept_outputs, *dropped_outputs} - destinations.keys():
            stack.enter_context(closing(output))
        job.run(
            list(destinations),
            read_options,
            partial(row_filter.apply, destinations),
            args.quiet,
            [kept_outputs, dropped_outputs],  # the Parquet shards of each list get one schema
        )
    if any(source.stamp is None for source in sources):
        row_filter.field_search.finish()
    if not args.quiet:
        for line in row_filter.summary.lines(job.totals(kept_outputs)):
            note(line)


def _plan_destinations(
    kept_outputs: Sequence["Output"], dropped_outputs: Sequence["Output"]
) -> dict["Output", list["Destination"]]:
    """Map the output that each source is read for to all of that source's unfinished outputs.

    A job reads a source from the row that its output's resume record has reached. After an
    interruption, a source's two outputs may have reached different rows. The source is then read
    for the one that is further behind, and the other skips the rows that it already has.
    """
    from wayra.corpus.curate.filtering import Destination

    destinations = {}
    for index, kept_output in enumerate(kept_outputs):
        source_outputs = [kept_output]
        if dropped_outputs:
            source_outputs.append(dropped_outputs[index])
        unfinished = [output for output in source_outputs if not output.record.complete]
        # A finished source is listed too, so that the progress bar counts it.
        furthest_behind = min(
            unfinished or source_outputs, key=lambda output: output.record.row_number
        )
        destinations[furthest_behind] = [
            Destination(
                output, takes_kept_rows=output is kept_output, resume_after=output.record.row_number
            )
            for output in unfinished
        ]
    return destinations


def _finite_number(text: str) -> float:
    """Parse the value of `--min` or `--max`."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number")
    return value


def _percentile(text: str) -> float:
    """Parse a percentile, which may be written as "60" or "60%"."""
    value = _finite_number(text.removesuffix("%"))
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 100")
    return value
