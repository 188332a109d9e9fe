"""A batch of rows from one input, as every reader yields it and every writer takes it.

`Rows` is the interface. `JsonRows` keeps each row's original bytes, and `TableRows`, for all other
formats, keeps an Arrow table with its types. So whatever passes through a job unconverted comes
out as it went in. Batches are immutable.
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

from wayra.corpus.read import json_text, json_to_arrow
from wayra.corpus.read.arrow_values import TEXT_TYPES, to_python
from wayra.corpus.read.fields import ABSENT, Field, value_at
from wayra.corpus.read.partitions import Partition
from wayra.protocol.buffers import Buffer
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.protocol.errors import InputError

_MAX_PARQUET_DEPTH = 48
"""Arrow can't read values back from Parquet if they nest more deeply than this."""
_MAX_CSV_DEPTH = 250
"""A value that nests more deeply than this is not written as the text of a CSV cell."""
_SURROGATE = re.compile("[\ud800-\udfff]")
_TEXT_AND_BINARY_TYPES = (*TEXT_TYPES, pa.binary(), pa.large_binary())
_drop_closing_brace = itemgetter(slice(-1))  # This is faster than a lambda.


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a row could not be parsed, and the text that the file had for it."""

    reason: str
    content: str


@dataclass(frozen=True, kw_only=True)
class Rows(ABC):
    """A batch of rows in the order of their input. It is falsy if it has no rows."""

    row_numbers: Sequence[int]
    """The line on which each row begins, or the row's position in its input, from 1."""
    unit: str = "line"
    """What `row_numbers` count, as messages say it: "line" or "row"."""
    faults: Mapping[int, Fault] = field(default_factory=dict)
    """The unparsable rows, by row number. Each stays in the batch, without values, to keep the
    order. After `pick`, this may also name rows that were not picked."""
    without_partition: "Rows | None" = None
    """The rows as their file has them, if fields were added from folder names such as `lang=es`."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    @abstractmethod
    def memory_bytes(self) -> int:
        """An estimate of the rows' size, by which a job bounds its queues."""

    @abstractmethod
    def with_partition(self, partition: Partition) -> Self:
        """Add the (name, value) pairs of a Hive partition to each row that lacks those fields."""

    @abstractmethod
    def names(self) -> Iterable[str]:
        """Return the names of the top-level fields that any row has."""

    @abstractmethod
    def values(self, field: Field) -> list[Any]:
        """Return the field's value for each row, with ABSENT where a row has no such field."""

    def first_filled(self, field: Field) -> tuple[list[Any], list[str]]:
        """Return each row's value at the first of a field's paths that is not null or empty there.

        A log may have a column for each path, and fill only one. The paths that gave some row its
        value are returned too.
        """
        values: list[Any] = [ABSENT] * len(self)
        origins: list[str | None] = [None] * len(self)
        for path in field.paths:
            for index, value in enumerate(self.values(Field(path, field.option))):
                if origins[index] is None and value is not ABSENT:
                    values[index] = value
                    origins[index] = None if value in (None, "") else path
        return values, [path for path in field.paths if path in origins]

    def buffer(self, field: Field) -> Buffer | None:
        """Return the field's texts as one array of UTF-8 bytes with offsets, if that is cheap.

        This saves making a Python string for each row. If the result is None, use `values`.
        """
        return None

    @abstractmethod
    def has(self, field: Field) -> bool:
        """Return whether any row has the field."""

    @abstractmethod
    def pick(self, indices: slice | list[int]) -> Self:
        """Return the rows at these indices, which count from 0 within the batch."""

    @abstractmethod
    def json_lines(self, added: pa.Table | None = None) -> bytes:
        """Serialize the rows as JSON Lines, each followed by the fields of its row in `added`."""

    @abstractmethod
    def columns(self) -> dict[str, list[Any]]:
        """Return the Python values of each top-level field, for writing CSV."""

    @abstractmethod
    def table(self) -> pa.Table:
        """Return the rows as an Arrow table, for writing Parquet."""

    def check_no_name_clash(self, names: Iterable[str], where: str, example: str) -> None:
        """Raise InputError if the rows already have any of the fields that a job would add.

        The message calls the input `where`, and suggests `example` as a value for --prefix.
        """
        present = set(self.names())
        taken = [f'"{name}"' for name in names if name in present]
        if taken:
            raise InputError(
                f"{where} already has {', '.join(taken)}; keep both by giving the new fields a "
                f"prefix, such as --prefix {example}"
            )

    def _pick_with(self, indices: slice | list[int], **picked_content: Any) -> Self:
        """Finish `pick` for a subclass, which passes its own attributes already picked."""
        original = self.without_partition
        return replace(
            self,
            row_numbers=_pick(self.row_numbers, indices),
            without_partition=None if original is None else original.pick(indices),
            **picked_content,
        )


