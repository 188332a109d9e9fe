"""Keeping, dropping and labelling rows: the step of `wayra filter` between reading and writing.

The job reads each input shard in batches (`RowBatch`), passes them through `Filter.apply`, and
writes each batch that comes out to the `Output` that the batch names. A shard has one output for
its kept rows and, with `--dropped`, a second for the others.

`judging.py` decides each row's fate by the cut-offs: the user's rule, and the range of scores that
the rule keeps in each group. A group is the rows that share a value of the `--by` field.

With `--buckets`, a kept row is labelled "head", "middle" or "tail" by the percentile of its score.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from wayra.corpus.curate.cutoffs import GroupCutoffs
from wayra.corpus.curate.distribution import BUCKETS
from wayra.corpus.curate.filter_summary import UNSEEN_ROWS, FilterSummary
from wayra.corpus.curate.judging import KEPT, Judge, Verdicts
from wayra.corpus.curate.scores import ScoreReader
from wayra.corpus.read.sources import Source
from wayra.corpus.write.base import Output, RowBatch
from wayra.protocol.schema import Array


@dataclass(frozen=True, slots=True)
class Destination:
    """One unfinished output of a shard."""

    output: Output
    takes_kept_rows: bool
    """This is False for the output of `--dropped`."""
    resume_after: int
    """An earlier run has dealt with the rows up to this row number. It is 0 for a new output."""


class Filter:
    """Applies cut-offs to batches of rows, and counts the outcome in `summary`."""

    def __init__(self, cutoffs: GroupCutoffs, score_reader: ScoreReader, prefix: str) -> None:
        """`prefix` is put before the names of the added fields, "bucket" and "reason"."""
        self.summary = FilterSummary(cutoffs, score_reader.tokens_field.path)
        self.judge = Judge(cutoffs, score_reader)
        self._cutoffs = cutoffs
        self._rule = cutoffs.rule
        self._score_reader = score_reader
        self._prefix = prefix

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
            verdicts = self.judge.decide(batch.rows, batch.output.source)
            self.summary.note_groups(verdicts.scored_groups)
            row_numbers = np.array(batch.rows.row_numbers, int)
            for destination in destinations[batch.output]:
                routed = replace(batch, output=destination.output)
                is_new = row_numbers > destination.resume_after
                if destination.takes_kept_rows:
                    self._select_kept(routed, verdicts, is_new)
                else:
                    self._select_dropped(routed, verdicts, is_new)
                yield routed

    def _select_kept(self, batch: RowBatch, verdicts: Verdicts, is_new: Array) -> None:
        """Reduce a batch to its new rows that are kept, and count all its new rows."""
        is_kept = is_new & (verdicts.drop_reason == KEPT)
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

    def _select_dropped(self, batch: RowBatch, verdicts: Verdicts, is_new: Array) -> None:
        """Reduce a batch to its new rows that are dropped, and give each its reason."""
        is_dropped = is_new & (verdicts.drop_reason != KEPT)
        reasons = self.judge.drop_reasons
        self._add_label_field(batch, "reason", reasons, verdicts.drop_reason[is_dropped])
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
