"""Turning columns of parsed JSON values into an Arrow table, for rows that become Parquet.

The types are inferred from the values. The number of fields is limited, because every row takes
room in every column: if the keys are really data, such as the words of a word count, the table
would grow with the square of the number of rows.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from wayra.protocol.errors import InputError
from wayra.terminal import printable

MAX_FIELDS = 10_000


def build_table(columns: dict[str, list[Any]]) -> pa.Table:
    """Return the columns as a table. Raise InputError if no one type holds a column's values."""
    arrays = {}
    field_count = 0
    for name, values in columns.items():
        try:
            data_type = pa.infer_type(values)
            field_count += count_leaf_fields(data_type)
            check_field_count(field_count, name)
            arrays[name] = _build_array(values, data_type)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(
                printable(f'"{name}" has values that no one Parquet type holds ({error})')
            ) from None
    return pa.table(arrays)


def count_leaf_fields(data_type: pa.DataType) -> int:
    """Return how many columns Parquet needs for a type: one for each innermost field."""
    if data_type.num_fields == 0:
        return 1
    children = (data_type.field(index) for index in range(data_type.num_fields))
    return sum(count_leaf_fields(child.type) for child in children)


def check_field_count(count: int, last_name: str) -> None:
    """Raise InputError if there are too many fields, and blame the one that was counted last."""
    if count > MAX_FIELDS:
        raise InputError(printable(f'with "{last_name}" the rows have over {MAX_FIELDS:,} fields'))


def _build_array(values: list[Any], inferred_type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, inferred_type)
    except OverflowError:  # Hashes fill all 64 bits, which the inferred int64 does not hold.
        return pa.array(values, _with_unsigned_integers(inferred_type, values))


def _with_unsigned_integers(data_type: pa.DataType, values: Sequence[Any]) -> pa.DataType:
    """Return the type with uint64 for each int64 in it, at any depth, whose values need that."""
    values = [value for value in values if value is not None]
    if pa.types.is_struct(data_type):
        fields = []
        for field in data_type:
            field_values = [value.get(field.name) for value in values]
            fields.append((field.name, _with_unsigned_integers(field.type, field_values)))
        return pa.struct(fields)
    if pa.types.is_list(data_type):
        items = list(chain.from_iterable(values))
        return pa.list_(_with_unsigned_integers(data_type.value_type, items))
    if data_type == pa.int64() and max(values) >= 2**63:
        return pa.uint64()
    return data_type
