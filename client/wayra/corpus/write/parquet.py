"""Writing one Parquet file with several cores.

Arrow's writer compresses on one thread, which is slower than a student on many cores. So each table
is encoded by itself, on some thread, as a whole Parquet file in memory, called a part. The parts'
pages are then written one after another, and are followed by one footer that lists all their row
groups. The result is the file that Arrow's writer would have made of the same tables.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from wayra.corpus.write import thrift
from wayra.protocol.cores import cores

_MAX_THREADS = 6
_MAGIC = b"PAR1"
_LENGTH_BYTES = 4

# These are the ids of fields in the format's definition, parquet.thrift.
_FILE_ROW_COUNT, _FILE_ROW_GROUPS = 3, 4
_GROUP_COLUMNS, _GROUP_OFFSET, _GROUP_ORDINAL = 1, 5, 7
_COLUMN_OFFSET, _COLUMN_METADATA = 2, 3
_METADATA_PAGE_OFFSETS = (9, 10, 11)


class ParquetWriter:
    """Writes tables of one schema to a stream, each as a row group. `finish` ends the file."""

    def __init__(self, stream: IO[bytes], schema: pa.Schema) -> None:
        self._stream = stream
        self._schema = schema
        self._thread_count = min(cores(), _MAX_THREADS)
        self._threads = ThreadPoolExecutor(self._thread_count)
        self._pending: deque[Future[pa.Buffer]] = deque()
        # Making the footer now also shows at once if Parquet can't store the schema.
        _, self._footer = _split(_encode_part(schema, None))
        self._row_groups: list[bytes] = []
        self._row_count = 0
        stream.write(_MAGIC)

    def write(self, table: pa.Table) -> None:
        """Begin to encode a table, and write the parts that are ready."""
        self._pending.append(self._threads.submit(_encode_part, self._schema, table))
        while self._pending and (
            self._pending[0].done() or len(self._pending) > self._thread_count
        ):
            self._append(self._pending.popleft().result())

    def finish(self) -> None:
        """Write the remaining parts, and the footer."""
        while self._pending:
            self._append(self._pending.popleft().result())
        self._footer[_FILE_ROW_COUNT] = thrift.I64, self._row_count
        self._footer[_FILE_ROW_GROUPS] = thrift.LIST, (thrift.STRUCT, self._row_groups)
        footer = thrift.encode(self._footer)
        self._stream.write(footer + len(footer).to_bytes(_LENGTH_BYTES, "little") + _MAGIC)

    def close(self) -> None:
        """Stop the threads. The stream stays open."""
        self._threads.shutdown(cancel_futures=True)

    def _append(self, part: pa.Buffer) -> None:
        pages, footer = _split(part)
        shift = self._stream.tell() - len(_MAGIC)
        self._stream.write(pages)
        self._row_count += footer[_FILE_ROW_COUNT][1]
        for group in _items(footer, _FILE_ROW_GROUPS):
            group.pop(_GROUP_ORDINAL, None)  # It is optional, and is 0 in every part.
            _shift_offset(group, _GROUP_OFFSET, shift)
            for column in _items(group, _GROUP_COLUMNS):
                _shift_offset(column, _COLUMN_OFFSET, shift)
                for field_id in _METADATA_PAGE_OFFSETS:
                    _shift_offset(column[_COLUMN_METADATA][1], field_id, shift)
            self._row_groups.append(thrift.encode(group))


def _encode_part(schema: pa.Schema, table: pa.Table | None) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    # A page index would hold offsets of its own, outside the footer.
    with pq.ParquetWriter(sink, schema, compression="zstd", write_page_index=False) as writer:
        if table is not None:
            writer.write_table(table)
    return sink.getvalue()


def _split(part: pa.Buffer) -> tuple[pa.Buffer, thrift.Struct]:
    """Return a file's pages, and its footer."""
    footer_end = len(part) - _LENGTH_BYTES - len(_MAGIC)
    footer_size = int.from_bytes(part[footer_end : footer_end + _LENGTH_BYTES], "little")
    footer_start = footer_end - footer_size
    footer = thrift.decode(part[footer_start:footer_end].to_pybytes())
    return part[len(_MAGIC) : footer_start], footer


def _items(struct: thrift.Struct, field_id: int) -> list[thrift.Struct]:
    """Return the items of a field that is a list of structs."""
    _, (_, items) = struct[field_id]
    return list(items)


def _shift_offset(struct: thrift.Struct, field_id: int, shift: int) -> None:
    """Move a position in the file, unless it is absent or 0, which both mean that there is none."""
    _, offset = struct.get(field_id, (thrift.I64, 0))
    if offset:
        struct[field_id] = thrift.I64, offset + shift
