"""Deciding of each row whether cut-offs keep it. Nothing here reads or writes a file.

`wayra filter` and the public `Cutoffs` both ask a `Judge`, so the two can't disagree.

The cut-offs are the user's rule, and the range of scores that the rule keeps in each group. A group
is the rows that share a value of the `--by` field. A group is "unseen" if the rule ranks rows but
the cut-offs have no range for that group. With `--buckets`, a kept row is labelled "head", "middle"
or "tail" by the percentile of its score. The *budget* is the N of `--lowest` or `--highest`.
"""

from dataclasses import dataclass

import numpy as np

from wayra.corpus.curate.budget import Ties
from wayra.corpus.curate.cutoffs import GroupCutoffs
from wayra.corpus.curate.distribution import BUCKET_PERCENTILES
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.curate.scores import BatchScores, ScoreReader
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

KEPT = -1
NO_BUCKET = -1


class UnseenGroupError(InputError):
    """A row is in a group that the cut-offs lack, and `--unseen error` refuses that."""

    problem = ""
    """The message without its advice, for a caller that has no command line."""


@dataclass(frozen=True, slots=True)
class Verdicts:
    """What the rule says of a batch. Each array has one entry for each row."""

    scores: BatchScores
    group_index: Array
    """The position of the row's group among the keys of `scores.groups`."""
    drop_reason: Array
    """An index into `Judge.drop_reasons`, or `KEPT`."""
    bucket: Array
    """An index into `BUCKETS`, or `NO_BUCKET`."""
    is_unseen: Array
    """Whether the row has a score, and is in a group that the cut-offs were not chosen on."""

    @property
    def scored_groups(self) -> list[str]:
        """These are the groups that have a row which passes `--where` and has a score."""
        names = list(self.scores.groups)
        indices = np.unique(self.group_index[~np.isnan(self.scores.values)])
        return [names[index] for index in indices]


class Judge:
    """Gives the verdicts of cut-offs on one batch of rows after another."""

    def __init__(self, cutoffs: GroupCutoffs, score_reader: ScoreReader) -> None:
        self.field_search = score_reader.field_search()
        """Notes which of the options' fields have been seen, so that a mistyped one is reported."""
        self._cutoffs = cutoffs
        self._rule = cutoffs.rule
        self._score_reader = score_reader
        self._ties = Ties(cutoffs)
        # `decide` lists its checks in this order, and the clauses of `--where` come last.
        self.drop_reasons = [
            f"{self._rule.field} is missing",
            f"{self._rule.field} is too low",
            f"{self._rule.field} is too high",
            "its group has no cut-offs",
            f"{self._rule.field} ties with an earlier row, and the budget is spent",
        ]
        if score_reader.where:
            self.drop_reasons += score_reader.where.drop_reasons

    def decide(self, rows: ReadableRows, source: NamedInput) -> Verdicts:
        """Decide for each row whether it is dropped and why, and which bucket it is in."""
        self.field_search.add(rows, source)
        scores = self._score_reader.read(rows, source)
        values = scores.values
        is_unscored = np.isnan(values)

        # For speed, each group's limits are gathered in a table and then spread over the rows,
        # so that the comparisons below run once for the batch and not once for each group.
        group_index = np.empty(len(values), np.intp)
        group_is_unseen = np.zeros(len(scores.groups), bool)
        group_limits = np.empty((len(scores.groups), 2 + len(BUCKET_PERCENTILES)))
        absolute_bounds = self._rule.absolute_bounds
        ranks_rows = self._rule.ranks_rows
        for index, (name, members) in enumerate(scores.groups.items()):
            bounds = self._cutoffs.bounds_of(name) or absolute_bounds
            group_index[members] = index
            group_limits[index] = (bounds.low, bounds.high, *bounds.bucket_edges)
            if ranks_rows and name not in self._cutoffs.bounds:
                group_is_unseen[index] = True
                if self._cutoffs.unseen == "error" and not is_unscored[members].all():
                    raise _unseen_group_error(name, source)
        low, high, *bucket_edges = group_limits[group_index].T
        is_unseen = group_is_unseen[group_index] & ~is_unscored

        failed_checks = [
            is_unscored & self._rule.has_bounds,
            values < low,
            values > high,
            is_unseen & (self._cutoffs.unseen == "drop"),
            self._ties.are_dropped(scores, rows, source),
        ]
        drop_reason = np.select(failed_checks, range(len(failed_checks)), default=KEPT)
        fails_where = scores.failed_clause >= 0
        drop_reason[fails_where] = len(failed_checks) + scores.failed_clause[fails_where]

        bucket = np.sum([values > edge for edge in bucket_edges], axis=0)
        bucket[is_unscored] = NO_BUCKET
        if self._cutoffs.unseen != "overall":
            bucket[is_unseen] = NO_BUCKET
        return Verdicts(scores, group_index, drop_reason, bucket, is_unseen)


def _unseen_group_error(name: str, source: NamedInput) -> UnseenGroupError:
    problem = printable(f'{source.label} has the group "{name}", which the cut-offs lack')
    error = UnseenGroupError(f"{problem}; give another --unseen")
    error.problem = problem
    return error
