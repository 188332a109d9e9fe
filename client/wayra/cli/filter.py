"""The `wayra filter` command, which keeps or labels the rows of a scored corpus.

The user gives a rule: a SQL condition, a range of scores, a range of percentiles or a budget,
within each group of `--by`, or several of these. `filter_rule.py` has those options. The "cut-offs"
are the rule together with the scores that it comes to in each group. There are up to three steps:

1. Get the cut-offs. Ranking rows takes a pass over the corpus, unless `--cutoffs` loads them.
2. Save them, if `--save-cutoffs` asks for that.
3. Write the kept rows, and with `--dropped` the others, as a job that can be resumed.

It needs no server. The corpus modules need the `corpus` extra, so they are imported only when the
command runs.
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wayra.cli import curate, files, filter_rule, options
from wayra.protocol.errors import InputError
from wayra.terminal import note

if TYPE_CHECKING:
    from wayra.corpus.curate.cutoffs import GroupCutoffs
    from wayra.corpus.curate.filtering import Destination, Filter
    from wayra.corpus.read.readers import ReadOptions
    from wayra.corpus.read.sources import Source
    from wayra.corpus.write.base import Output


def register(commands: options.Commands) -> None:
    """Add `wayra filter` to the command line."""
    summary = "keep or label scored rows: by a condition, by score, by percentile or to a budget"
    parser = commands.add_parser("filter", help=summary, description=summary)
    curate.add_score_options(parser)
    filter_rule.add(parser)
    files.add_output(parser)
    parser.add_argument(
        "--dropped",
        metavar="OUTPUT",
        help='a file or folder for the other rows, each with its "reason"',
    )
    # `--field` gets its default later, since only one that was typed can contradict `--cutoffs`.
    parser.set_defaults(run=_run_filter, field=None)


def _run_filter(args: argparse.Namespace) -> int:
    """Run the steps that the module's docstring lists, and return the exit status."""
    from wayra.corpus.curate import choosing, provenance
    from wayra.corpus.curate.filter_summary import FilterSummary
    from wayra.corpus.curate.filtering import Filter
    from wayra.corpus.curate.small_groups import describe_small_groups
    from wayra.corpus.read.sources import rereadable
    from wayra.corpus.write import mixing

    cutoffs = filter_rule.read(args)
    rule = cutoffs.rule
    score_reader = cutoffs.score_reader()
    sources = files.find_sources(args)
    read_options = files.read_options(args, score_reader.fields(sources))
    mixing.note_unlike(sources)  # warns of shards that were scored in different ways

    needs_first_pass = rule.ranks_rows and not args.cutoffs
    with ExitStack() as stack:
        if needs_first_pass:  # a pipe can't be read twice, so it is copied to a file
            sources = stack.enter_context(rereadable(sources))
        # A wrong output should be reported before the first pass, which may be long.
        kept_outputs, dropped_outputs = _choose_outputs(args, sources)
        if needs_first_pass:
            with_overall = bool(args.save_cutoffs and rule.by)
            cutoffs = choosing.choose_cutoffs(
                rule,
                sources,
                read_options,
                score_reader,
                with_overall=with_overall,
                quiet=args.quiet,
            )
            if args.save_cutoffs and not any(cutoffs.row_counts.values()):
                raise InputError(f'no row has a value for "{rule.field}" to choose cut-offs on')
        else:
            choosing.check_fields_exist(sources, read_options, score_reader, args.quiet)
        if args.unseen:
            cutoffs = replace(cutoffs, unseen=args.unseen)
        if args.cutoffs:
            origins = provenance.saved_origins(cutoffs.lineage, score_reader)
            provenance.check_sources(origins, sources, read_options, args.cutoffs)
        is_saved = bool(args.cutoffs or args.save_cutoffs)
        if small_groups := describe_small_groups(cutoffs, is_saved=is_saved):
            note(small_groups)

        if args.save_cutoffs:
            lineage = provenance.lineage_to_save(score_reader, sources, read_options)
            _save_cutoffs(args, replace(cutoffs, lineage=lineage))
            if not (args.output or args.dropped):
                if not args.quiet:
                    for line in FilterSummary(cutoffs).cutoff_lines():
                        note(line)
                return files.EXIT_WITH_REJECTS if read_options.skipped else 0
            cutoffs = replace(cutoffs, overall=None)  # this corpus has no unseen group

        row_filter = Filter(cutoffs, score_reader, args.prefix)
        _write_rows(args, row_filter, read_options, kept_outputs, dropped_outputs)
    return files.status(kept_outputs)


def _save_cutoffs(args: argparse.Namespace, cutoffs: "GroupCutoffs") -> None:
    """Write the file of `--save-cutoffs`."""
    from wayra.corpus.read.locations import Location

    location = Location.parse(args.save_cutoffs)
    cutoffs.save(location)
    # The cut-offs record their inputs only if the budget ran out among tied rows.
    if cutoffs.inputs:
        note(
            "the budget ran out among rows of equal score; in other inputs than these, the "
            "cut-offs will keep every row of that score"
        )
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
    settings = files.settings(args, fields=()) | row_filter.settings(sources)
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
    # Only a pipe has no stamp. It could not be searched for the rule's fields beforehand, so a
    # field that none of its rows had is reported now.
    if any(source.stamp is None for source in sources):
        row_filter.judge.field_search.finish()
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
