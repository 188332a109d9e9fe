"""A run of consecutive rows of one input.

JSON rows keep their original bytes and other rows their Arrow types, so what passes through
unconverted comes out as it went in.
"""

import json
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Self

import pyarrow as pa

from wayra.corpus.io import json_text
from wayra.corpus.io.fields import ABSENT, Field, follow
from wayra.protocol.errors import InputError
from wayra.text.terminal import printable

_WITHOUT_BRACE = itemgetter(slice(-1))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a line is no row, and what it said."""

    reason: str
    content: str


@dataclass(frozen=True, kw_only=True)
class Rows(ABC):
    places: Sequence[int]
    """Where each row begins in its input, from 1."""
    unit: str = "line"
    """What `places` count."""
    faults: Mapping[int, Fault] = field(default_factory=dict)
    """By place. Such a row is there, with no values, so that it keeps its turn."""

    def __len__(self) -> int:
        return len(self.places)

    @abstractmethod
    def names(self) -> Iterable[str]:
        """The top-level fields that any row has."""

    @abstractmethod
    def values(self, field: Field) -> list[Any]:
        """One value a row; ABSENT where the row has no such field."""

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


@dataclass(frozen=True, kw_only=True)
class JsonRows(Rows):
    lines: Sequence[bytes]
    objects: Sequence[dict[str, Any]]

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
        places, lines, objects = (_pick(c, which) for c in (self.places, self.lines, self.objects))
        return replace(self, places=places, lines=lines, objects=objects)

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        if added is None:
            return b"\n".join([*self.lines, b""])
        if all(self.objects):
            return json_text.lines(added, map(_WITHOUT_BRACE, self.lines))
        alone = json_text.lines(added).splitlines(keepends=True)
        rows = zip(self.lines, self.objects, alone, strict=True)
        return b"".join(line[:-1] + b"," + new[1:] if old else new for line, old, new in rows)

    def columns(self) -> dict[str, list[Any]]:
        objects, text = self.objects, b",".join(self.lines)
        # The fast parser rounds whole numbers beyond 64 bits, which some ids are.
        if b"0" * 19 in text.translate(_DIGITS_AS_ZERO):
            objects = json.loads(b"[" + text + b"]")
        return {name: [each.get(name) for each in objects] for name in self.names()}

    def table(self) -> pa.Table:
        arrays = {}
        for name, values in self.columns().items():
            try:
                arrays[name] = pa.array(values)
            except (pa.ArrowException, OverflowError, UnicodeError) as error:
                raise InputError(
                    printable(f'"{name}" has values that no one Parquet type holds ({error})')
                ) from None
        return pa.table(arrays)


@dataclass(frozen=True, kw_only=True)
class TableRows(Rows):
    data: pa.Table

    def names(self) -> Iterable[str]:
        return list(self.data.column_names)

    def values(self, field: Field) -> list[Any]:
        if (found := field.start(self.data.column_names)) is None:
            return [ABSENT] * len(self)
        name, rest = found
        values = json_text.python_values(self.data[name])
        return [follow(value, rest) for value in values] if rest else values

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
        return replace(self, places=_pick(self.places, which), data=data)

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        return json_text.lines(joined(self.data, added))

    def columns(self) -> dict[str, list[Any]]:
        return {name: json_text.python_values(self.data[name]) for name in self.names()}

    def table(self) -> pa.Table:
        return self.data


def joined(table: pa.Table, added: pa.Table | None) -> pa.Table:
    if added is None:
        return table
    schema = pa.schema([*table.schema, *added.schema], table.schema.metadata)
    return pa.Table.from_arrays([*table.columns, *added.columns], schema=schema)


def _take(column: pa.ChunkedArray, indices: pa.Array) -> Any:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:  # string and binary views, at any depth
        return pa.array(_pick(column.to_pylist(), indices.to_pylist()), column.type)


def _pick(values: Sequence[Any], which: slice | list[int]) -> Sequence[Any]:
    return values[which] if isinstance(which, slice) else [values[index] for index in which]
