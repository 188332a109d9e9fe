"""Finding and cleaning the values of rows that are held in Arrow, where they keep their types.

These helpers prepare the columns on which DuckDB evaluates the SQL of `--where` and `--field`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayra.protocol.schema import Array

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def is_text(array: pa.Array) -> bool:
    return array.type in _TEXT_TYPES


def unwrap(array: pa.Array) -> pa.Array:
    """Return the plain values of a dictionary array, or the texts of a JSON array."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    if isinstance(array, pa.ExtensionArray) and is_text(array.storage):
        return array.storage
    return array


def follow(array: pa.Array, step: str | int) -> pa.Array | None:
    """Return each value's item at a key or a list position, or None if the type has no such item.

    As in SQL, positions count from 1 or back from -1, and a key matches in any letter case.
    """
    if pa.types.is_map(array.type):
        try:
            return pc.map_lookup(array, pa.scalar(step, array.type.key_type), "first")
        except (pa.ArrowException, OverflowError):  # the keys are of another type
            return None
    if pa.types.is_struct(array.type) and isinstance(step, str):
        names = [field.name for field in array.type]
        matches = [name for name in names if name.casefold() == step.casefold()]
        if not matches:
            return None
        return array.flatten()[names.index(step if step in matches else matches[0])]
    if _is_list(array) and isinstance(step, int):
        lengths = _lengths(array)
        ends = lengths.cumsum()
        positions = ends - lengths + step - 1 if step > 0 else ends + step
        return take(array.flatten(), pa.array(positions, mask=(lengths < abs(step)) | (step == 0)))
    return None


def take(array: pa.Array, indices: "Array | pa.Array") -> pa.Array:
    """Copy the values at some indices, of which a null gives a null."""
    try:
        return array.take(indices)
    except pa.ArrowNotImplementedError:  # Arrow can't take string or binary views, at any depth.
        values = array.to_pylist()
        picked = [None if index is None else values[index] for index in indices.tolist()]
        return pa.array(picked, array.type)


def nan_to_null(array: pa.Array) -> pa.Array:
    """Replace NaN with null at any depth, because DuckDB puts NaN above every number."""
    data_type = array.type
    if not _has_floats(data_type):
        return array
    if pa.types.is_floating(data_type):
        if data_type == pa.float16():
            array = array.cast(pa.float32())
        return pc.if_else(pc.is_nan(array), None, array)
    if pa.types.is_dictionary(data_type):
        return nan_to_null(array.dictionary_decode())

    mask = array.is_null()
    if pa.types.is_struct(data_type):
        names = [field.name for field in data_type]
        return pa.StructArray.from_arrays(list(map(nan_to_null, array.flatten())), names, mask=mask)
    if pa.types.is_map(data_type):
        array = pa.concat_arrays([array])  # Arrow can't add a mask to the offsets of a slice
        items = nan_to_null(array.items)
        return pa.MapArray.from_arrays(array.offsets, array.keys, items, mask=mask)
    if pa.types.is_fixed_size_list(data_type):
        size = data_type.list_size
        items = nan_to_null(array.values.slice(array.offset * size, len(array) * size))
        return pa.FixedSizeListArray.from_arrays(items, size, mask=mask)
    if _is_list(array):
        offsets = np.concatenate([[0], _lengths(array).cumsum()])
        return pa.LargeListArray.from_arrays(offsets, nan_to_null(array.flatten()), mask=mask)
    return array


def _has_floats(data_type: pa.DataType) -> bool:
    if pa.types.is_dictionary(data_type):
        return _has_floats(data_type.value_type)
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return pa.types.is_floating(data_type) or any(map(_has_floats, children))


def _is_list(array: pa.Array) -> bool:
    list_arrays = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)
    return isinstance(array, (*list_arrays, pa.ListViewArray, pa.LargeListViewArray))


def _lengths(lists: pa.Array) -> Array:
    return np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
