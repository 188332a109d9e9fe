"""Serializing Python values and Arrow tables as JSON.

A batch of rows uses this module to turn itself into JSON Lines. A table is serialized a column at
a time, and the pieces are then interleaved, because building a dict for each row would cost more
than scoring the row.
"""

from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import msgspec
import pyarrow as pa

from wayra.corpus.read.arrow_values import to_python
from wayra.protocol.json_values import times_as_text


def dumps(value: Any) -> bytes:
    """Serialize a value as compact JSON.

    NaN becomes null, a date ISO 8601, bytes base64, and a decimal or a duration a string.
    """
    return _ENCODER.encode(times_as_text(value))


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
    """Return the JSON text of each value. For speed, all are serialized in one call."""
    data_type = column.type
    if column.null_count == len(column):
        return repeat(b"null")
    values = to_python(column)
    type_name = str(data_type)  # which also names the types of any nested fields
    if "timestamp" in type_name or "duration" in type_name or "date64" in type_name:
        values = times_as_text(values)
    # A line break within a string is escaped, so each value is on a line of its own.
    return _ENCODER.encode_lines(values).split(b"\n")[:-1]


def _to_string(value: Any) -> str:
    """Return the string that stands for a value of a type that msgspec does not know."""
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


_ENCODER = msgspec.json.Encoder(enc_hook=_to_string)
