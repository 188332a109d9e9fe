"""Replacing the text in one field of some rows, and leaving all else in them as it is.

A JSON row keeps the bytes around the text, and a table keeps its columns' types.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from wayra.corpus.read import json_text
from wayra.corpus.read.fields import Field, keys_to
from wayra.corpus.read.rows import JsonRows, Rows, TableRows
from wayra.protocol.errors import InputError

_parse_at = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
"""This parses the value that begins at a position, and also returns where it ends."""
_BETWEEN_VALUES = re.compile(r"[ \t\r\n,:]*")


def replace_texts(rows: Rows, field: Field, text_by_index: Mapping[int, str]) -> Rows:
    """Return the rows with new texts at some indices. Each of those rows must have the field."""
    if not text_by_index:
        return rows
    if rows.without_partition is not None:
        original = replace_texts(rows.without_partition, field, text_by_index)
        rows = replace(rows, without_partition=original)
    if isinstance(rows, JsonRows):
        return _replace_in_json(rows, field, text_by_index)
    assert isinstance(rows, TableRows)
    names = rows.data.column_names
    name, nested_path = field.split_path(names) or ("", "")
    column = _replace_in_array(rows.data[name].combine_chunks(), field, nested_path, text_by_index)
    data = rows.data.set_column(names.index(name), rows.data.schema.field(name), column)
    return replace(rows, data=data)


def _replace_in_json(rows: JsonRows, field: Field, text_by_index: Mapping[int, str]) -> JsonRows:
    lines = list(rows.lines)
    objects = list(rows.objects)
    for index, text in text_by_index.items():
        keys = keys_to(objects[index], field.path)
        line = lines[index].decode()
        start, end = 0, len(line)
        for key in keys:
            start, end = _find_member(line, start, key)
        lines[index] = line[:start].encode() + json_text.dumps(text) + line[end:].encode()
        objects[index] = _with_value(objects[index], keys, text)
    return replace(rows, lines=lines, objects=objects)


def _find_member(line: str, start: int, key: str | int) -> tuple[int, int]:
    """Return where a member's value begins and ends, in the object or list at `start`."""
    parts: list[tuple[Any, int, int]] = []  # a list's items, or an object's keys and values in turn
    end = start + 1
    while True:
        between = _BETWEEN_VALUES.match(line, end)
        assert between is not None
        if line[between.end()] in "]}":
            break
        value, end = _parse_at(line, between.end())
        parts.append((value, between.end(), end))
    if isinstance(key, int):
        return parts[key][1:]
    # Of two members with one name, the later one counts, as it did when the row was parsed.
    members = zip(parts[::2], parts[1::2], strict=True)
    return {name[0]: member[1:] for name, member in members}[key]


def _with_value(container: Any, keys: Sequence[str | int], value: Any) -> Any:
    """Return a copy of nested dicts and lists that has `value` at the end of `keys`."""
    if not keys:
        return value
    copied = container.copy()
    copied[keys[0]] = _with_value(container[keys[0]], keys[1:], value)
    return copied


def _replace_in_array(
    array: pa.Array, field: Field, path: str, text_by_index: Mapping[int, str]
) -> pa.Array:
    """Replace the texts at `path` within an array of structs, or in the array itself."""
    if not path:
        values = [text_by_index.get(index, old) for index, old in enumerate(array.to_pylist())]
        return pa.array(values, array.type)
    if not isinstance(array, pa.StructArray):
        raise InputError(
            f"\"{field.path}\" lies within a list or a map, where a table's text can't be "
            "replaced; give the text a column of its own"
        )
    names = [member.name for member in array.type]
    name, nested_path = replace(field, path=path).split_path(names) or ("", "")
    children = [array.field(index) for index in range(len(names))]
    position = names.index(name)
    children[position] = _replace_in_array(children[position], field, nested_path, text_by_index)
    return pa.StructArray.from_arrays(children, fields=list(array.type), mask=array.is_null())
