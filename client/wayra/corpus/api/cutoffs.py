"""The public `Cutoffs`, which applies a file from `--save-cutoffs` to rows in Python.

The rows go through the same `Filter` as those of `wayra filter --cutoffs`, as if they were one file
of JSON Lines, so the two can't disagree.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wayra import WayraClient
from wayra.corpus.curate import cutoffs as saved
from wayra.corpus.curate import provenance
from wayra.corpus.curate.filtering import Destination, Filter, UnseenGroupError
from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.fields import MissingFieldError
from wayra.corpus.read.formats import Format
from wayra.corpus.read.locations import Location
from wayra.corpus.read.rows import JsonRows
from wayra.corpus.read.sources import Source
from wayra.corpus.signals import columns
from wayra.corpus.write.base import Output, RowBatch
from wayra.protocol.errors import InputError

_SOURCE = Source(label="the input", name="", format=Format("jsonl"), files=())
_PREFIX = "wayra cut-offs "
"""The filter refuses rows that have its fields already, and no row has fields with this prefix."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the cut-offs say of one row. It is true if the row is kept."""

    kept: bool
    """Whether the rule keeps the row."""
    reason: str | None = None
    """Why the row is dropped, in the words of `wayra filter --dropped`."""
    bucket: str | None = None
    """For a kept row, "head", "middle" or "tail", if the rule was saved with `--buckets`."""

    def __bool__(self) -> bool:
        return self.kept


