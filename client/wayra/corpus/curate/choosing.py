"""Choosing a rule's cut-offs on a corpus: the passes of `wayra filter` that come before writing.

A *rule* is what the user asked to keep, such as the lowest 60% of each language. Its *cut-offs* are
the range of scores, or *bounds*, that this comes to in each group of `--by`. A *budget* is the N of
`--lowest` or `--highest`.
"""

from collections.abc import Sequence
from dataclasses import replace

from wayra.corpus.curate.budget import apply_budget
from wayra.corpus.curate.cutoffs import GroupCutoffs, Rule
from wayra.corpus.curate.distribution import Distribution, read_distributions
from wayra.corpus.curate.filter_summary import list_groups, unit_of
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.read.sources import Source
from wayra.terminal import note


def choose_cutoffs(
    rule: Rule,
    sources: Sequence[Source],
    read_options: ReadOptions,
    score_reader: ScoreReader,
    *,
    with_overall: bool,
    quiet: bool,
) -> GroupCutoffs:
    """Find each group's bounds. Percentiles take one pass over the sources, and a budget another.

    `with_overall` also asks for the bounds of all rows as one group. Saved cut-offs apply those to
    the groups of another corpus that this one lacks.
    """
    cutoffs = GroupCutoffs(rule, overall=rule.absolute_bounds if with_overall else None)
    if rule.percentiles:
        distributions = read_distributions(sources, read_options, score_reader, quiet)
        cutoffs = GroupCutoffs.from_distributions(rule, distributions)
        if with_overall:
            overall = rule.bounds_for(Distribution.pooled(distributions.values()))
            cutoffs = replace(cutoffs, overall=overall)
        del distributions  # they hold every score, and the next pass needs none
    if rule.budget is not None:
        cutoffs, underfilled, emptied = apply_budget(
            cutoffs, sources, read_options, score_reader, quiet
        )
        if underfilled:
            place = f" in {list_groups(underfilled)}" if rule.by else ""
            note(f"there are fewer than {rule.budget:,} {unit_of(rule.count_field)} to keep{place}")
        if emptied:
            place = f" in {list_groups(emptied)}" if rule.by else ""
            note(
                f"no row is kept{place}, since the best one alone has more than {rule.budget:,} "
                f"{unit_of(rule.count_field)}; give a larger budget"
            )
    return cutoffs


def check_fields_exist(
    sources: Sequence[Source], read_options: ReadOptions, score_reader: ScoreReader, quiet: bool
) -> None:
    """Report a mistyped field before any row is written. One batch is usually all that is read.

    A pipe can't be read twice, so for one of those the check is left to the end of the job.
    """
    search = score_reader.field_search()
    if search.is_done or any(source.stamp is None for source in sources):
        return
    for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
        search.add(rows, source)
        if search.is_done:
            return
    search.finish()