@dataclass(frozen=True, kw_only=True)
class JsonRows(Rows):
    """Rows from JSON. Fields are added by editing the text, so the rest keeps its bytes."""

    lines: Sequence[bytes]
    """Each row's text, without surrounding whitespace."""
    objects: Sequence[dict[str, Any]]
    """Each row's parsed object, which is empty for a row with a fault."""
    parsed_leniently: bool = False
    """Whether Python's parser was used, and not msgspec. Strings may then hold half a surrogate
    pair, which only JSON can write."""

    @cached_property
    def memory_bytes(self) -> int:
        return sum(map(len, self.lines))

    def with_partition(self, partition: Partition) -> Self:
        lines = list(self.lines)
        objects = list(self.objects)
        for index, (row_number, row) in enumerate(zip(self.row_numbers, objects, strict=True)):
            new_fields = {name: value for name, value in partition if name not in row}
            if new_fields and row_number not in self.faults:
                comma = b"," if row else b""
                lines[index] = lines[index][:-1] + comma + json_text.dumps(new_fields)[1:]
                objects[index] = row | new_fields
        return replace(self, lines=lines, objects=objects, without_partition=self)

    def names(self) -> Iterable[str]:
        return _all_keys(self.objects)

    def values(self, field: Field) -> list[Any]:
        try:  # Usually the path is a top-level key of every row, and this is much faster.
            return list(map(itemgetter(field.path), self.objects))
        except KeyError:
            return list(map(field.value_in, self.objects))

    def has(self, field: Field) -> bool:
        return any(field.value_in(row) is not ABSENT for row in self.objects)

    def pick(self, indices: slice | list[int]) -> Self:
        return self._pick_with(
            indices, lines=_pick(self.lines, indices), objects=_pick(self.objects, indices)
        )

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        if added is None:
            return b"\n".join([*self.lines, b""])
        if all(self.objects):
            return json_text.table_to_lines(added, map(_drop_closing_brace, self.lines))
        # Some rows are {}, after which no comma may stand.
        added_lines = json_text.table_to_lines(added).splitlines(keepends=True)
        return b"".join(
            line[:-1] + b"," + added_line[1:] if row else added_line
            for line, row, added_line in zip(self.lines, self.objects, added_lines, strict=True)
        )

    def columns(self) -> dict[str, list[Any]]:
        return self._columns(_MAX_CSV_DEPTH)

    def table(self) -> pa.Table:
        return json_to_arrow.build_table(self._columns(_MAX_PARQUET_DEPTH))

    def _columns(self, max_depth: int) -> dict[str, list[Any]]:
        """Return each field's values, with None for a row that lacks the field."""
        for row_number, line, row in zip(self.row_numbers, self.lines, self.objects, strict=True):
            # Counting brackets is a cheap way to rule out most rows.
            if line.count(b"{") + line.count(b"[") > max_depth and _is_deeper(row, max_depth):
                raise InputError(
                    f"{self.unit} {row_number} is nested more than {max_depth} levels deep"
                )
        objects = self._convertible_objects()
        names = list(_all_keys(objects))
        if names:
            json_to_arrow.check_field_count(len(names), names[-1])
        return {name: [row.get(name) for row in objects] for name in names}

    def _convertible_objects(self) -> Sequence[dict[str, Any]]:
        """Return the objects with U+FFFD in place of half a surrogate pair."""
        if not self.parsed_leniently:
            return self.objects
        text = json.dumps(self.objects, ensure_ascii=False)
        objects: list[dict[str, Any]] = json.loads(_SURROGATE.sub("\ufffd", text))
        return objects


NO_ROWS = JsonRows(row_numbers=(), lines=(), objects=())


