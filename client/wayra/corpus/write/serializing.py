"""Turning rows into the bytes that are appended to an output's journal.

This is most of the work of writing, and it needs no open file, so any process of a job can do it.
For JSON Lines, the bytes are the lines, compressed by themselves so that they stand alone. For
Parquet and CSV, they are a series of Arrow streams. `sinks.py` says why.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from wayra.corpus.read import compression
from wayra.corpus.read.formats import Format
from wayra.corpus.read.rows import Rows, append_columns
from wayra.corpus.write.encoders import to_csv_cells
from wayra.protocol.errors import InputError

_MAX_ROWS_PER_TABLE = 2048
"""In a table, each row takes room for every field that any row has, so tables are kept short."""


@dataclass(frozen=True, slots=True)
class Serializer:
    """How the rows of one source are serialized."""

    source_label: str
    format: Format
    omits_partition: bool = False
    """Whether to leave out the fields that came from the source's `key=value` folders."""

    def serialize(self, rows: Rows, added: pa.Table | None) -> bytes:
        """Serialize the rows, each followed by the fields of its row in `added`."""
        if self.omits_partition and rows.without_partition is not None:
            rows = rows.without_partition
        with self.explain_errors():
            if self.format.kind != "jsonl":
                return self._arrow_streams(rows, added)
            return self.compress(rows.json_lines(added)) if rows else b""

    def compress(self, data: bytes) -> bytes:
        """Compress some JSON Lines, if the format has a codec."""
        return compression.COMPRESSORS[self.format.codec](data) if self.format.codec else data

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        """Turn the error about a row that the format can't hold into advice."""
        try:
            yield
        except (InputError, UnicodeError, TypeError) as error:
            raise InputError(
                f"can't write {self.source_label} as {self.format}: {error}; "
                "JSON Lines holds any row"
            ) from None

    def _arrow_streams(self, rows: Rows, added: pa.Table | None) -> bytes:
        streams = []
        # A batch with no rows is written too, since it may bring columns.
        for start in range(0, max(len(rows), 1), _MAX_ROWS_PER_TABLE):
            part = slice(start, start + _MAX_ROWS_PER_TABLE)
            table = self._to_table(rows.pick(part), None if added is None else added[part])
            if table.num_columns:
                streams.append(to_arrow_stream(table))
        return b"".join(streams)

    def _to_table(self, rows: Rows, added: pa.Table | None) -> pa.Table:
        if self.format.kind == "parquet":
            return append_columns(rows.table(), added)
        columns = rows.columns()
        if added is not None:
            columns |= added.to_pydict()
        return to_csv_cells(columns)


def to_arrow_stream(table: pa.Table) -> pa.Buffer:
    """Serialize a table. Of a slice, only its own rows are copied."""
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return stream.getvalue()


def read_arrow_streams(file: pa.NativeFile) -> Iterator[pa.Table]:
    """Yield the table of each of the streams in a file."""
    while file.tell() < file.size():
        yield pa.ipc.open_stream(file).read_all()
