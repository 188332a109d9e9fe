"""Reading Parquet and Arrow files in batches whose size in memory is bounded.

The size on disk says little about that, because Parquet stores a repeated value only once. So the
number of rows to decode at a time is chosen for each row group, and a decoded table that is still
too large is split.

A row's number is its position in the file, from 1, and rows up to `after_row` are skipped. A file
with columns but no rows gives one empty batch, so that its output has those columns too. `label`
is what messages call the file.
"""

import io
import math
import os
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wayra.corpus.read.batching import MAX_ROWS_PER_BATCH, TARGET_BATCH_BYTES
from wayra.corpus.read.fields import Field, require_distinct
from wayra.corpus.read.pandas_index import RangeIndex
from wayra.corpus.read.read_ahead import chain_ahead
from wayra.corpus.read.rows import TableRows

_MAX_BATCH_BYTES = 4 * TARGET_BATCH_BYTES
"""A decoded batch that is larger than this is split, unless it has only one row."""
_MAX_WORST_CASE_BYTES = 32 << 20
"""The rows that are decoded at once may take this much if each value is its column's longest."""
_SAMPLE_ROWS = 8
_MAX_NANOSECOND_TIMESTAMP_MS = 2**63 // 10**6 - 1
"""This is the farthest time from 1970, in milliseconds, that int64 nanoseconds can hold."""


def read_parquet(
    file: IO[bytes],
    label: str,
    only_fields: Sequence[Field] | None = None,
    after_row: int = 0,
    threads: int = 1,
) -> Iterator[tuple[TableRows, float]]:
    """Yield each batch with the share of the file's rows that has been read, from 0 to 1.

    If `only_fields` is given, the columns that hold none of them may be left out. More than
    one thread needs a local file.
    """
    metadata = pq.read_metadata(file)
    options = {"coerce_int96_timestamp_unit": _int96_unit(file, metadata)}
    parquet = _open_parquet(file, metadata, **options)
    schema = parquet.schema_arrow
    require_distinct(schema.names, label)
    columns = None if only_fields is None else _columns_for(only_fields, schema.names)
    total_rows = metadata.num_rows
    range_index = RangeIndex.from_schema(schema, total_rows)
    if total_rows == 0 and schema.names:
        yield _number_rows(schema.empty_table(), rows_before=0), 1

    def decode(
        file: IO[bytes], parquet: pq.ParquetFile, group_index: int, rows_before: int
    ) -> Iterator[TableRows]:
        batch_size = _rows_per_read(file, parquet, group_index, columns)
        for batch in parquet.iter_batches(batch_size, [group_index], columns, use_threads=False):
            table = pa.Table.from_batches([batch])
            if range_index:
                table = range_index.append_to(table, rows_before)
            yield from _split_table(table, rows_before, after_row)
            rows_before += len(batch)

    def decode_apart(group_index: int, rows_before: int) -> Iterator[TableRows]:
        """Decode with a file and a reader that no other thread uses."""
        with pa.OSFile(os.fsencode(file.name)) as own_file:
            own_reader = _open_parquet(own_file, metadata, **options)
            yield from decode(own_file, own_reader, group_index, rows_before)

    groups = _groups_after(metadata, after_row)
    batches: Iterator[TableRows]
    if threads > 1:
        batches = chain_ahead(starmap(decode_apart, groups), threads)
    else:
        batches = chain.from_iterable(decode(file, parquet, *group) for group in groups)
    for rows in batches:
        yield rows, rows.row_numbers[-1] / total_rows


def _groups_after(metadata: pq.FileMetaData, after_row: int) -> Iterator[tuple[int, int]]:
    """Yield the index of each row group that has rows to read, and how many rows precede it."""
    group_end = 0
    for group_index in range(metadata.num_row_groups):
        rows_before = group_end
        group_end += metadata.row_group(group_index).num_rows
        if group_end > max(rows_before, after_row):
            yield group_index, rows_before


def read_arrow(stream: io.BufferedReader, label: str, after_row: int) -> Iterator[TableRows]:
    """Yield batches from Arrow's file format (Feather), or the stream format of `datasets`."""
    if stream.peek().startswith(b"ARROW1"):
        reader = pa.ipc.open_file(stream)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = pa.ipc.open_stream(stream)
        batches = reader
    require_distinct(reader.schema.names, label)
    rows_before = 0
    for batch in batches:
        yield from _split_table(pa.Table.from_batches([batch]), rows_before, after_row)
        rows_before += len(batch)
    if rows_before == 0 and reader.schema.names:
        yield _number_rows(reader.schema.empty_table(), rows_before=0)


def _open_parquet(file: IO[bytes], metadata: pq.FileMetaData, **options: Any) -> pq.ParquetFile:
    # Without a buffer size, a row group's whole column is read at once, and can be gigabytes.
    return pq.ParquetFile(
        file, metadata=metadata, buffer_size=2 * TARGET_BATCH_BYTES, pre_buffer=False, **options
    )


def _columns_for(fields: Sequence[Field], column_names: list[str]) -> list[str] | None:
    """Return the names of the columns that hold the fields, or None to read every column."""
    columns = []
    for field in fields:
        match = field.split_path(column_names)
        if match is None and field.required:
            return None  # The error about the missing field should list all the columns.
        if match is not None and match[0] not in columns:
            columns.append(match[0])
    return columns or None


def _number_rows(table: pa.Table, rows_before: int) -> TableRows:
    row_numbers = range(rows_before + 1, rows_before + len(table) + 1)
    return TableRows(row_numbers=row_numbers, unit="row", data=table)


