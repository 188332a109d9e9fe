"""Serializing Python values and Arrow tables as JSON.

A batch of rows uses this module to turn itself into JSON Lines. A table is serialized a column at
a time, and the pieces are then interleaved, because building a dict for each row would cost more
than scoring the row.
"""

import base64
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from wayra.corpus.read.arrow_values import TEXT_TYPES, is_number_or_bool, to_python


def dumps(value: Any) -> bytes:
    """Serialize a value as compact JSON.

    NaN becomes null, a date ISO 8601, bytes base64, and a decimal or a duration a string.
    """
    return orjson.dumps(value, default=_to_string)


def table_to_lines(table: pa.Table, open_objects: Iterable[bytes] | None = None) -> bytes:
    """Serialize a table as JSON Lines.

    `open_objects`, if given, has for each row the text of a non-empty JSON object without its
    closing brace. The table's fields are then added to those objects.
    """
    # Each element yields one piece of every line: a key, a value or the closing brace.
    pieces: list[Iterable[bytes]] = [] if open_objects is None else [open_objects]
    for name, column in zip(table.column_names, table.columns, strict=True):
        opening = b"," if pieces else b"{"
        pieces.append(repeat(opening + dumps(name) + b":"))
        pieces.append(_serialize_column(column))
    pieces.append(repeat(b"}\n", len(table)))
    return b"".join(chain.from_iterable(zip(*pieces, strict=False)))


def _serialize_column(column: pa.ChunkedArray) -> Iterable[bytes]:
    """Return the JSON text of each value.

    For speed, the common types are serialized as one JSON array, which is then split.
    """
    data_type = column.type
    if column.null_count == len(column):
        return repeat(b"null")
    if is_number_or_bool(data_type):
        return dumps(to_python(column))[1:-1].split(b",")
    if data_type in TEXT_TYPES:
        # Indenting puts each string on its own line, and a line break within one is escaped.
        array = orjson.dumps(to_python(column), option=orjson.OPT_INDENT_2)
        return array[len(b"[\n  ") : -len(b"\n]")].split(b",\n  ")
    matrix = _as_matrix(column)
    if matrix is not None:
        array = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY)
        return array[1:-1].replace(b"],", b"] ").split()
    # Each of orjson's results holds on to kilobytes of spare room, which a copy does not.
    return (
        b"null" if value is None else bytes(memoryview(dumps(value))) for value in to_python(column)
    )


def _as_matrix(column: pa.ChunkedArray) -> Any:
    """Return a column of equally long lists of numbers, such as spans, as a 2-D numpy array.

    The result is None for any other column, and for one that has nulls.
    """
    if not pa.types.is_list(column.type) or column.null_count:
        return None
    if not is_number_or_bool(column.type.value_type):
        return None
    lists = column.combine_chunks()
    items = lists.flatten()
    lengths = np.diff(lists.offsets)
    if items.null_count or lengths.min() != lengths.max():
        return None
    return items.to_numpy(zero_copy_only=False).reshape(len(lists), lengths[0])


def _to_string(value: Any) -> str:
    """Return the string that stands for a value of a type that orjson does not know."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if hasattr(value, "isoformat"):
        return str(value.isoformat())
    return str(value)
