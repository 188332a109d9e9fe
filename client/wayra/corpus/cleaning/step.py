"""Cleaning the rows of a job: all of `wayra clean`, and the start of `wayra score --clean`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from wayra.corpus.cleaning import pages
from wayra.corpus.read.fields import Field
from wayra.corpus.read.replacing import replace_texts
from wayra.corpus.read.rows import Rows
from wayra.corpus.write.base import RowBatch
from wayra.corpus.write.record import CLEANING_VERSION_KEY
from wayra.protocol import chat
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.protocol.validation import text_fault

FIELD_NAME = "removed"


def clean_values(values: Sequence[Any]) -> tuple[dict[int, str], list[float]]:
    """Return the new text of each value that loses lines, by index, and every value's `removed`.

    A chat is left as it is. So is a value that is no usable text, which the caller reports.
    """
    indices = [
        index
        for index, value in enumerate(values)
        if not text_fault("text", value, MAX_TEXT_BYTES) and not chat.is_chat(value)
    ]
    text_by_index = {}
    removed = [0.0] * len(values)
    cleaned_texts = pages.clean_texts([values[index] for index in indices])
    for index, cleaned in zip(indices, cleaned_texts, strict=True):
        removed[index] = pages.removed_share(values[index], cleaned)
        if removed[index]:
            text_by_index[index] = cleaned
    return text_by_index, removed


@dataclass(frozen=True)
class Cleaning:
    """The step of a job that cleans the texts. It is pickled for each process of the job."""

    text_field: Field
    prefix: str
    """This is put before the name of the added field."""

    @property
    def settings(self) -> dict[str, object]:
        """A job resumes only if these match its stored record, so their form must not change."""
        return {"--clean": True, CLEANING_VERSION_KEY: pages.VERSION}

    def check_no_name_clash(self, rows: Rows, source_label: str) -> None:
        """Raise `InputError` if the rows already have the field that would be added."""
        name = self.prefix + FIELD_NAME
        try:
            rows.check_no_name_clash([name], source_label, "new_")
        except InputError:
            raise InputError(
                f'{source_label} already has "{name}", so it seems to have been cleaned; score it '
                "without --clean, or to clean it again give the new fields a prefix, such as "
                "--prefix new_"
            ) from None

    def clean(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Yield the batches with their texts replaced, and with `removed` added."""
        for batch in batches:
            self.check_no_name_clash(batch.rows, batch.output.source.label)
            text_by_index, removed = clean_values(batch.rows.values(self.text_field))
            batch.rows = replace_texts(batch.rows, self.text_field, text_by_index)
            batch.add(pa.table({self.prefix + FIELD_NAME: pa.array(removed, pa.float64())}))
            yield batch
