"""Writing each output format so that it can be cut back to a checkpoint and continued.

A sink appends to a journal, of which any checkpointed prefix is valid. JSON Lines is its own
journal. Parquet and CSV need their columns in advance and Parquet a footer, so theirs is a series
of Arrow streams, from which the file can be written again.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from wayra.corpus.read import compression, schemas
from wayra.corpus.read.formats import Format
from wayra.corpus.read.rows import Rows, joined
from wayra.corpus.write import encoders

_TABLE_ROWS = 2048  # as a table, rows take room for every field that any of them has


class JsonSink:
    """Compresses each write on its own."""

    def __init__(self, journal: IO[bytes], format: Format) -> None:
        self._journal = journal
        self._compress = compression.COMPRESSORS[format.codec] if format.codec else bytes

    def write(self, rows: Rows, added: pa.Table | None) -> None:
        if rows:
            self._append(rows.json_lines(added))

    def finish(self) -> None:
        if not self._journal.tell():
            self._append(b"")  # no bytes at all would not be a valid compressed file

    def close(self) -> None:
        pass

    def _append(self, data: bytes) -> None:
        self._journal.write(self._compress(data))


class TableSink:
    """Encodes as it goes, and starts over from the journal after a resume or a new column."""

    def __init__(self, journal: IO[bytes], format: Format, staged: Path) -> None:
        self._journal, self._format, self._staged = journal, format, staged
        self._schema: pa.Schema | None = None
        self._encoder: encoders.Encoder | None = None
        for table in self._replay():
            self._widen(table.schema)

    def write(self, rows: Rows, added: pa.Table | None) -> None:
        for start in range(0, len(rows) or 1, _TABLE_ROWS):
            part = slice(start, start + _TABLE_ROWS)
            self._write(rows.pick(part), None if added is None else added[part])

    def _write(self, rows: Rows, added: pa.Table | None) -> None:
        if self._format.kind == "parquet":
            table = joined(rows.table(), added)
        else:
            table = encoders.as_cells(rows.columns() | ({} if added is None else added.to_pydict()))
        if not table.num_columns:
            return
        before = self._schema
        self._widen(table.schema)
        if before is None:
            self._encoder = encoders.Encoder(self._staged, self._format, table.schema)
        elif before != self._schema:
            self.close()
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table)
        self._journal.write(stream.getvalue())
        if self._encoder:
            self._encoder.write(table)

    def finish(self) -> None:
        if self._encoder is None:
            schema = pa.schema([]) if self._schema is None else self._schema
            self._encoder = encoders.Encoder(self._staged, self._format, schema)
            for table in self._replay():
                self._encoder.write(table)
        self._encoder.finish()

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()
            self._encoder = None

    def _widen(self, schema: pa.Schema) -> None:
        if self._schema is None:
            self._schema = schema
        elif schema != self._schema:
            self._schema = schemas.widened(self._schema, schema)

    def _replay(self) -> Iterator[pa.Table]:
        self._journal.flush()
        with pa.OSFile(self._journal.name) as file:
            while file.tell() < file.size():
                yield pa.ipc.open_stream(file).read_all()
