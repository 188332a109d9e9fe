"""Encoding Arrow tables as a Parquet, CSV or TSV file.

For CSV and TSV, the caller first turns its values into a table of text with `to_csv_cells`.
"""

import csv
import io
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa

from wayra.corpus.read import compression, json_text, spreadsheet
from wayra.corpus.read.formats import Format
from wayra.corpus.write import schemas
from wayra.corpus.write.parquet import ParquetWriter

_ROW_GROUP_BYTES = 8 << 20
_MAX_BUFFERED_TABLES = 4096


class Encoder:
    """Writes one file from tables whose columns fit a schema that is known in advance.

    Small tables are buffered, so that Parquet's row groups have a useful size. The file is valid
    only after `finish`.
    """

    def __init__(self, path: Path, format: Format, schema: pa.Schema) -> None:
        self._schema = schemas.storable(schema)
        self._buffered_tables: list[pa.Table] = []
        self._buffered_bytes = 0
        self._open_files = ExitStack()
        stream = self._open_files.enter_context(compression.open_writer(path, format.codec))
        self._parquet: ParquetWriter | None = None
        self._write_table: Callable[[pa.Table], None]
        if format.kind == "parquet":
            self._parquet = ParquetWriter(stream, self._schema)
            self._open_files.callback(self._parquet.close)
            self._write_table = self._parquet.write
        else:
            self._write_table = self._start_csv(stream, format.kind)

    def write(self, table: pa.Table) -> None:
        """Add a table, which may lack some of the schema's columns or have narrower types."""
        if table.schema != self._schema:
            table = schemas.cast_table(table, self._schema)
        self._buffered_tables.append(table)
        self._buffered_bytes += table.nbytes
        if (
            self._buffered_bytes >= _ROW_GROUP_BYTES
            or len(self._buffered_tables) >= _MAX_BUFFERED_TABLES
        ):
            self._flush()

    def finish(self) -> None:
        """Write what is still buffered, and complete the file."""
        self._flush()
        if self._parquet:
            self._parquet.finish()
        self._open_files.close()

    def close(self) -> None:
        """Abandon the file. An error here is ignored, since it would hide the one that led here."""
        with suppress(OSError):
            self._open_files.close()

    def _start_csv(self, stream: IO[bytes], kind: str) -> Callable[[pa.Table], None]:
        """Write the header, and return the function that writes a table's rows."""
        text = self._open_files.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))
        # Every cell is quoted, because some spreadsheets also split at unquoted semicolons.
        writer = csv.writer(text, "excel-tab" if kind == "tsv" else "excel", quoting=csv.QUOTE_ALL)
        if self._schema.names:
            writer.writerow(map(_to_cell, self._schema.names))
        return lambda table: writer.writerows(zip(*table.to_pydict().values(), strict=True))

    def _flush(self) -> None:
        if self._buffered_tables:
            self._write_table(pa.concat_tables(self._buffered_tables))
        self._buffered_tables = []
        self._buffered_bytes = 0


def to_csv_cells(columns: dict[str, list[Any]]) -> pa.Table:
    """Return a table in which every value is the text of a CSV cell, or null for an empty one."""
    cells = {name: list(map(_to_cell, values)) for name, values in columns.items()}
    return pa.table({name: pa.array(texts, pa.string()) for name, texts in cells.items()})


def _to_cell(value: Any) -> str | None:
    """Return a value's text. Anything but a string is written as it would be in JSON."""
    text: str | None
    if isinstance(value, str):
        text = value
    elif isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    else:
        encoded = json_text.dumps(value)
        # A date loses the quotation marks that JSON gives it, and None or NaN becomes None.
        is_string_or_null = encoded.startswith((b'"', b"null"))
        text = msgspec.json.decode(encoded) if is_string_or_null else encoded.decode()
    return None if text is None else spreadsheet.protect(text)
