"""Tables into Parquet, CSV and TSV files."""

import csv
import io
import re
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from wayra.corpus.read import compression, json_text, schemas
from wayra.corpus.read.formats import Format

_GROUP_BYTES = 8 << 20
_GROUP_PIECES = 4096
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?")


class Encoder:
    """Takes tables whose columns fit `schema`, and writes them in groups of a useful size."""

    def __init__(self, path: Path, format: Format, schema: pa.Schema) -> None:
        self._schema = pa.schema(map(schemas.storable, schema), schema.metadata)
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = 0
        self._files = ExitStack()
        stream = self._files.enter_context(compression.writer(path, format.codec))
        if format.kind == "parquet":
            writer = pq.ParquetWriter(stream, self._schema, compression="zstd")
            self._encode = self._files.enter_context(writer).write_table
            return
        text = self._files.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))
        # Some spreadsheets also split at semicolons, but never within quotes.
        rows = csv.writer(
            text, "excel-tab" if format.kind == "tsv" else "excel", quoting=csv.QUOTE_ALL
        )
        if schema.names:
            rows.writerow(map(_cell, schema.names))
        self._encode = lambda table: rows.writerows(zip(*table.to_pydict().values(), strict=True))

    def write(self, table: pa.Table) -> None:
        if table.schema != self._schema:
            table = schemas.conformed(table, self._schema)
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes >= _GROUP_BYTES or len(self._waiting) >= _GROUP_PIECES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._files.close()

    def close(self) -> None:
        """Give up the file. A failure here would only hide the one that led to it."""
        with suppress(OSError):
            self._files.close()

    def _flush(self) -> None:
        if self._waiting:
            self._encode(pa.concat_tables(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


def as_cells(columns: dict[str, list[Any]]) -> pa.Table:
    """Every value as the text of a CSV cell."""
    cells = {name: list(map(_cell, values)) for name, values in columns.items()}
    return pa.table({name: pa.array(values, pa.string()) for name, values in cells.items()})


def _cell(value: Any) -> str | None:
    if isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str):
        encoded = json_text.dumps(value)
        value = orjson.loads(encoded) if encoded.startswith((b'"', b"null")) else encoded.decode()
    if value is not None and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"  # or a spreadsheet would run it
    return value  # type: ignore[no-any-return]
