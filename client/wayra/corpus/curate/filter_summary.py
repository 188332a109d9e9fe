"""Counting what `wayra filter` keeps, and wording the summary that it prints at the end.

The `Filter` adds the counts of each batch here. The summary has a line for each of the largest
groups (the values of the `--by` field), and then one for the whole job:

    es: kept 60 of 100 rows (60.0%); dropped 40; the rule keeps scores up to 60
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from wayra.corpus.curate.cutoffs import Bounds, GroupCutoffs
from wayra.corpus.curate.distribution import BUCKETS
from wayra.corpus.curate.groups import check_group_count
from wayra.protocol.schema import Array
from wayra.terminal import counted, printable

_COUNT_NAMES = ("rows", "kept", "unscored", "tokens", "kept tokens", *BUCKETS)
"""Resume records store a shard's counts under these names, so they must not change."""
UNSEEN_ROWS = "unseen"
"""A record has this count too, if some of its shard's rows were in groups with no cut-offs."""
_MAX_LISTED_GROUPS = 30
_UNBOUNDED = sys.float_info.max
"""A bound this far from zero is an infinity, or the float next to one, and is not shown."""
_UNSEEN_FATES = {
    "overall": "cut as the whole sample was",
    "keep": "kept, whatever their rank",
    "drop": "dropped",
}


class FilterSummary:
    """The counts of each group in this run.

    They are held in memory only. In the shards' resume records they would take room for every
    group in every shard, so a record has only its shard's totals.
    """

    def __init__(self, cutoffs: GroupCutoffs, tokens_field: str = "n_tokens") -> None:
        self._cutoffs = cutoffs
        self._unit = unit_of(tokens_field)
        self._scored_groups: set[str] = set()
        # Each group's counts are an array in the order of `_COUNT_NAMES`, which is fast to add to.
        self._group_counts: defaultdict[str, Array] = defaultdict(
            lambda: np.zeros(len(_COUNT_NAMES), np.int64)
        )

    def note_groups(self, scored_groups: Collection[str]) -> None:
        """Remember the groups in which some row's score was held against the bounds."""
        self._scored_groups.update(scored_groups)

    def add(
        self, groups: Collection[str], group_index: Array, row_counts: Mapping[str, Array]
    ) -> Counter[str]:
        """Count one batch, and return its totals over all groups.

        `group_index` gives the position of each row's group in `groups`. For each name in
        `_COUNT_NAMES`, `row_counts` gives the amount that each row adds to that count.
        """
        sums = [
            np.bincount(group_index, weights=row_counts[name], minlength=len(groups))
            for name in _COUNT_NAMES
        ]
        counts_by_group = np.array(sums, np.int64).T
        for group, counts in zip(groups, counts_by_group, strict=True):
            self._group_counts[group] += counts
        check_group_count(len(self._group_counts))
        return _by_name(counts_by_group.sum(axis=0))

    def lines(self, totals: Counter[str]) -> Iterator[str]:
        """Yield the summary. `totals` are the counts of the whole job, earlier runs included."""
        if self._cutoffs.rule.by is None:
            # All rows are in one group, which has bounds only if the rule ranks rows.
            bounds = next(iter(self._cutoffs.bounds.values()), None)
            has_scores = self._scored_groups or totals["kept"]
            yield self._describe(totals, bounds if has_scores else None)
        else:
            yield from self._group_lines(totals["rows"])
            yield self._describe(totals, None)
        if totals[UNSEEN_ROWS]:
            names = list_groups(self._scored_groups - self._cutoffs.bounds.keys()) or "some groups"
            fate = _UNSEEN_FATES[self._cutoffs.unseen]
            row_count = counted(totals[UNSEEN_ROWS], "row")
            yield f"no cut-offs were saved for {names}, whose rows are {fate}: {row_count}"

    def cutoff_lines(self) -> Iterator[str]:
        """Yield the bounds of the largest groups, for a run that saves them and writes no rows."""

        def describe(name: str) -> str:
            label = "" if self._cutoffs.rule.by is None else f"{name}: "
            limits = self._describe_bounds(self._cutoffs.bounds[name]) or "of any size"
            return f"{label}the rule keeps scores {limits}"

        sizes = {name: self._cutoffs.row_counts.get(name, 0) for name in self._cutoffs.bounds}
        yield from _describe_largest(sizes, describe)

    def _group_lines(self, total_rows: int) -> Iterator[str]:
        """Yield a line for each of the largest groups, and say what those lines leave out."""

        def describe(name: str) -> str:
            bounds = self._cutoffs.bounds_of(name) if name in self._scored_groups else None
            return f"{name}: {self._describe(_by_name(self._group_counts[name]), bounds)}"

        rows_column = _COUNT_NAMES.index("rows")
        sizes = {name: int(counts[rows_column]) for name, counts in self._group_counts.items()}
        yield from _describe_largest(sizes, describe)
        earlier_rows = total_rows - sum(sizes.values())
        if earlier_rows:
            yield f"only the total counts the {counted(earlier_rows, 'row')} from an earlier run"

    def _describe(self, counts: Counter[str], bounds: Bounds | None) -> str:
        """Word the counts of one group, or of the whole job, as one line."""
        line = f"kept {_describe_share(counts['kept'], counts['rows'], 'rows')}"
        if counts["tokens"]:
            line += f" and {_describe_share(counts['kept tokens'], counts['tokens'], self._unit)}"
        line += f"; dropped {counts['rows'] - counts['kept']:,}"
        if counts["unscored"]:
            line += f"; {counts['unscored']:,} had no score"
        if self._cutoffs.rule.buckets:
            line += "; " + ", ".join(f"{counts[bucket]:,} {bucket}" for bucket in BUCKETS)
        if bounds is not None:
            limits = self._describe_bounds(bounds)
            if limits:
                line += f"; the rule keeps scores {limits}"
        return line

    def _describe_bounds(self, bounds: Bounds) -> str:
        rule = self._cutoffs.rule
        # The row at a percentile is dropped, and the bound is the float just above its score.
        is_percentile = rule.low_percentile and rule.budget is None and bounds.low != rule.low
        limits = {"above" if is_percentile else "of at least": bounds.low, "up to": bounds.high}
        if rule.buckets:
            head_edge, middle_edge = bounds.bucket_edges
            limits["head up to"] = head_edge
            limits["middle up to"] = middle_edge
        return ", ".join(
            f"{words} {score:.6g}" for words, score in limits.items() if abs(score) < _UNBOUNDED
        )


