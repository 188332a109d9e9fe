"""Parquet and Arrow files, in runs whose size is bounded once they are decoded."""

import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wayra.corpus.read.delimited import require_distinct
from wayra.corpus.read.fields import Field
from wayra.corpus.read.lines import BLOCK_BYTES, BLOCK_ROWS
from wayra.corpus.read.pandas_index import RangeIndex
from wayra.corpus.read.rows import TableRows

_WORST_BATCH = 32 << 20
"""What a batch may take if each of its values is the longest of a dictionary."""
_SAMPLE_ROWS = 8
_NANOSECOND_REACH_MS = 2**63 // 10**6 - 1


def parquet(
    raw: IO[bytes], label: str, only: Sequence[Field] | None, after: int
) -> Iterator[tuple[TableRows, float]]:
    """Each run with the share of the file that is done. Columns beyond `only` may be left out."""
    metadata = pq.read_metadata(raw)
    file = _open(raw, metadata, coerce_int96_timestamp_unit=_int96_unit(raw, metadata))
    names, total = file.schema_arrow.names, metadata.num_rows
    require_distinct(names, label)
    columns = None
    if only is not None and all(field.start(names) for field in only if field.required):
        starts = (field.start(names) for field in only)
        columns = list(dict.fromkeys(start[0] for start in starts if start)) or None
    range_index = RangeIndex.of(file.schema_arrow, total)
    if total == 0 and names:
        yield _rows(file.schema_arrow.empty_table(), 0), 1
    end = 0
    for index in range(metadata.num_row_groups):
        done, end = end, end + metadata.row_group(index).num_rows
        if end <= max(after, done):
            continue
        size = _batch_rows(raw, file, index, columns)
        for batch in file.iter_batches(size, [index], columns, use_threads=False):
            data = pa.Table.from_batches([batch])
            data = range_index.added_to(data, done) if range_index else data
            for rows in _runs(data, done, after):
                yield rows, rows.row_numbers[-1] / total
            done += len(batch)


def arrow(stream: io.BufferedReader, label: str, after: int) -> Iterator[TableRows]:
    """Arrow's stream format, which `datasets` writes, or its file format, which is Feather."""
    if stream.peek().startswith(b"ARROW1"):
        reader = pa.ipc.open_file(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = reader = pa.ipc.open_stream(stream)
    require_distinct(reader.schema.names, label)
    done = 0
    for batch in batches:
        yield from _runs(pa.Table.from_batches([batch]), done, after)
        done += len(batch)
    if not done and reader.schema.names:
        yield _rows(reader.schema.empty_table(), 0)


def _open(raw: IO[bytes], metadata: pq.FileMetaData, **options: Any) -> pq.ParquetFile:
    # Unbuffered, a whole column of a row group is read at once, and that can be gigabytes.
    return pq.ParquetFile(
        raw, metadata=metadata, buffer_size=2 * BLOCK_BYTES, pre_buffer=False, **options
    )


def _rows(data: pa.Table, first: int) -> TableRows:
    return TableRows(row_numbers=range(first + 1, first + len(data) + 1), unit="row", data=data)


def _runs(data: pa.Table, first: int, after: int) -> Iterator[TableRows]:
    if first + len(data) > max(first, after):
        data.validate(full=True)  # some writers let invalid UTF-8 into strings
        yield from _halved(_rows(data, first).pick(slice(max(0, after - first), None)))


def _halved(rows: TableRows) -> Iterator[TableRows]:
    if len(rows) == 1 or (len(rows) <= BLOCK_ROWS and rows.memory_bytes <= 4 * BLOCK_BYTES):
        yield rows
        return
    for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
        yield from _halved(rows.pick(half))


def _batch_rows(raw: IO[bytes], file: pq.ParquetFile, index: int, columns: list[str] | None) -> int:
    """The stated sizes are of encoded data, where a value that repeats counts only once."""
    group = file.metadata.row_group(index)
    chunks = {
        number: group.column(number)
        for number, path in enumerate(file.reader.column_paths)
        if columns is None or path[0] in columns
    }
    stated = sum(
        max(chunk.total_uncompressed_size, chunk.num_values * max(4, file.schema[number].length))
        for number, chunk in chunks.items()
    )
    size = min(BLOCK_ROWS, 1 + BLOCK_BYTES * group.num_rows // (1 + stated))
    worst = 1
    for number, chunk in chunks.items():
        shares_prefixes = "DELTA_BYTE_ARRAY" in chunk.encodings
        has_dictionary = any("DICTIONARY" in each for each in chunk.encodings)
        if chunk.physical_type != "BYTE_ARRAY" or not (has_dictionary or shares_prefixes):
            continue
        longest, each_row = chunk.total_uncompressed_size, -(-chunk.num_values // group.num_rows)
        if longest * each_row * size * len(chunks) > _WORST_BATCH:
            # Read as a dictionary, the first rows bring all of its values along.
            probe = _open(raw, file.metadata, read_dictionary=[] if shares_prefixes else [number])
            first = probe.reader.iter_batches(min(size, _SAMPLE_ROWS), [index], [number], False)
            longest = _longest(_leaf(next(first).column(0)))
        worst += longest * each_row
    return max(1, min(size, _WORST_BATCH // worst))


def _leaf(array: pa.Array) -> pa.Array:
    """The values of a column that was read for one leaf alone."""
    if isinstance(array, pa.ExtensionArray):
        return _leaf(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary
    if isinstance(array, pa.StructArray):
        return _leaf(array.field(0))
    return _leaf(array.values) if pa.types.is_nested(array.type) else array


def _longest(values: pa.Array) -> int:
    if pa.types.is_decimal(values.type):
        return int(values.type.byte_width)
    return pc.max(pc.binary_length(values.cast(pa.large_binary()))).as_py() or 0


def _int96_unit(raw: IO[bytes], metadata: pq.FileMetaData) -> str:
    """Nanoseconds hold every digit, but wrap around outside the years 1677 to 2262."""
    for number in range(metadata.num_columns):
        if metadata.schema.column(number).physical_type != "INT96":
            continue
        reader = _open(raw, metadata, coerce_int96_timestamp_unit="ms").reader
        groups = range(metadata.num_row_groups)
        for batch in reader.iter_batches(BLOCK_ROWS, groups, [number], False):
            farthest = pc.max(pc.abs(_leaf(batch.column(0)).cast(pa.int64()))).as_py()
            if (farthest or 0) > _NANOSECOND_REACH_MS:
                return "us"
    return "ns"