def _split_table(table: pa.Table, rows_before: int, after_row: int) -> Iterator[TableRows]:
    """Yield bounded batches from a table that begins `rows_before` rows into its file."""
    skipped_rows = max(0, after_row - rows_before)
    if skipped_rows >= len(table):
        return
    table.validate(full=True)  # Some writers let invalid UTF-8 into strings.
    rows = _number_rows(table, rows_before)
    yield from _halve_until_small(rows.pick(slice(skipped_rows, None)))


def _halve_until_small(rows: TableRows) -> Iterator[TableRows]:
    count = len(rows)
    if count == 1 or (count <= MAX_ROWS_PER_BATCH and rows.memory_bytes <= _MAX_BATCH_BYTES):
        yield rows
        return
    yield from _halve_until_small(rows.pick(slice(count // 2)))
    yield from _halve_until_small(rows.pick(slice(count // 2, None)))


def _rows_per_read(
    file: IO[bytes], parquet: pq.ParquetFile, group_index: int, columns: list[str] | None
) -> int:
    """Choose how many rows of a row group to decode at once.

    A first choice comes from the sizes in the metadata. Those are sizes of encoded data, in which
    a repeated value or prefix counts only once. So the choice is then lowered until the rows would
    fit even if every such value were as long as the longest in its column.
    """
    group = parquet.metadata.row_group(group_index)
    # Parquet stores each innermost field as a "leaf" column, with one chunk in each row group.
    chunks = {
        leaf_index: group.column(leaf_index)
        for leaf_index, path in enumerate(parquet.reader.column_paths)
        if columns is None or path[0] in columns
    }
    group_bytes = 0
    for leaf_index, chunk in chunks.items():
        min_value_bytes = max(4, parquet.schema[leaf_index].length)
        group_bytes += max(chunk.total_uncompressed_size, chunk.num_values * min_value_bytes)
    row_count = 1 + TARGET_BATCH_BYTES * group.num_rows // (1 + group_bytes)
    row_count = min(row_count, MAX_ROWS_PER_BATCH)

    worst_row_bytes = 1
    for leaf_index, chunk in chunks.items():
        if not _may_expand(chunk):
            continue
        values_per_row = math.ceil(chunk.num_values / group.num_rows)
        # No value is longer than its whole chunk. Values are read only if that bound is too loose.
        max_value_bytes = chunk.total_uncompressed_size
        if max_value_bytes * values_per_row * row_count * len(chunks) > _MAX_WORST_CASE_BYTES:
            sample_rows = min(row_count, _SAMPLE_ROWS)
            max_value_bytes = _sample_longest_value(
                file, parquet.metadata, group_index, leaf_index, sample_rows
            )
        worst_row_bytes += max_value_bytes * values_per_row
    return max(1, min(row_count, _MAX_WORST_CASE_BYTES // worst_row_bytes))


def _may_expand(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether a chunk holds strings or bytes whose repeats or prefixes are stored once."""
    has_dictionary = any("DICTIONARY" in encoding for encoding in chunk.encodings)
    return chunk.physical_type == "BYTE_ARRAY" and (has_dictionary or _shares_prefixes(chunk))


def _shares_prefixes(chunk: pq.ColumnChunkMetaData) -> bool:
    return "DELTA_BYTE_ARRAY" in chunk.encodings


def _sample_longest_value(
    file: IO[bytes], metadata: pq.FileMetaData, group_index: int, leaf_index: int, sample_rows: int
) -> int:
    """Return the size in bytes of the longest value that a chunk's first rows show.

    A dictionary-encoded chunk is read as a dictionary, so its first rows bring all of its values.
    """
    chunk = metadata.row_group(group_index).column(leaf_index)
    read_dictionary = [] if _shares_prefixes(chunk) else [leaf_index]
    reader = _open_parquet(file, metadata, read_dictionary=read_dictionary).reader
    batches = reader.iter_batches(sample_rows, [group_index], [leaf_index], use_threads=False)
    values = _leaf_values(next(batches).column(0))
    if pa.types.is_decimal(values.type):
        return int(values.type.byte_width)
    return pc.max(pc.binary_length(values.cast(pa.large_binary()))).as_py() or 0


def _leaf_values(array: pa.Array) -> pa.Array:
    """Unwrap the innermost values of a column of which only one leaf was read."""
    if isinstance(array, pa.ExtensionArray):
        return _leaf_values(array.storage)
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary
    if isinstance(array, pa.StructArray):
        return _leaf_values(array.field(0))
    if pa.types.is_nested(array.type):
        return _leaf_values(array.values)
    return array


def _int96_unit(file: IO[bytes], metadata: pq.FileMetaData) -> str:
    """Return the unit, "ns" or "us", in which to read the INT96 timestamps that Spark writes.

    Nanoseconds keep every digit, but wrap around outside the years 1677 to 2262. So these columns
    are scanned first, and microseconds are used if any timestamp lies that far out.
    """
    all_groups = range(metadata.num_row_groups)
    for leaf_index in range(metadata.num_columns):
        if metadata.schema.column(leaf_index).physical_type != "INT96":
            continue
        reader = _open_parquet(file, metadata, coerce_int96_timestamp_unit="ms").reader
        batches = reader.iter_batches(
            MAX_ROWS_PER_BATCH, all_groups, [leaf_index], use_threads=False
        )
        for batch in batches:
            milliseconds = _leaf_values(batch.column(0)).cast(pa.int64())
            farthest = pc.max(pc.abs(milliseconds)).as_py() or 0
            if farthest > _MAX_NANOSECOND_TIMESTAMP_MS:
                return "us"
    return "ns"
