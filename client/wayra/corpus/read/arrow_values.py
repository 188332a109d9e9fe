"""Converting an Arrow column to a list of Python values, quickly and without failing on dates.

Arrow's times can be finer than Python's microseconds, and can lie outside Python's years 1 to
9999. Such values become text, in ISO 8601 for dates and timestamps.
"""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT_TYPES = (pa.string(), pa.large_string())

_MILLISECONDS_PER_DAY = 86_400_000


def to_python(column: pa.ChunkedArray) -> list[Any]:
    """Return the column's values, as `to_pylist` does where Python's types can hold them."""
    if getattr(column.type, "unit", None) == "ns":
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
    # Going through numpy is several times as fast, but would turn a null number into NaN.
    if column.type in TEXT_TYPES or (is_number_or_bool(column.type) and not column.null_count):
        return column.to_numpy().tolist()  # type: ignore[no-any-return]
    try:
        return column.to_pylist()  # type: ignore[no-any-return]
    except (OverflowError, ValueError):
        return list(map(_scalar_to_python, column))


def is_number_or_bool(data_type: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or data_type == pa.bool_()
    )


def _scalar_to_python(scalar: pa.Scalar) -> Any:
    """Convert one value, with text for the times in it, at any depth, that Python can't hold."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        data_type = scalar.type
    if pa.types.is_struct(data_type):
        return {name: _scalar_to_python(value) for name, value in scalar.items()}
    if pa.types.is_map(data_type):
        return [tuple(_scalar_to_python(entry).values()) for entry in scalar.values]
    if pa.types.is_nested(data_type):
        return list(map(_scalar_to_python, scalar.values))
    if pa.types.is_temporal(data_type):
        return _time_to_text(scalar.value, data_type)
    return _scalar_to_python(scalar.value)  # A dictionary or an extension type wraps the value.


def _time_to_text(ticks: int, data_type: pa.DataType) -> str:
    """Format a date, a timestamp or a duration from the integer that Arrow stores for it."""
    if pa.types.is_date(data_type):
        days = ticks if data_type == pa.date32() else ticks // _MILLISECONDS_PER_DAY
        return str(np.datetime64(days, "D"))
    if pa.types.is_timestamp(data_type):
        text = re.sub(r"\.0+$", "", str(np.datetime64(ticks, data_type.unit)))
        return f"{text}+00:00" if data_type.tz else text
    return str(np.timedelta64(ticks, data_type.unit))