class Cutoffs:
    """A rule that `wayra filter --save-cutoffs` saved. Make one with `load`. It can be pickled.

    Example:
        >>> cutoffs = Cutoffs.load("cutoffs.json")
        >>> kept = [row for row, verdict in zip(rows, cutoffs.judge(rows)) if verdict.kept]
    """

    def __init__(self, cutoffs: saved.Cutoffs, label: str) -> None:
        self._cutoffs = cutoffs
        self._label = label

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, unseen: str | None = None) -> Self:
        """Read saved cut-offs of this release or any earlier one.

        Args:
            path: A file or a URL.
            unseen: What to do with a group that the cut-offs have not seen, as for `--unseen`:
                "overall", "keep", "drop" or "error". Default: what the file says.

        Raises:
            InputError: If the file can't be read, or is not one of saved cut-offs.

        Example:
            >>> cutoffs = Cutoffs.load("cutoffs.json", unseen="drop")
        """
        location = Location.parse(os.fspath(path))
        cutoffs = saved.Cutoffs.load(location)
        if unseen is None:
            return cls(cutoffs, str(location))
        if unseen not in saved.UNSEEN_CHOICES:
            raise InputError(f"unseen is {unseen!r}, not one of {', '.join(saved.UNSEEN_CHOICES)}")
        if unseen == "overall" and cutoffs.rule.by and cutoffs.bounds and not cutoffs.overall:
            raise InputError(f"{location} has no cut-offs of the whole sample; save it again")
        return cls(replace(cutoffs, unseen=unseen), str(location))

    @property
    def has_buckets(self) -> bool:
        """Whether the rule was saved with `--buckets`, so that verdicts have a `bucket`."""
        return self._cutoffs.rule.buckets

    def judge(self, rows: Iterable[Mapping[str, Any]]) -> list[Verdict]:
        """Say of each row whether `wayra filter --cutoffs` would keep it.

        Args:
            rows: Dicts that have the fields which the rule reads, under the same names.

        Returns:
            A `Verdict` for each row, in order.

        Raises:
            InputError: If a row lacks the score's field or has no number there, or if no row at
                all has some other field that the rule reads.

        Example:
            >>> cutoffs.judge([{"perplexity": 31.0}, {"perplexity": 900.0}])[1]
            Verdict(kept=False, reason='perplexity is too high', bucket=None)
        """
        return list(self.iter_judge(rows))

    def iter_judge(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Verdict]:
        """Do what `judge` does, but lazily and in bounded memory. It reads one batch ahead."""
        if isinstance(rows, Mapping):
            raise InputError("expected a list of dicts, but got one dict; write judge([row])[0]")
        try:
            yield from self._verdicts(rows)
        except MissingFieldError as error:
            raise InputError(f"{error.problem}; the rule in {self._label} reads it") from None
        except UnseenGroupError as error:
            raise InputError(f"{error.problem}; give Cutoffs.load another unseen=") from None

    def _verdicts(self, rows: Iterable[Mapping[str, Any]]) -> Iterator[Verdict]:
        row_filter = Filter(self._cutoffs, self._cutoffs.score_reader(), _PREFIX)
        output = Output(_SOURCE)
        destinations = [Destination(output, takes_kept, 0) for takes_kept in (True, False)]
        for batch in _batch_rows(rows):
            whole = RowBatch(output, batch, batch.row_numbers[-1], size=0)
            kept, dropped = row_filter.apply({output: destinations}, iter([whole]))
            verdicts = {number: Verdict(True, None, bucket) for number, bucket in _labels(kept)}
            verdicts |= {number: Verdict(False, reason) for number, reason in _labels(dropped)}
            yield from (verdicts[number] for number in batch.row_numbers)
        row_filter.field_search.finish()

    def check(
        self, client: WayraClient, *, task: str = "perplexity", model: str | None = None
    ) -> None:
        """Make sure that the cut-offs suit a client's scores, and this release's signals.

        The command checks that in its shards' records. Rows in Python don't say what scored them,
        so call this before a job that scores and filters in one pass.

        Args:
            client: The client that will score the rows.
            task: The task of the model that gives the score, such as "classify".
            model: The NAME of that model, if it is not the task's default.

        Raises:
            InputError: If the cut-offs were chosen on the scores of other models, or read a signal
                that has since changed.

        Example:
            >>> cutoffs.check(WayraClient.in_process(perplexity="student/"))
        """
        cutoffs = self._cutoffs
        signal = provenance.versioned_signal(cutoffs)
        if signal and cutoffs.signals not in (None, columns.VERSION):
            raise InputError(
                f"{self._label} was chosen on version {cutoffs.signals} of the signals, whose "
                f"{signal} differs from today's; choose new cut-offs on a new sample"
            )
        # An identity is a fingerprint, followed by any options that change the scores.
        fingerprints = {identity.split()[0] for identity in cutoffs.models}
        if not fingerprints:
            return
        info = client.model_info(task, model)
        if info.fingerprint not in fingerprints:
            raise InputError(
                f"{self._label} was chosen on scores of "
                f"{provenance.describe_models(cutoffs.models)}, and this client has {info.name} "
                f"(fingerprint {info.fingerprint}); choose new cut-offs, or score with that model"
            )


def _batch_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[JsonRows]:
    """Gather rows into batches, in which they are numbered from 1 as a file's lines are."""
    rows_before = 0
    for objects in group_by_size(map(_with_size, rows)):
        row_numbers = range(rows_before + 1, rows_before + len(objects) + 1)
        # Only a writer needs the rows' JSON text.
        lines = [b""] * len(objects)
        yield JsonRows(row_numbers=row_numbers, unit="row", lines=lines, objects=objects)
        rows_before += len(objects)


def _with_size(row: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """Return a row with Python's values in the place of numpy's, and the size of its texts."""
    if not isinstance(row, Mapping):
        raise InputError(f"expected a list of dicts, but a row is a {type(row).__name__}")
    plain = {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for name, value in row.items()
    }
    return plain, sum(len(value) for value in plain.values() if isinstance(value, str))


def _labels(batch: RowBatch) -> Iterable[tuple[int, str | None]]:
    """Pair the number of each row that the filter selected with its bucket or its reason."""
    labels = [None] * len(batch.rows) if batch.added is None else batch.added[0].to_pylist()
    return zip(batch.rows.row_numbers, labels, strict=True)
