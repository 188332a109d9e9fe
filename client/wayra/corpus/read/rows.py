"""A run of consecutive rows of one input.

JSON rows keep their original bytes and other rows their Arrow types, so what passes through
unconverted comes out as it went in.
"""

import json
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayra.corpus.read import json_text, schemas
from wayra.corpus.read.fields import ABSENT, Field, follow
from wayra.corpus.read.partitions import Partition
from wayra.protocol.constants import TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.transport.buffers import Buffer

_WITHOUT_BRACE = itemgetter(slice(-1))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_SURROGATE = re.compile("[\ud800-\udfff]")
_STRING_TYPES = (*json_text.TEXT_TYPES, pa.binary(), pa.large_binary())
_COLUMN_DEPTH, _CELL_DEPTH = 48, 250
"""How deep values may nest for Arrow to read them back from Parquet, and for orjson to write."""


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a line is no row, and what it said."""

    reason: str
    content: str


@dataclass(frozen=True, kw_only=True)
class Rows(ABC):
    row_numbers: Sequence[int]
    """Where each row begins in its input, from 1."""
    unit: str = "line"
    """What `row_numbers` count."""
    faults: Mapping[int, Fault] = field(default_factory=dict)
    """By place. Such a row is there, with no values, so that it keeps its turn."""
    bare: "Rows | None" = None
    """The same rows without the fields that their folders gave them, if there are any."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    @abstractmethod
    def memory_bytes(self) -> int:
        """About how many bytes the rows take."""

    @abstractmethod
    def with_partition(self, partition: Partition) -> Self:
        """Give every row these fields, but for those that it has."""

    @abstractmethod
    def names(self) -> Iterable[str]:
        """The top-level fields that any row has."""

    @abstractmethod
    def values(self, field: Field) -> list[Any]:
        """One value a row; ABSENT where the row has no such field."""

    def buffer(self, field: Field) -> Buffer | None:
        """The values with no object for each, if they are all texts and are held that way."""
        return None

    @abstractmethod
    def has(self, field: Field) -> bool: ...

    @abstractmethod
    def pick(self, which: slice | list[int]) -> Self: ...

    @abstractmethod
    def json_lines(self, added: pa.Table | None = None) -> bytes: ...

    @abstractmethod
    def columns(self) -> dict[str, list[Any]]: ...

    @abstractmethod
    def table(self) -> pa.Table: ...

    def require_free(self, names: Iterable[str], where: str, example: str) -> None:
        present = set(self.names())
        if taken := [f'"{name}"' for name in names if name in present]:
            raise InputError(
                f"{where} already has {', '.join(taken)}; keep both by giving the new fields a "
                f"prefix, such as --prefix {example}"
            )

    def _picked(self, which: slice | list[int], **changes: Any) -> Self:
        bare = None if self.bare is None else self.bare.pick(which)
        return replace(self, row_numbers=_pick(self.row_numbers, which), bare=bare, **changes)


@dataclass(frozen=True, kw_only=True)
class JsonRows(Rows):
    lines: Sequence[bytes]
    objects: Sequence[dict[str, Any]]
    lenient: bool = False
    """Whether the strings may hold half a surrogate pair, which only JSON can write."""

    @cached_property
    def memory_bytes(self) -> int:
        return sum(map(len, self.lines))

    def with_partition(self, partition: Partition) -> Self:
        lines, objects = list(self.lines), list(self.objects)
        for index, (place, old) in enumerate(zip(self.row_numbers, objects, strict=True)):
            new = {name: value for name, value in partition if name not in old}
            if new and place not in self.faults:
                lines[index] = lines[index][:-1] + b"," * bool(old) + json_text.dumps(new)[1:]
                objects[index] = old | new
        return replace(self, lines=lines, objects=objects, bare=self)

    def names(self) -> Iterable[str]:
        names: dict[str, Any] = {}
        deque(map(names.update, self.objects), maxlen=0)
        return names

    def values(self, field: Field) -> list[Any]:
        try:
            return list(map(itemgetter(field.path), self.objects))
        except KeyError:
            return [follow(each, field.path) for each in self.objects]

    def has(self, field: Field) -> bool:
        return any(follow(each, field.path) is not ABSENT for each in self.objects)

    def pick(self, which: slice | list[int]) -> Self:
        lines, objects = _pick(self.lines, which), _pick(self.objects, which)
        return self._picked(which, lines=lines, objects=objects)

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        if added is None:
            return b"\n".join([*self.lines, b""])
        if all(self.objects):
            return json_text.lines(added, map(_WITHOUT_BRACE, self.lines))
        alone = json_text.lines(added).splitlines(keepends=True)
        rows = zip(self.lines, self.objects, alone, strict=True)
        return b"".join(line[:-1] + b"," + new[1:] if old else new for line, old, new in rows)

    def columns(self) -> dict[str, list[Any]]:
        return self._columns(_CELL_DEPTH)

    def table(self) -> pa.Table:
        return schemas.from_json(self._columns(_COLUMN_DEPTH))

    def _columns(self, depth: int) -> dict[str, list[Any]]:
        for place, line, each in zip(self.row_numbers, self.lines, self.objects, strict=True):
            if line.count(b"{") + line.count(b"[") > depth and _is_deeper(each, depth):
                raise InputError(f"{self.unit} {place} is nested more than {depth} levels deep")
        objects, text = self.objects, b",".join(self.lines)
        # The fast parser rounds whole numbers beyond 64 bits, which some ids are.
        if not self.lenient and b"0" * 19 in text.translate(_DIGITS_AS_ZERO):
            objects = json.loads(b"[" + text + b"]")
        if self.lenient:
            objects = json.loads(_SURROGATE.sub("\ufffd", json.dumps(objects, ensure_ascii=False)))
        if names := list(replace(self, objects=objects).names()):
            schemas.require_few(len(names), names[-1])
        return {name: [each.get(name) for each in objects] for name in names}