@dataclass(frozen=True, kw_only=True)
class TableRows(Rows):
    """Rows that are held as an Arrow table."""

    data: pa.Table
    job_fields: Sequence[Field] = ()
    """The fields that the job reads. Bytes in those are text, so they are not written as base64."""

    @cached_property
    def memory_bytes(self) -> int:
        return sum(sum(map(_array_bytes, column.chunks)) for column in self.data.columns)

    def with_partition(self, partition: Partition) -> Self:
        data = self.data
        for name, value in partition:
            if name not in data.column_names:
                data = data.append_column(name, pa.repeat(value, len(data)))
        return replace(self, data=data, without_partition=self)

    def names(self) -> Iterable[str]:
        return list(self.data.column_names)

    def values(self, field: Field) -> list[Any]:
        match = field.split_path(self.data.column_names)
        if match is None:
            return [ABSENT] * len(self)
        column_name, nested_path = match
        values = to_python(self.data[column_name])
        if nested_path:
            values = [value_at(value, nested_path) for value in values]
        if bytes in set(map(type, values)):  # Some writers do not mark their strings as text.
            values = list(map(_decode_if_utf8, values))
        return values

    def buffer(self, field: Field) -> Buffer | None:
        match = field.split_path(self.data.column_names)
        if match is None or not self:
            return None
        column_name, nested_path = match
        column = self.data[column_name]
        if nested_path or column.type not in TEXT_TYPES:
            return None
        if column.num_chunks != 1 or column.null_count:
            return None
        texts = column.chunk(0).cast(pa.large_string())
        _, offset_bytes, text_bytes = (
            np.frombuffer(buffer or b"", np.uint8) for buffer in texts.buffers()
        )
        # The array may be a slice, whose buffers also hold the rows around it.
        offsets = offset_bytes.view(np.int64)[texts.offset : texts.offset + len(texts) + 1]
        text_bytes = text_bytes[offsets[0] : offsets[-1]]
        if len(text_bytes) > MAX_TEXT_BYTES:
            return None  # One of the texts may be too long, so each has to be checked.
        return Buffer(text_bytes, offsets - offsets[0])

    def has(self, field: Field) -> bool:
        match = field.split_path(self.data.column_names)
        if match is None:
            return False
        _, nested_path = match
        if not nested_path or not self:
            return True
        return any(value is not ABSENT for value in self.values(field))

    def pick(self, indices: slice | list[int]) -> Self:
        if isinstance(indices, slice):
            data = self.data[indices]
        else:
            index_array = pa.array(indices, pa.int64())
            columns = [_take(column, index_array) for column in self.data.columns]
            data = pa.Table.from_arrays(columns, schema=self.data.schema)
        return self._pick_with(indices, data=data)

    def json_lines(self, added: pa.Table | None = None) -> bytes:
        return json_text.table_to_lines(append_columns(self._with_job_fields_as_text(), added))

    def columns(self) -> dict[str, list[Any]]:
        data = self._with_job_fields_as_text()
        return {name: to_python(data[name]) for name in self.names()}

    def table(self) -> pa.Table:
        return self.data

    def _with_job_fields_as_text(self) -> pa.Table:
        """Return the table with the job's binary columns cast to text, where they are UTF-8."""
        data = self.data
        names = data.column_names
        for job_field in self.job_fields:
            match = job_field.split_path(names)
            if match is None:
                continue
            name, _ = match
            if data[name].type in (pa.binary(), pa.large_binary(), pa.binary_view()):
                with suppress(pa.ArrowInvalid):
                    data = data.set_column(names.index(name), name, data[name].cast(pa.string()))
        return data


def append_columns(table: pa.Table, added: pa.Table | None) -> pa.Table:
    """Return `table`, with its metadata, and with the columns of `added` after its own."""
    if added is None:
        return table
    schema = pa.schema([*table.schema, *added.schema], table.schema.metadata)
    return pa.Table.from_arrays([*table.columns, *added.columns], schema=schema)


def _all_keys(objects: Iterable[dict[str, Any]]) -> Iterable[str]:
    """Return the keys that any of the objects has, in the order in which they first appear."""
    merged: dict[str, Any] = {}
    deque(map(merged.update, objects), maxlen=0)  # This runs the loop in C, for speed.
    return merged


def _is_deeper(value: Any, max_depth: int) -> bool:
    """Return whether dicts and lists nest more than `max_depth` levels deep, without recursing."""
    containers = [value]
    for _ in range(max_depth):
        inner_containers = []
        for container in containers:
            children = container.values() if isinstance(container, dict) else container
            inner_containers += [child for child in children if isinstance(child, dict | list)]
        if not inner_containers:
            return False
        containers = inner_containers
    return True


def _array_bytes(array: pa.Array) -> int:
    """Return an array's size, counting a dictionary's value each time it is used, as JSON would."""
    if isinstance(array, pa.DictionaryArray) and array.type.value_type in _TEXT_AND_BINARY_TYPES:
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_array_bytes, array.flatten()))
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        offset_bytes = 4 * len(array)
        return offset_bytes + _array_bytes(array.flatten())
    shared_bytes = array[:0].nbytes  # Every slice of the array shares these buffers.
    return int(array.nbytes - shared_bytes)


def _decode_if_utf8(value: Any) -> Any:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        return value


def _take(column: pa.ChunkedArray, indices: pa.Array) -> Any:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:  # Arrow can't take string or binary views, at any depth.
        return pa.array(_pick(column.to_pylist(), indices.to_pylist()), column.type)


def _pick(values: Sequence[Any], indices: slice | list[int]) -> Sequence[Any]:
    if isinstance(indices, slice):
        return values[indices]
    return [values[index] for index in indices]
