"""Arrow columns as JSON, a column at a time: a dict for each row would cost more than its score."""

import base64
import re
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

TEXT_TYPES = (pa.string(), pa.large_string())


def dumps(value: Any) -> bytes:
    """NaN becomes null, a date ISO 8601, bytes base64, and a decimal or a duration a string."""
    return orjson.dumps(value, default=_stand_in)


def lines(table: pa.Table, heads: Iterable[bytes] | None = None) -> bytes:
    """One JSON object a row. `heads` are objects without their closing brace, to be extended."""
    pieces: list[Iterable[bytes]] = [] if heads is None else [heads]
    for name, column in zip(table.column_names, table.columns, strict=True):
        key = (b"," if pieces else b"{") + dumps(name) + b":"
        pieces += [repeat(key), _values(column)]
    return b"".join(chain.from_iterable(zip(*pieces, repeat(b"}\n", len(table)), strict=False)))


def python_values(column: pa.ChunkedArray) -> list[Any]:
    """`to_pylist`, by way of numpy where that is exact, which is several times as fast."""
    if getattr(column.type, "unit", None) == "ns":  # finer than Python's own dates and times
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
    if column.type in TEXT_TYPES or (_is_plain(column.type) and not column.null_count):
        return column.to_numpy().tolist()  # type: ignore[no-any-return]
    try:
        return column.to_pylist()  # type: ignore[no-any-return]
    except (OverflowError, ValueError):
        return list(map(_python_value, column))


def _python_value(scalar: pa.Scalar) -> Any:
    """As `as_py`, with text for the times that Python's own types can't hold."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        kind = scalar.type
    if pa.types.is_struct(kind):
        return {name: _python_value(value) for name, value in scalar.items()}
    if pa.types.is_map(kind):
        return [tuple(_python_value(pair).values()) for pair in scalar.values]
    if pa.types.is_nested(kind):
        return list(map(_python_value, scalar.values))
    if not pa.types.is_temporal(kind):
        return _python_value(scalar.value)  # of a dictionary or an extension
    if pa.types.is_date(kind):
        return str(np.datetime64(scalar.value // (1 if kind == pa.date32() else 86_400_000), "D"))
    if not pa.types.is_timestamp(kind):
        return str(np.timedelta64(scalar.value, kind.unit))
    text = re.sub(r"\.0+$", "", str(np.datetime64(scalar.value, kind.unit)))
    return f"{text}+00:00" if kind.tz else text


def _values(column: pa.ChunkedArray) -> Iterable[bytes]:
    kind = column.type
    if column.null_count == len(column):
        return repeat(b"null")
    if _is_plain(kind):
        return dumps(python_values(column))[1:-1].split(b",")
    if pa.types.is_list(kind) and _is_plain(kind.value_type) and not column.null_count:
        lists = column.combine_chunks()
        items, lengths = lists.flatten(), np.diff(lists.offsets)
        if lengths.min() == lengths.max() and not items.null_count:  # as spans are
            grid = items.to_numpy(zero_copy_only=False).reshape(len(lists), lengths[0])
            text = orjson.dumps(grid, option=orjson.OPT_SERIALIZE_NUMPY)
            return text[1:-1].replace(b"],", b"] ").split()
    if kind in TEXT_TYPES:
        # Indenting puts each on a line, and a line break within a string is escaped.
        return orjson.dumps(python_values(column), option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")
    # Each of orjson's results holds on to kilobytes of spare room; a copy does not.
    return (b"null" if v is None else bytes(memoryview(dumps(v))) for v in python_values(column))


def _is_plain(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _stand_in(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
