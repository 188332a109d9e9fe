"""Turning `--lowest N` or `--highest N` into the bounds of each group.

The N is the rule's *budget*, of rows or of the sum of `--count-field`. It is spent on the rows of
a group that pass the rest of the rule, from the best score on, until the next row does not fit. The
score of the last row that fits becomes a bound, like that of a percentile.

A budget may run out among *ties*, which are rows of equal score. The earlier ones in the corpus are
kept, so the bounds then also hold the place of the first that is not.

A *group* is the rows that share a value of the `--by` field, and its *bounds* are the range of
scores that it keeps. The *overall* bounds treat all rows as one group, and are saved for other
corpora.
"""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wayra.corpus.curate.cutoffs import Bounds, GroupCutoffs, Place
from wayra.corpus.curate.groups import MAX_GROUPS, check_group_count
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.curate.scan import scan
from wayra.corpus.curate.scores import BatchScores, ScoreReader, read_numbers, row_location
from wayra.corpus.curate.selection import Cut, Selection
from wayra.corpus.read import readers
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

_ROWS_PER_INPUT = 1 << 40
"""A row's position in the corpus is its input's index times this, plus its row number."""
_OVERALL = 0
"""The number of the group that stands for the whole sample. The real ones count from 1."""
_MAX_COUNT = 2**53
"""A float can't count further than this."""
_RUN_ID = uuid.uuid4().hex


def apply_budget(
    cutoffs: GroupCutoffs,
    sources: Sequence[Source],
    read_options: readers.ReadOptions,
    score_reader: ScoreReader,
    quiet: bool,
) -> tuple[GroupCutoffs, list[str], list[str]]:
    """Read the corpus once, and narrow each group's bounds, and any overall ones, to the budget.

    Returns the new cut-offs, the names of the groups that have too little to fill the budget, and
    those of the groups whose best row alone is over it.
    """
    input_indices = {id(source): index for index, source in enumerate(sources)}
    search = score_reader.field_search()
    with Selection() as selection:
        candidates = _Candidates(cutoffs, selection)
        for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
            search.add(rows, source)
            candidates.add(score_reader.read(rows, source), rows, source, input_indices[id(source)])
        search.finish()
        cuts = selection.cuts(candidates.budget)
    cutoffs = candidates.narrowed_cutoffs(cuts)
    if any(bounds.first_dropped_tie for bounds in cutoffs.bounds.values()):
        cutoffs = replace(cutoffs, inputs=tuple(map(input_key, sources)))
    return cutoffs, candidates.underfilled_groups(), candidates.emptied_groups(cuts)


