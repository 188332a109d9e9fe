"""Finding one Arrow schema for tables whose columns differ, and casting the tables to it.

A Parquet file has a single schema, but rows from JSON may bring a new field or a wider type at any
point, and so may another file of the same job. The writers use this module to widen their schema
as they go. No value may change on the way: where one would, an InputError names the column.

JSON's empty object needs special care. Arrow types it as a struct without fields, which Parquet
can't store, so it is stored as an empty map.
"""

import numpy as np
import pyarrow as pa

from wayra.corpus.read.arrow_values import TEXT_TYPES
from wayra.corpus.read.json_to_arrow import check_field_count, count_leaf_fields
from wayra.protocol.errors import InputError
from wayra.terminal import printable

_EMPTY_STRUCT = pa.struct([])
_STORED_EMPTY_OBJECT = pa.map_(pa.string(), pa.string())


def unify(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    """Return a schema that holds the rows of both, with the first one's order and metadata."""
    fields = _unify_field_lists(list(first), list(second))
    field_count = 0
    for field in fields:
        field_count += count_leaf_fields(field.type)
        check_field_count(field_count, field.name)
    return pa.schema(fields, first.metadata)


def storable(schema: pa.Schema) -> pa.Schema:
    """Return the schema with a map for each struct without fields, so that Parquet can store it."""
    return pa.schema(map(_storable_field, schema), schema.metadata)


def cast_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return the same values under a wider schema, with nulls in the columns that are new."""
    present = set(table.column_names)
    columns = []
    for field in schema:
        if field.name not in present:
            columns.append(pa.nulls(len(table), field.type))
            continue
        try:
            chunks = [_cast(chunk, field.type) for chunk in table[field.name].chunks]
            columns.append(pa.chunked_array(chunks, field.type))
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise InputError(printable(f'"{field.name}" changes its type ({error})')) from None
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast an array to a wider type.

    Arrow's cast matches a struct's fields by name, and fills the new ones with nulls. A nested
    array is taken apart here only to reach the types that Arrow's cast gets wrong.
    """
    source = array.type
    if source == target:
        return array
    if pa.types.is_null(source):
        return pa.nulls(len(array), target)
    if _arrow_can_cast(source) and _arrow_can_cast(target):
        return array.cast(target)
    if source == _EMPTY_STRUCT and target == _STORED_EMPTY_OBJECT:
        return pa.array(array.to_pylist(), target)
    if source == _STORED_EMPTY_OBJECT and pa.types.is_struct(target):
        maps = array.to_pylist()
        if any(maps):
            raise ValueError("it is a map in one place, and a struct in another")
        return pa.array([None if pairs is None else {} for pairs in maps], target)
    if pa.types.is_struct(source) and pa.types.is_struct(target):
        return _cast_each_field(array, target)
    if pa.types.is_list(source) and pa.types.is_list(target):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        offsets = np.append(0, lengths.cumsum()).astype(np.int32)
        items = _cast(array.flatten(), target.value_type)
        return pa.ListArray.from_arrays(offsets, items, target, mask=array.is_null())
    return array.cast(target)


def _arrow_can_cast(data_type: pa.DataType) -> bool:
    """Return whether a type is free, at every depth, of empty objects and of the null type.

    Arrow can't cast between a struct and a map. And if a nested field has the null type, as one
    does that is null in every row, Arrow 25 gives it the wrong length, which corrupts the array.
    """
    if data_type in (_EMPTY_STRUCT, _STORED_EMPTY_OBJECT) or pa.types.is_null(data_type):
        return False
    children = (data_type.field(index) for index in range(data_type.num_fields))
    return all(_arrow_can_cast(child.type) for child in children)


def _cast_each_field(array: pa.StructArray, target: pa.StructType) -> pa.StructArray:
    child_by_name = {field.name: array.field(index) for index, field in enumerate(array.type)}
    nulls = pa.nulls(len(array))
    children = [_cast(child_by_name.get(field.name, nulls), field.type) for field in target]
    return pa.StructArray.from_arrays(children, fields=list(target), mask=array.is_null())


def _storable_field(field: pa.Field) -> pa.Field:
    if field.type == _EMPTY_STRUCT:
        return field.with_type(_STORED_EMPTY_OBJECT)
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_storable_field, field.type)))
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_storable_field(field.type.value_field)))
    return field


def _unify_field_lists(first: list[pa.Field], second: list[pa.Field]) -> list[pa.Field]:
    """Match the fields by name. One that only one of the lists has becomes nullable."""
    first_by_name = {field.name: field for field in first}
    second_by_name = {field.name: field for field in second}
    unified = []
    for name, field in (first_by_name | second_by_name).items():
        if name in first_by_name and name in second_by_name:
            unified.append(_unify_fields(first_by_name[name], second_by_name[name]))
        else:
            unified.append(field.with_nullable(True))
    return unified


def _unify_fields(first: pa.Field, second: pa.Field) -> pa.Field:
    """Return the first field, with a type that holds the values of both."""
    field = first.with_nullable(first.nullable or second.nullable)
    types = {first.type, second.type}
    if first.type == second.type:
        return field
    if pa.types.is_struct(first.type) and second.type == _STORED_EMPTY_OBJECT:
        return field
    if pa.types.is_struct(second.type) and first.type == _STORED_EMPTY_OBJECT:
        return field.with_type(second.type)
    if pa.types.is_struct(first.type) and pa.types.is_struct(second.type):
        return field.with_type(pa.struct(_unify_field_lists(list(first.type), list(second.type))))
    if pa.types.is_list(first.type) and pa.types.is_list(second.type):
        # The items borrow the list's name, so that an error names a field that the user knows.
        item = _unify_fields(
            first.type.value_field.with_name(field.name),
            second.type.value_field.with_name(field.name),
        )
        return field.with_type(pa.list_(item.with_name(first.type.value_field.name)))
    if types == {pa.int64(), pa.uint64()}:
        return field.with_type(pa.uint64())
    if types == {pa.timestamp("ns"), pa.timestamp("us")}:
        # Spark's INT96 timestamps are read in microseconds only from a file with distant dates.
        return field.with_type(pa.timestamp("us"))
    if any(map(pa.types.is_dictionary, types)):
        return _unify_fields(
            field.with_type(_decoded_type(first.type)), field.with_type(_decoded_type(second.type))
        )
    promoted = _promote_exactly(field, second)
    if promoted is None:
        raise InputError(
            printable(f'"{field.name}" changes its type from {first.type} to {second.type}')
        )
    return promoted


def _decoded_type(data_type: pa.DataType) -> pa.DataType:
    return data_type.value_type if pa.types.is_dictionary(data_type) else data_type


def _promote_exactly(first: pa.Field, second: pa.Field) -> pa.Field | None:
    """Return Arrow's own promotion of two fields, unless there is none or it changes values."""
    try:
        schemas = [pa.schema([first]), pa.schema([second])]
        promoted = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None
    types = (first.type, second.type)
    rounds_decimals = pa.types.is_floating(promoted.type) and any(map(pa.types.is_decimal, types))
    had_text = first.type in TEXT_TYPES or second.type in TEXT_TYPES
    turns_text_to_bytes = had_text and promoted.type not in TEXT_TYPES
    return None if rounds_decimals or turns_text_to_bytes else promoted