def unit_of(count_field: str | None) -> str:
    """Say what the sum of a field counts, as in "1,830 tokens".

    A field with a prefix is named, because a row may have the tokens of several texts.
    """
    if count_field is None:
        return "rows"
    return "tokens" if count_field == "n_tokens" else printable(count_field)


def list_groups(names: Collection[str]) -> str:
    """List groups in alphabetical order for a message, and only count those past the limit."""
    text = ", ".join(sorted(names)[:_MAX_LISTED_GROUPS])
    if len(names) > _MAX_LISTED_GROUPS:
        text += f" and {len(names) - _MAX_LISTED_GROUPS:,} more"
    return text


def _describe_largest(sizes: Mapping[str, int], describe: Callable[[str], str]) -> Iterator[str]:
    """Yield a line for each of the largest groups, and then one that counts the others."""
    largest_first = sorted(sizes, key=lambda name: (-sizes[name], name))
    yield from map(describe, largest_first[:_MAX_LISTED_GROUPS])
    if len(sizes) > _MAX_LISTED_GROUPS:
        yield f"and {len(sizes) - _MAX_LISTED_GROUPS:,} smaller groups"


def _by_name(counts: Array) -> Counter[str]:
    return Counter(dict(zip(_COUNT_NAMES, counts.tolist(), strict=True)))


def _describe_share(part: int, whole: int, noun: str) -> str:
    text = f"{part:,} of {whole:,} {noun}"
    if whole:
        text += f" ({part / whole:.1%})"
    return text
