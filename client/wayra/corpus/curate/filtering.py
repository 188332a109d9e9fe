"""Keeping, dropping and labelling rows: the step of `wayra filter` between reading and writing.

The job reads each input shard in batches (`RowBatch`), passes them through `Filter.apply`, and
writes each batch that comes out to the `Output` that the batch names. A shard has one output for
its kept rows and, with `--dropped`, a second for the others.

A row is judged by the `Cutoffs`: the user's rule, and the range of scores that the rule keeps in
each group. A group is the rows that share a value of the `--by` field. A group is "unseen" if the
rule ranks rows but the cut-offs were chosen on a corpus that lacked that group.

With `--buckets`, a kept row is labelled "head", "middle" or "tail" by the percentile of its score.
The *budget* is the N of `--lowest` or `--highest`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from wayra.corpus.curate.budget import Ties
from wayra.corpus.curate.cutoffs import Cutoffs
from wayra.corpus.curate.distribution import BUCKET_PERCENTILES, BUCKETS
from wayra.corpus.curate.filter_summary import UNSEEN_ROWS, FilterSummary
from wayra.corpus.curate.scores import BatchScores, ScoreReader
from wayra.corpus.read.sources import Source
from wayra.corpus.write.base import Output, RowBatch
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

_KEPT = -1
_NO_BUCKET = -1


class UnseenGroupError(InputError):
    """A row is in a group that the cut-offs lack, and `--unseen error` refuses that."""

    problem = ""
    """The message without its advice, for a caller that has no command line."""


@dataclass(frozen=True, slots=True)
class Destination:
    """One unfinished output of a shard."""

    output: Output
    takes_kept_rows: bool
    """This is False for the output of `--dropped`."""
    resume_after: int
    """An earlier run has dealt with the rows up to this row number. It is 0 for a new output."""


@dataclass(frozen=True, slots=True)
class _Verdicts:
    """What the rule says of a batch. Each array has one entry for each row."""

    scores: BatchScores
    group_index: Array
    """The position of the row's group among the keys of `scores.groups`."""
    drop_reason: Array
    """An index into `Filter._drop_reasons`, or `_KEPT`."""
    bucket: Array
    """An index into `BUCKETS`, or `_NO_BUCKET`."""
    is_unseen: Array
    """Whether the row has a score, and is in a group that the cut-offs were not chosen on."""


