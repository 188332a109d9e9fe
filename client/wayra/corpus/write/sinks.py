"""Writing each output format so that it can be cut back to a checkpoint and continued.

A sink appends rows to a file called the journal. Cut off after any write, the journal is still
valid, so a job resumes by truncating it to its size at the last checkpoint. The sink's owner
opens, syncs and closes the journal, and gives the finished file its final name.

For JSON Lines, the journal is the output itself. Parquet and CSV need their columns in advance,
and Parquet a footer. So their journal is a series of Arrow streams, from which the output can be
written again at any time.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from wayra.corpus.read.formats import Format
from wayra.corpus.write import schemas
from wayra.corpus.write.encoders import Encoder
from wayra.corpus.write.serializing import Serializer, read_arrow_streams


class JsonSink:
    """Appends JSON Lines to the journal."""

    def __init__(self, journal: IO[bytes], serializer: Serializer) -> None:
        self._journal = journal
        self._serializer = serializer

    def write(self, serialized: pa.Buffer) -> None:
        """Append what a `Serializer` made of some rows."""
        self._journal.write(serialized)

    def finish(self) -> None:
        """Make the journal a valid file, even if no row was written."""
        if self._journal.tell() == 0:
            # A file with no bytes at all would not be a valid compressed file.
            self._journal.write(self._serializer.compress(b""))

    def close(self) -> None:
        """Do nothing, since this sink has no file but the journal."""


class TableSink:
    """Appends Arrow tables to the journal, and writes a Parquet, CSV or TSV file at `staged_path`.

    Usually the first table has all the columns, and the file is encoded as the rows arrive. After
    a resume, a new column or a wider type, only the journal is written, and `finish` encodes the
    whole file from it.
    """

    def __init__(self, journal: IO[bytes], format: Format, staged_path: Path) -> None:
        self._journal = journal
        self._format = format
        self._staged_path = staged_path
        self._schema: pa.Schema | None = None  # It holds all the tables in the journal.
        self._encoder: Encoder | None = None
        for table in self._read_journal():
            self._widen_schema(table.schema)

    def write(self, serialized: pa.Buffer) -> None:
        """Append what a `Serializer` made of some rows."""
        for table in read_arrow_streams(pa.BufferReader(serialized)):
            self._encode(table)
        self._journal.write(serialized)

    def finish(self) -> None:
        """Complete the file at `staged_path`."""
        if self._encoder is None:
            schema = pa.schema([]) if self._schema is None else self._schema
            self._encoder = Encoder(self._staged_path, self._format, schema)
            for table in self._read_journal():
                self._encoder.write(table)
        self._encoder.finish()

    def close(self) -> None:
        """Stop encoding the file. The journal stays open."""
        if self._encoder:
            self._encoder.close()
            self._encoder = None

    def _encode(self, table: pa.Table) -> None:
        previous_schema = self._schema
        self._widen_schema(table.schema)
        if previous_schema is None:
            self._encoder = Encoder(self._staged_path, self._format, table.schema)
        elif previous_schema != self._schema:
            self.close()  # What has been encoded so far has the wrong columns.
        if self._encoder:
            self._encoder.write(table)

    def _widen_schema(self, schema: pa.Schema) -> None:
        if self._schema is None:
            self._schema = schema
        elif schema != self._schema:
            self._schema = schemas.unify(self._schema, schema)

    def _read_journal(self) -> Iterator[pa.Table]:
        self._journal.flush()
        with pa.OSFile(self._journal.name) as file:
            yield from read_arrow_streams(file)
