"""Reading any source as a series of small runs of rows, from any place on."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from wayra.corpus.io import read_csv, read_lines
from wayra.corpus.io.fields import Field
from wayra.corpus.io.formats import codec_of
from wayra.corpus.io.pandas_index import RangeIndex
from wayra.corpus.io.read_lines import BLOCK_BYTES, BLOCK_ROWS, LINE_LIMIT
from wayra.corpus.io.rows import Rows, TableRows
from wayra.corpus.io.sources import Source, open_file
from wayra.protocol.errors import InputError, WayraError


@dataclass(frozen=True, slots=True)
class Reading:
    """How to read, and the fields that the job will ask for. Plain text fills the first."""

    fields: tuple[Field, ...]
    encoding: str | None = None
    quotes: bool | None = None
    """Whether quotation marks enclose cells. None is yes, but to stop where that is in doubt."""
    whole_files: bool = False
    fields_only: bool = False
    """Whether other columns may be left unread."""


def read(source: Source, reading: Reading, after: int = 0) -> Iterator[tuple[Rows, float]]:
    """The rows past place `after`, each run with the offset of its end in the source."""
    checked = bool(after)
    try:
        for rows, offset in _runs(source, reading, after):
            if not checked:
                _require_fields(rows, reading, source.label)
                checked = True
            yield rows, offset
    except UnicodeError as error:
        reason = read_lines.undecodable(error, reading.encoding)
        raise InputError(f"{source.label} is {reason}") from None
    except (OSError, pa.ArrowException) as error:
        raise WayraError(f"can't read {source.label} as {source.format}: {error}") from None


def _runs(source: Source, reading: Reading, after: int) -> Iterator[tuple[Rows, float]]:
    kind, column = source.format.kind, reading.fields[0].path
    if reading.whole_files:
        yield from _whole_files(source, column, reading.encoding, after)
        return
    with source.open() as raw:
        if kind == "parquet":
            yield from _parquet(raw, source, reading, after)
            return
        stream = _decompressed(raw, source.format.codec)
        runs: Iterator[Rows]
        if kind == "jsonl":
            runs = read_lines.json_lines(stream, source.label, reading.encoding, after)
        elif kind == "txt":
            runs = read_lines.text_lines(stream, source.label, reading.encoding, after, column)
        else:
            lines = read_lines.decoded(stream, source.label, reading.encoding)
            runs = read_csv.read(lines, source.label, kind, reading.fields, reading.quotes, after)
        for rows in runs:
            # A decompressor closes what it reads once it is done.
            known = source.size is not None and not raw.closed
            yield rows, raw.tell() if known else source.size or 0


def _decompressed(raw: IO[bytes], codec: str | None) -> IO[bytes]:
    return io.BufferedReader(pa.CompressedInputStream(raw, codec)) if codec else raw


def _require_fields(rows: Rows, reading: Reading, label: str) -> None:
    """A first run without a single usable row means a wrong option, not a few bad rows."""
    if rows and len(rows.faults) == len(rows):
        place = rows.places[0]
        raise InputError(f"{label}, {rows.unit} {place}: {rows.faults[place].reason}")
    for field in reading.fields:
        if field.required and not rows.has(field):
            raise field.missing(label, rows.names())


def _parquet(
    raw: IO[bytes], source: Source, reading: Reading, after: int
) -> Iterator[tuple[Rows, float]]:
    if source.size is None:
        raise InputError(f"Parquet can't be read from a pipe; save {source.label} to a file")
    # Unbuffered, a whole column of a row group is read at once, and that can be gigabytes.
    file = pq.ParquetFile(raw, buffer_size=8 * BLOCK_BYTES, pre_buffer=False)
    names, total = file.schema_arrow.names, file.metadata.num_rows
    read_csv.require_distinct(names, source.label)
    starts = [field.start(names) for field in reading.fields]
    columns = None
    pairs = zip(reading.fields, starts, strict=True)
    if reading.fields_only and all(start for field, start in pairs if field.required):
        columns = list(dict.fromkeys(start[0] for start in starts if start))
    range_index = RangeIndex.of(file.schema_arrow, total)

    def rows(data: pa.Table, first: int) -> TableRows:
        places = range(first + 1, first + len(data) + 1)
        data = range_index.added_to(data, first) if range_index else data
        return TableRows(places=places, unit="row", data=data)

    if total == 0:
        yield rows(file.schema_arrow.empty_table(), 0), source.size
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    ends = accumulate(group.num_rows for group in groups)
    for index, (group, end) in enumerate(zip(groups, ends, strict=True)):
        if end <= after or not group.num_rows:
            continue
        done = end - group.num_rows
        size = min(BLOCK_ROWS, 1 + BLOCK_BYTES * group.num_rows // (1 + group.total_byte_size))
        for batch in file.iter_batches(size, [index], columns, use_threads=False):
            first, done = done, done + len(batch)
            if done > after:
                batch.validate(full=True)  # some writers let invalid UTF-8 into strings
                data = pa.Table.from_batches([batch[max(0, after - first) :]])
                yield rows(data, done - len(data)), source.size * done / total


def _whole_files(
    source: Source, column: str, encoding: str | None, after: int
) -> Iterator[tuple[Rows, float]]:
    files: list[Any] = list(source.files) or [None]
    for place, file in enumerate(files[after:], after + 1):
        path = source.label if file is None else str(file)
        with source.open() if file is None else open_file(file) as raw:
            content = _decompressed(raw, source.format.codec or codec_of(path)).read(LINE_LIMIT + 1)
        if len(content) > LINE_LIMIT:
            raise InputError(f"{path} is over {LINE_LIMIT:,} bytes, too long for one text")
        try:
            text = content.decode(encoding or "utf-8").removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{path} is {read_lines.undecodable(error, encoding)}") from None
        data = pa.table({"path": [path], column: [text.replace("\r\n", "\n")]})
        offset = (source.size or 0) * place / len(files)
        yield TableRows(places=[place], unit="row", data=data), offset
