"""Arrow columns as JSON, a column at a time: a dict for each row would cost more than its score."""

import base64
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import orjson
import pyarrow as pa


def dumps(value: Any) -> bytes:
    """NaN becomes null, a date ISO 8601, bytes base64, and a decimal or a duration a string."""
    return orjson.dumps(value, default=_stand_in)


def lines(table: pa.Table, openings: Iterable[bytes] | None = None) -> bytes:
    """One JSON object a row. `openings` are objects without their closing brace, to be extended."""
    pieces: list[Iterable[bytes]] = [] if openings is None else [openings]
    for name, column in zip(table.column_names, table.columns, strict=True):
        key = (b"," if pieces else b"{") + dumps(name) + b":"
        pieces += [repeat(key), _values(column)]
    return b"".join(chain.from_iterable(zip(*pieces, repeat(b"}\n", len(table)), strict=False)))


def _values(column: pa.ChunkedArray) -> Iterable[bytes]:
    kind = column.type
    if column.null_count == len(column):
        return repeat(b"null")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return dumps(column.to_pylist())[1:-1].split(b",")
    if pa.types.is_string(kind):
        return map(orjson.dumps, column.to_pylist())
    return map(dumps, column.to_pylist())


def _stand_in(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
