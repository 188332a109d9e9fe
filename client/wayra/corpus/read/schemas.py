"""The Arrow types that hold JSON's values, and those that hold the values of two other types."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from wayra.protocol.errors import InputError
from wayra.terminal import printable

FIELD_LIMIT = 10_000
"""Every row takes room in every column, so keys that are data would need rows x rows."""
_TEXT = {pa.string(), pa.large_string()}
_EMPTY_OBJECT = pa.map_(pa.string(), pa.string())


def from_json(columns: dict[str, list[Any]]) -> pa.Table:
    arrays, count = {}, 0
    for name, values in columns.items():
        try:
            kind = pa.infer_type(values)
            require_few(count := count + leaves(kind), name)
            try:
                arrays[name] = pa.array(values, kind)
            except OverflowError:
                arrays[name] = pa.array(values, _with_unsigned(kind, values))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(
                printable(f'"{name}" has values that no one Parquet type holds ({error})')
            ) from None
    return pa.table(arrays)


def leaves(kind: pa.DataType) -> int:
    return sum(leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def require_few(count: int, name: str) -> None:
    if count > FIELD_LIMIT:
        raise InputError(printable(f'with "{name}" the rows have over {FIELD_LIMIT:,} fields'))


def widened(one: pa.Schema, other: pa.Schema) -> pa.Schema:
    fields, count = _merged(list(one), list(other)), 0
    for field in fields:
        require_few(count := count + leaves(field.type), field.name)
    return pa.schema(fields, one.metadata)


def storable(field: pa.Field) -> pa.Field:
    """Parquet has no struct without fields, which is the type of JSON's `{}`."""
    if pa.types.is_struct(field.type):
        inner = list(map(storable, field.type))
        return field.with_type(pa.struct(inner) if inner else _EMPTY_OBJECT)
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(storable(field.type.value_field)))
    return field


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same values under a wider schema, or an error if one of them would change."""
    columns, names = [], set(table.column_names)
    for field in schema:
        column = table[field.name] if field.name in names else pa.nulls(len(table), field.type)
        try:
            chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
            columns.append(pa.chunked_array([_cast(c, field.type) for c in chunks], field.type))
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise InputError(printable(f'"{field.name}" changes its type ({error})')) from None
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's own cast can't add a field to a struct."""
    own = values.type
    if own == kind:
        return values
    if pa.types.is_null(own):
        return pa.nulls(len(values), kind)
    if kind == _EMPTY_OBJECT and own == pa.struct([]):
        return pa.array(values.to_pylist(), kind)
    if own == _EMPTY_OBJECT and pa.types.is_struct(kind):
        return pa.array([each and dict(each) for each in values.to_pylist()], kind)
    if pa.types.is_struct(own) and pa.types.is_struct(kind) and kind.num_fields:
        given = {field.name: values.field(index) for index, field in enumerate(own)}
        inner = [_cast(given.get(each.name, pa.nulls(len(values))), each.type) for each in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=values.is_null())
    if pa.types.is_list(own) and pa.types.is_list(kind):
        offsets = np.append(0, values.value_lengths().fill_null(0).to_numpy().cumsum())
        items = _cast(values.flatten(), kind.value_type)
        return pa.ListArray.from_arrays(
            offsets.astype(np.int32), items, kind, mask=values.is_null()
        )
    return values.cast(kind)


def _with_unsigned(kind: pa.DataType, values: Sequence[Any]) -> pa.DataType:
    """Hashes fill all 64 bits, which the inferred int64 does not hold."""
    values = [each for each in values if each is not None]
    if pa.types.is_struct(kind):
        return pa.struct(
            (f.name, _with_unsigned(f.type, [each.get(f.name) for each in values])) for f in kind
        )
    if pa.types.is_list(kind):
        return pa.list_(_with_unsigned(kind.value_type, [item for each in values for item in each]))
    return pa.uint64() if kind == pa.int64() and max(values) >= 2**63 else kind


def _merged(ones: list[pa.Field], others: list[pa.Field]) -> list[pa.Field]:
    first, second = ({field.name: field for field in each} for each in (ones, others))
    return [
        _wider(first[name], second[name])
        if name in first and name in second
        else field.with_nullable(True)
        for name, field in (first | second).items()
    ]


def _wider(one: pa.Field, other: pa.Field) -> pa.Field:
    a, b = one.type, other.type
    one = one.with_nullable(one.nullable or other.nullable)
    if a == b or (pa.types.is_struct(a) and b == _EMPTY_OBJECT):
        return one
    if pa.types.is_struct(b) and a == _EMPTY_OBJECT:
        return one.with_type(b)
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        return one.with_type(pa.struct(_merged(list(a), list(b))))
    if pa.types.is_list(a) and pa.types.is_list(b):
        items = (kind.value_field.with_name(one.name) for kind in (a, b))
        return one.with_type(pa.list_(_wider(*items).with_name(a.value_field.name)))
    if {a, b} == {pa.int64(), pa.uint64()}:
        return one.with_type(pa.uint64())
    if {a, b} == {pa.timestamp("ns"), pa.timestamp("us")}:  # INT96, with and without far dates
        return one.with_type(pa.timestamp("us"))
    if any(map(pa.types.is_dictionary, (a, b))):
        plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b))
        return _wider(*map(one.with_type, plain))
    with suppress(pa.ArrowException):
        both = [pa.schema([one]), pa.schema([other])]
        field = pa.unify_schemas(both, promote_options="permissive").field(0)
        # A decimal would be rounded without a word, and text would become bytes.
        rounded = pa.types.is_floating(field.type) and any(map(pa.types.is_decimal, (a, b)))
        if not rounded and (field.type in _TEXT or not {a, b} & _TEXT):
            return field
    raise InputError(printable(f'"{one.name}" changes its type from {a} to {b}'))
