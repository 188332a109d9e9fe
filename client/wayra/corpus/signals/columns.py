"""Computing the signals of a job's rows on every core, and adding them as new fields.

The signals are a text's `language`, the `language_score` that says how sure that is, its
`repetition` (the share of its characters that repeat an earlier passage) and its `junk` (from 0 for
prose to 1 for boilerplate). `wayra signals` adds only these, and `wayra score --signals` adds them
after the scores.

A job passes its rows through here as a stream of `RowBatch`. The fields that are to be added to a
batch's rows travel beside them, as the Arrow table `batch.added`. The signals of a chat are those
of the assistant's turns.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run import rejects
from wayra.corpus.signals import features
from wayra.corpus.signals.junk import JunkModel
from wayra.corpus.signals.normalize import normalize
from wayra.corpus.signals.workers import WorkerPool
from wayra.corpus.write.base import RowBatch
from wayra.corpus.write.record import SIGNALS_VERSION_KEY
from wayra.language import identifier
from wayra.protocol import chat
from wayra.protocol.errors import InputError

VERSION = 3
"""Raise this when the signals' values change, so that no job is resumed across the change."""
_CHARACTERS_BEFORE_POOL = 2_000_000
"""This much text is handled in the job's own process, which is quicker than starting others."""
_PENDING_BATCHES_PER_CORE = 2


def compute(texts: list[str], with_language: bool) -> pa.Table:
    """Return a table with a row for each text, and a column for each signal."""
    texts = list(map(normalize, texts))
    counts = features.count_features(texts)
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    repeated_characters = counts[:, features.NAMES.index("repetition")]
    junk = JunkModel.shipped().predict(counts, lengths)

    columns = {}
    if with_language:
        identified = identifier.identify(texts)
        columns["language"] = pa.array([code for code, _ in identified], pa.string())
        columns["language_score"] = pa.array([score for _, score in identified], pa.float64())
    columns["repetition"] = pa.array(repeated_characters / np.maximum(lengths, 1))
    columns["junk"] = pa.array(np.where(lengths == 0, 1.0, junk))
    return pa.table(columns)


class _PendingBatch(NamedTuple):
    """A batch whose signals may not be ready yet."""

    batch: RowBatch
    get_signals: Callable[[], pa.Table]
    """This waits for a worker's result, or computes the signals if no worker was given them."""


@dataclass(frozen=True)
class Signals:
    """The step of a job that adds the signals. It is pickled for each process of the job."""

    text_field: Field
    prefix: str
    """This is put before the name of each added field."""
    with_language: bool

    @cached_property
    def field_names(self) -> list[str]:
        """These are the names of the added fields, in order."""
        return [self.prefix + name for name in compute([], self.with_language).column_names]

    @property
    def settings(self) -> dict[str, object]:
        """A job resumes only if these match its stored record, so their form must not change."""
        return {
            "--signals": 1,  # This only says that there are signals. It is not their version.
            "--no-language": None if self.with_language else True,
            SIGNALS_VERSION_KEY: VERSION,
        }

    def check_no_name_clash(self, rows: Rows, source_label: str) -> None:
        """Raise `InputError` if the rows already have a field that would be added."""
        try:
            rows.check_no_name_clash(self.field_names, source_label, "new_")
        except InputError as error:
            language_names = {f"{self.prefix}language", f"{self.prefix}language_score"}
            if self.with_language and not language_names.isdisjoint(rows.names()):
                raise InputError(f"{error}, or keep its own with --no-language") from None
            raise

    def validate_and_add(self, batches: Iterator[RowBatch], cores: int) -> Iterator[RowBatch]:
        """Reject the rows that have no usable text, and add the signals to the others.

        This is the whole of `wayra signals`. In a scoring job the scorer rejects such rows.
        """
        return self.add(rejects.reject_rows_without_text(batches, self.text_field), cores)

    def add(self, batches: Iterator[RowBatch], cores: int) -> Iterator[RowBatch]:
        """Yield the batches in order, with their signals added. Every row must have a text.

        If there is an error, the batches that came before it are still yielded, so that the job
        can write them. No later one is, since a resumed job goes on after the last written row.
        """
        pending: deque[_PendingBatch] = deque()
        characters_seen = 0
        pool = WorkerPool(cores)
        try:
            for batch in batches:
                self.check_no_name_clash(batch.rows, batch.output.source.label)
                texts = self._texts(batch.rows) if batch.rows else []
                characters_seen += sum(map(len, texts))
                task = partial(compute, texts, self.with_language)
                if cores > 1 and characters_seen > _CHARACTERS_BEFORE_POOL:
                    pending.append(_PendingBatch(batch, pool.submit(task).result))
                    max_pending = _PENDING_BATCHES_PER_CORE * cores
                else:
                    pending.append(_PendingBatch(batch, task))
                    max_pending = 0
                yield from self._finish_oldest(pending, leave=max_pending)
            yield from self._finish_oldest(pending, leave=0)
        except Exception:
            yield from self._finish_oldest(pending, leave=0)
            raise
        finally:
            pool.close()

    def _finish_oldest(self, pending: deque[_PendingBatch], leave: int) -> Iterator[RowBatch]:
        """Yield the oldest batches with their signals, until only `leave` batches are pending."""
        while len(pending) > leave:
            batch, get_signals = pending.popleft()
            try:
                batch.add(get_signals().rename_columns(self.field_names))
            except Exception:
                pending.clear()
                raise
            yield batch

    def _texts(self, rows: Rows) -> list[str]:
        return list(map(chat.prose, rows.values(self.text_field)))
