"""Computing the signals of a job's rows, and adding them as new fields.

The signals are a text's `language`, the `language_score` that says how sure that is, its
`repetition` (the share of its characters that repeat an earlier passage) and its `junk` (from 0 for
prose to 1 for boilerplate). `wayra signals` adds only these, and `wayra score --signals` adds them
after the scores.

A job passes its rows through here as a stream of `RowBatch`. The fields that are to be added to a
batch's rows travel beside them, as the Arrow table `batch.added`. The signals of a chat are those
of the assistant's turns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run import rejects
from wayra.corpus.signals.junk import JunkModel
from wayra.corpus.write.base import RowBatch
from wayra.corpus.write.record import SIGNALS_VERSION_KEY
from wayra.language import identifier
from wayra.protocol import chat
from wayra.protocol.errors import InputError

VERSION = 3
"""Raise this when the signals' values change, so that no job is resumed across the change."""


def compute(texts: list[str], with_language: bool) -> pa.Table:
    """Return a table with a row for each text, and a column for each signal."""
    # These import Numba, which most users of `wayra.corpus` should not wait for.
    from wayra.corpus.signals import features
    from wayra.corpus.signals.normalize import normalize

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


@dataclass(frozen=True)
class Signals:
    """The step of a job that adds the signals. It is pickled for each process of the job."""

    text_field: Field
    prefix: str
    """This is put before the name of each added field."""
    with_language: bool

    @property
    def field_names(self) -> list[str]:
        """These are the names of the added fields, in order."""
        names = ["language", "language_score"] if self.with_language else []
        return [self.prefix + name for name in (*names, "repetition", "junk")]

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

    def validate_and_add(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Reject the rows that have no usable text, and add the signals to the others.

        This is the whole of `wayra signals`. In a scoring job the scorer rejects such rows.
        """
        return self.add(rejects.reject_rows_without_text(batches, self.text_field))

    def add(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Yield the batches with their signals added. Every row must have a text."""
        for batch in batches:
            self.check_no_name_clash(batch.rows, batch.output.source.label)
            texts = list(map(chat.prose, batch.rows.values(self.text_field)))
            batch.add(compute(texts, self.with_language).rename_columns(self.field_names))
            yield batch