class Filter:
    """Applies cut-offs to batches of rows, and counts the outcome in `summary`."""

    def __init__(self, cutoffs: Cutoffs, score_reader: ScoreReader, prefix: str) -> None:
        """`prefix` is put before the names of the added fields, "bucket" and "reason"."""
        self.summary = FilterSummary(cutoffs)
        self.field_search = score_reader.field_search()
        """Notes which of the options' fields have been seen, so that a mistyped one is reported."""
        self._cutoffs = cutoffs
        self._rule = cutoffs.rule
        self._score_reader = score_reader
        self._prefix = prefix
        self._ties = Ties(cutoffs)
        # `_judge` lists its checks in this order, and the clauses of `--where` come last.
        self._drop_reasons = [
            f"{self._rule.field} is missing",
            f"{self._rule.field} is too low",
            f"{self._rule.field} is too high",
            "its group has no cut-offs",
            f"{self._rule.field} ties with an earlier row, and the budget is spent",
        ]
        if score_reader.where:
            self._drop_reasons += score_reader.where.drop_reasons

    def settings(self, sources: Sequence[Source]) -> dict[str, Any]:
        """Return the options and the cut-offs that decide what this job writes.

        A job resumes only if these match its stored record, so their form must not change.
        `methods` holds the version, 2, of each computation that this job uses and that a release
        has changed.
        """
        rule = self._rule
        unseen = self._cutoffs.unseen
        where = self._score_reader.where
        methods = where.methods(sources) if where else {}
        if any(len(spellings) > 1 for spellings in self._cutoffs.spellings.values()):
            methods["groups"] = 2
        # Only saved cut-offs have overall bounds, and without those "overall" changes nothing.
        is_as_keep = unseen == "keep" or (unseen == "overall" and not self._cutoffs.overall)
        return {
            "--field": rule.field if rule.needs_score else None,
            "command": "filter",
            "--where": rule.where,
            "--min": rule.low,
            "--max": rule.high,
            "--min-percentile": rule.low_percentile,
            "--max-percentile": rule.high_percentile,
            "--lowest": rule.lowest,
            "--highest": rule.highest,
            "--count-field": rule.count_field,
            "--buckets": f"{self._prefix}bucket" if rule.buckets else None,
            # Every shard's cut-offs change when another shard joins the corpus.
            "cut-offs": self._cutoffs.digest,
            "--unseen": None if is_as_keep else unseen,
            "--by": rule.by,
            **methods,
        }

    def apply(
        self, destinations: Mapping[Output, list[Destination]], batches: Iterator[RowBatch]
    ) -> Iterator[RowBatch]:
        """Yield, for each batch that is read, one batch for each unfinished output of its shard.

        The job reads a shard once, on behalf of just one of the shard's outputs. `destinations`
        maps that output to all those that the shard's rows must be divided among.
        """
        for batch in batches:
            if batch.last:  # it only marks the end of a shard, and each output needs that mark
                for destination in destinations[batch.output]:
                    yield replace(batch, output=destination.output)
                continue
            verdicts = self._judge(batch)
            row_numbers = np.array(batch.rows.row_numbers, int)
            for destination in destinations[batch.output]:
                routed = replace(batch, output=destination.output)
                is_new = row_numbers > destination.resume_after
                if destination.takes_kept_rows:
                    self._select_kept(routed, verdicts, is_new)
                else:
                    self._select_dropped(routed, verdicts, is_new)
                yield routed

    def _judge(self, batch: RowBatch) -> _Verdicts:
        """Decide for each row whether it is dropped and why, and which bucket it is in."""
        source = batch.output.source
        self.field_search.add(batch.rows, source)
        scores = self._score_reader.read(batch.rows, source)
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
                if not is_unscored[members].all():
                    self._report_unseen_group(name, source)
        low, high, *bucket_edges = group_limits[group_index].T
        is_unseen = group_is_unseen[group_index] & ~is_unscored

        failed_checks = [
            is_unscored & self._rule.has_bounds,
            values < low,
            values > high,
            is_unseen & (self._cutoffs.unseen == "drop"),
            self._ties.are_dropped(scores, batch.rows, source),
        ]
        drop_reason = np.select(failed_checks, range(len(failed_checks)), default=_KEPT)
        fails_where = scores.failed_clause >= 0
        drop_reason[fails_where] = len(failed_checks) + scores.failed_clause[fails_where]

        bucket = np.sum([values > edge for edge in bucket_edges], axis=0)
        bucket[is_unscored] = _NO_BUCKET
        if self._cutoffs.unseen != "overall":
            bucket[is_unseen] = _NO_BUCKET
        return _Verdicts(scores, group_index, drop_reason, bucket, is_unseen)

    def _report_unseen_group(self, name: str, source: Source) -> None:
        """List the group in the summary, or stop the job if `--unseen error` asks for that."""
        self.summary.unseen_groups.add(name)
        if self._cutoffs.unseen == "error":
            problem = printable(f'{source.label} has the group "{name}", which the cut-offs lack')
            error = UnseenGroupError(f"{problem}; give another --unseen")
            error.problem = problem
            raise error

    def _select_kept(self, batch: RowBatch, verdicts: _Verdicts, is_new: Array) -> None:
        """Reduce a batch to its new rows that are kept, and count all its new rows."""
        is_kept = is_new & (verdicts.drop_reason == _KEPT)
        if self._rule.buckets:
            self._add_label_field(batch, "bucket", BUCKETS, verdicts.bucket[is_kept])

        scores = verdicts.scores
        # A row that fails `--where` has NaN for its score too, but may well have been scored.
        lacks_score = np.isnan(scores.values) & (scores.failed_clause < 0) & self._rule.needs_score
        row_counts = {
            "rows": is_new,
            "kept": is_kept,
            "unscored": is_new & lacks_score,
            "tokens": np.where(is_new, scores.tokens, 0),
            "kept tokens": np.where(is_kept, scores.tokens, 0),
        }
        for index, bucket in enumerate(BUCKETS):
            row_counts[bucket] = is_kept & (verdicts.bucket == index)
        counts = self.summary.add(scores.groups, verdicts.group_index, row_counts)
        if unseen_rows := int((is_new & verdicts.is_unseen).sum()):
            counts[UNSEEN_ROWS] = unseen_rows
        batch.counts = counts
        batch.rows = batch.rows.pick(np.flatnonzero(is_kept).tolist())

    def _select_dropped(self, batch: RowBatch, verdicts: _Verdicts, is_new: Array) -> None:
        """Reduce a batch to its new rows that are dropped, and give each its reason."""
        is_dropped = is_new & (verdicts.drop_reason != _KEPT)
        self._add_label_field(batch, "reason", self._drop_reasons, verdicts.drop_reason[is_dropped])
        batch.rows = batch.rows.pick(np.flatnonzero(is_dropped).tolist())

    def _add_label_field(
        self, batch: RowBatch, name: str, labels: Sequence[str], label_indices: Array
    ) -> None:
        """Add a field that holds one of `labels` in each row, or null for a negative index.

        It is an error if the rows have a field of that name already.
        """
        field_name = self._prefix + name
        batch.rows.check_no_name_clash([field_name], batch.output.source.label, "new_")
        column = pa.array(labels).take(pa.array(label_indices, mask=label_indices < 0))
        batch.added = pa.table({field_name: column})