class _Candidates:
    """The rows that the budget may be spent on, which are those within their group's bounds."""

    def __init__(self, cutoffs: GroupCutoffs, selection: Selection) -> None:
        assert cutoffs.rule.budget is not None
        self._cutoffs = cutoffs
        self.budget = cutoffs.rule.budget
        self._selection = selection
        self._sign = 1 if cutoffs.rule.highest is None else -1  # a `Selection` keeps the lowest
        self._group_numbers: dict[str, int] = {}
        self._scored_rows = np.zeros(MAX_GROUPS + 1, np.int64)
        self._total_counts = np.zeros(MAX_GROUPS + 1)

    def add(self, scores: BatchScores, rows: Rows, source: Source, input_index: int) -> None:
        """Give the selection a batch's rows that are within bounds, with their places and costs."""
        values = scores.values
        groups = np.empty(len(rows), np.intp)
        limits = np.empty((len(rows), 2))
        for name, members in scores.groups.items():
            bounds = self._bounds_of(name)
            groups[members] = self._group_numbers.setdefault(name, len(self._group_numbers) + 1)
            limits[members] = (bounds.low, bounds.high)
        check_group_count(len(self._group_numbers))
        np.add.at(self._scored_rows, groups, ~np.isnan(values))

        positions = input_index * _ROWS_PER_INPUT + np.array(rows.row_numbers, np.int64)
        counts = self._read_counts(rows, source, is_needed=~np.isnan(values))
        columns = (self._sign * values, positions, counts)
        is_within = (limits[:, 0] <= values) & (values <= limits[:, 1])
        self._selection.add(groups[is_within], *(column[is_within] for column in columns))
        np.add.at(self._total_counts, groups[is_within], counts[is_within])
        if overall := self._cutoffs.overall:
            is_within = (overall.low <= values) & (values <= overall.high)
            one_group = np.full(is_within.sum(), _OVERALL)
            self._selection.add(one_group, *(column[is_within] for column in columns))

    def narrowed_cutoffs(self, cuts: dict[int, Cut]) -> GroupCutoffs:
        """Return the cut-offs with each group's bounds ending where its budget runs out."""
        bounds = {}
        row_counts = {}
        for name, number in self._group_numbers.items():
            bounds[name] = self._narrow(self._bounds_of(name), cuts.get(number))
            row_counts[name] = int(self._scored_rows[number])
        overall = self._cutoffs.overall
        if overall:  # it is for other corpora, in which a place means nothing
            overall = replace(self._narrow(overall, cuts.get(_OVERALL)), first_dropped_tie=None)
        return replace(self._cutoffs, bounds=bounds, row_counts=row_counts, overall=overall)

    def underfilled_groups(self) -> list[str]:
        """Name the groups that have scored rows, but too few to use up the budget."""
        return [
            name
            for name, number in self._group_numbers.items()
            if self._scored_rows[number] and self._total_counts[number] < self.budget
        ]

    def emptied_groups(self, cuts: dict[int, Cut]) -> list[str]:
        """Name the groups in which not even the best row fits the budget."""
        return [
            name
            for name, number in self._group_numbers.items()
            if number in cuts and cuts[number].last_kept_score == -np.inf
        ]

    def _bounds_of(self, group: str) -> Bounds:
        return self._cutoffs.bounds.get(group) or self._cutoffs.rule.absolute_bounds

    def _narrow(self, bounds: Bounds, cut: Cut | None) -> Bounds:
        if cut is None:
            return bounds
        if cut.first_dropped_score == cut.last_kept_score:
            place = Place(*divmod(cut.first_dropped_position, _ROWS_PER_INPUT))
            bounds = replace(bounds, first_dropped_tie=place)
        if self._sign > 0:
            return replace(bounds, high=cut.last_kept_score)
        return replace(bounds, low=0.0 - cut.last_kept_score)  # a plain minus could give -0.0

    def _read_counts(self, rows: Rows, source: Source, is_needed: Array) -> Array:
        """Return what each row costs. A row whose cost is needed and unknown is an error."""
        path = self._cutoffs.rule.count_field
        if path is None:
            return np.ones(len(rows))
        field = Field(path, "--count-field", required=False)
        counts = read_numbers(rows, field, source)
        is_unknown = is_needed & ~((counts >= 0) & (counts <= _MAX_COUNT))
        if not is_unknown.any():
            return counts
        index = int(is_unknown.argmax())
        row = rows.pick(slice(index, index + 1))
        location = row_location(rows, index, source)
        (value,) = row.values(field)
        if value is ABSENT:
            raise field.missing(f"{location},", row.names())
        raise InputError(
            printable(
                f'{location}: "{path}" is {value!r:.40}, which --count-field can\'t count; leave '
                "such rows out with --where"
            )
        )


class Ties:
    """Tells which rows are within their group's bounds, but came after its budget was spent.

    That can be said only of the inputs that the cut-offs were chosen on. Others keep every tie.
    """

    def __init__(self, cutoffs: GroupCutoffs) -> None:
        self._cutoffs = cutoffs
        self._input_indices = {key: index for index, key in enumerate(cutoffs.inputs)}

    def are_dropped(self, scores: BatchScores, rows: ReadableRows, source: NamedInput) -> Array:
        """Return a mask of the batch's rows that have the last kept score, but come too late."""
        is_dropped = np.zeros(len(rows), bool)
        if not self._input_indices or not isinstance(source, Source):
            return is_dropped
        input_index = self._input_indices.get(input_key(source))
        if input_index is None:
            return is_dropped
        row_numbers = np.array(rows.row_numbers, np.int64)
        for name, members in scores.groups.items():
            bounds = self._cutoffs.bounds.get(name)
            if bounds is None or (place := bounds.first_dropped_tie) is None:
                continue
            if input_index >= place.input_index:
                first_row = place.row_number if input_index == place.input_index else 0
                tied_score = bounds.high if self._cutoffs.rule.highest is None else bounds.low
                is_tied = scores.values[members] == tied_score
                is_dropped[members] = is_tied & (row_numbers[members] >= first_row)
        return is_dropped


def input_key(source: Source) -> str:
    """Return a hash that stands for this file as it is now, or for this pipe in this run."""
    if source.stamp is None:
        identity = f"{source.label} {_RUN_ID}"
    else:
        identity = f"{source.origin} {source.stamp}"
    return hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:16]