@dataclass(frozen=True, kw_only=True)
class TableRows(Rows):
    data: pa.Table
    asked: Sequence[Field] = ()
    """The job's fields. Bytes in those are read as text, and so are not written as base64."""

    @cached_property
    def memory_bytes(self) -> int:
        return sum(_memory_bytes(chunk) for column in self.data.columns for chunk in column.chunks)

    def with_partition(self, partition: Partition) -> Self:
        data = self.data
        for name, value in partition:
            if name not in data.column_names:
                data = data.append_column(name, pa.repeat(value, len(data)))
        return replace(self, data=data, bare=self)

    def names(self) -> Iterable[str]:
        return list(self.data.column_names)

    def values(self, field: Field) -> list[Any]:
        if (found := field.start(self.data.column_names)) is None:
            return [ABSENT] * len(self)
        name, rest = found
        values = json_text.python_values(self.data[name])
        values = [follow(value, rest) for value in values] if rest else values
        # Some writers do not mark their strings as such.
        return list(map(_as_text, values)) if bytes in set(map(type, values)) else values

    def buffer(self, field: Field) -> Buffer | None:
        name, rest = field.start(self.data.column_names) or (None, "")
        if name is None or rest or (column := self.data[name]).num_chunks != 1:
            return None
        if column.null_count or column.type not in json_text.TEXT_TYPES or not self:
            return None
        texts = column.chunk(0).cast(pa.large_string())
        _, raw, data = (np.frombuffer(each or b"", np.uint8) for each in texts.buffers())
        offsets = raw.view(np.int64)[texts.offset :][: len(texts) + 1]
        whole = Buffer(data[offsets[0] : offsets[-1]], offsets - offsets[0])
        return whole if len(whole.data) <= TEXT_BYTES else None

    def has(self, field: Field) -> bool:
        if (found := field.start(self.data.column_names)) is None:
            return False
        return not (found[1] and self) or any(value is not ABSENT for value in self.values(field))

    def pick(self, which: slice | list[int]) -> Self:
        if isinstance(which, slice):
            data = self.data[which]
        else:
            indices = pa.array(which, pa.int64())
            columns = [_take(column, indices) for column in self.data.columns]
            data = pa.Table.from_arrays(columns, schema=self.data.schema)
        return self._picked(which, data=data)

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        return json_text.lines(joined(self._readable(), added))

    def columns(self) -> dict[str, list[Any]]:
        data = self._readable()
        return {name: json_text.python_values(data[name]) for name in self.names()}

    def table(self) -> pa.Table:
        return self.data

    def _readable(self) -> pa.Table:
        data, names = self.data, self.data.column_names
        for name, _ in filter(None, (each.start(names) for each in self.asked)):
            if data[name].type in (pa.binary(), pa.large_binary(), pa.binary_view()):
                with suppress(pa.ArrowInvalid):
                    data = data.set_column(names.index(name), name, data[name].cast(pa.string()))
        return data


def joined(table: pa.Table, added: pa.Table | None) -> pa.Table:
    if added is None:
        return table
    schema = pa.schema([*table.schema, *added.schema], table.schema.metadata)
    return pa.Table.from_arrays([*table.columns, *added.columns], schema=schema)


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in inside for item in each if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def _memory_bytes(array: pa.Array) -> int:
    """A dictionary's value counts each time that it is used, as it would in JSON."""
    if isinstance(array, pa.DictionaryArray) and array.type.value_type in _STRING_TYPES:
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_memory_bytes, array.flatten()))
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        return 4 * len(array) + _memory_bytes(array.flatten())
    return int(array.nbytes - array[:0].nbytes)  # less the buffers that every slice shares


def _as_text(value: Any) -> Any:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        return value


def _take(column: pa.ChunkedArray, indices: pa.Array) -> Any:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:  # string and binary views, at any depth
        return pa.array(_pick(column.to_pylist(), indices.to_pylist()), column.type)


def _pick(values: Sequence[Any], which: slice | list[int]) -> Sequence[Any]:
    return values[which] if isinstance(which, slice) else [values[index] for index in which]
