"""Making the columns that DuckDB evaluates a condition on, from one batch of rows.

A value that a row lacks becomes null, and so does NaN. Text is read as a number or a truth value
where the condition needs one. Each value is converted on its own, so the rows of one column may
have several types, and then `row_sql.py` evaluates those of each type apart.

A `Plan` is the parsed SQL. Each of its *operands* becomes one column, and has a path into the row
and a `Use`, which says what the SQL does with the value.
"""

import hashlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from wayra.corpus.curate import spelling
from wayra.corpus.curate.conditions import arrow_values, python_values
from wayra.corpus.curate.conditions.plan import Operand, Path, Plan, Use
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import TableRows
from wayra.corpus.read.sources import Source
from wayra.protocol.schema import Array

_NULL = -1
_PARSED_USES = (Use.TRUTH, Use.NUMBER, Use.NOT_TEXT)
_SORTS_AS_TEXT = re.compile(r"\d{4}-\d\d|[^\W\d]")
"""Matches the start of an ISO date or of a word. As texts, "10,5" and "9,5" would sort wrongly."""


class UnreadableError(ValueError):
    """A text is not the number or truth value that is needed. The message says what is."""


class ArrowColumn:
    """Values that all have one type."""

    def __init__(self, array: pa.Array) -> None:
        self._array = arrow_values.nan_to_null(array)

    def types(self, indices: Array) -> Array | None:
        """Return None, which tells the caller that these rows need not be split by type."""
        return None

    def take(self, indices: Array) -> tuple[pa.Array, str | None]:
        """Return the values of some rows, and None since they need no cast in SQL."""
        return arrow_values.take(self._array, indices), None


class PythonColumn:
    """Values that each have a type of their own.

    `_kinds` lists the types that occur, and `_codes` has each row's index into it, or `_NULL`.
    """

    def __init__(self, values: list[Any], item_keys: Collection[str]) -> None:
        self._values = values
        self._kinds: list[Any] = []
        present = [value for value in values if value is not None]
        types = set(map(type, present))
        # For speed, the usual columns are typed as a whole, which gives what each value would get.
        if types in ({str}, {float}, {bool}, {int}):
            kind = python_values.kind_of(present, item_keys)
            if types != {int} or kind == "BIGINT":
                self._kinds = [kind]
                self._codes = np.array([_NULL if value is None else 0 for value in values])
                return
        codes: dict[Any, int] = {"NULL": _NULL}
        kinds = [_kind_of(value, item_keys) for value in values]
        self._codes = np.array([codes.setdefault(kind, len(codes) - 1) for kind in kinds])
        self._kinds = list(codes)[1:]

    def types(self, indices: Array) -> Array | None:
        """Return a number for the type of each of some rows, or None if they have one type."""
        codes = self._codes[indices]
        codes[codes == _NULL] = codes.max()  # a null fits any type
        return None if codes.min() == codes.max() else codes

    def take(self, indices: Array) -> tuple[pa.Array, str | None]:
        """Return the values of rows of one type, and the SQL type to cast them to, if any."""
        code = self._codes[indices].max()
        kind = "NULL" if code == _NULL else self._kinds[code]
        if isinstance(kind, _Unreadable):
            raise UnreadableError(kind.expected)
        array = python_values.to_arrow([self._values[index] for index in indices.tolist()], kind)
        return array, kind if kind in python_values.WIDE_INTEGERS else None


Column: TypeAlias = ArrowColumn | PythonColumn


@dataclass(frozen=True, slots=True)
class _Unreadable:
    """Stands for a text that could not be parsed. It is an error only if a clause reaches it."""

    expected: str


def is_delimited(source: NamedInput) -> bool:
    """Say whether an input is a file of CSV or TSV, in which every value is text."""
    return isinstance(source, Source) and source.format.kind in ("csv", "tsv")


def make_columns(plan: Plan, rows: ReadableRows, source: NamedInput) -> dict[str, Column]:
    """Return each of the plan's columns by its name."""
    is_csv = is_delimited(source)
    operands = plan.operands.values()
    parsed_paths = {operand.path for operand in operands if operand.use in _PARSED_USES}
    columns: dict[str, Column] = {}
    for name, operand in plan.operands.items():
        if operand.use is Use.RANDOM:
            columns[name] = ArrowColumn(pa.array(_random_numbers(rows, source, operand)))
            continue
        values = read_path(rows, operand.path)
        if isinstance(values, pa.Array):
            if not arrow_values.is_text(values):
                columns[name] = _typed_column(values, operand.use)
                continue
            values = values.to_pylist()
        values = [
            None if value is ABSENT or (is_csv and value == "") else value for value in values
        ]
        if parse := _text_parser(operand.use, is_csv, operand.path in parsed_paths):
            parsed = {text: parse(text) for text in {v for v in values if isinstance(v, str)}}
            values = [parsed[value] if isinstance(value, str) else value for value in values]
        if operand.use is Use.PRESENCE:
            values = [None if python_values.is_null(value) else True for value in values]
        elif operand.use is Use.TEXT or (is_csv and operand.use is Use.EQUALITY):
            values = [_number_as_text(value) for value in values]
        columns[name] = PythonColumn(values, plan.item_keys)
    return columns


def read_path(rows: ReadableRows, path: Path) -> "pa.Array | list[Any]":
    """Return each row's value at a path, as an Arrow array or as a list that may hold ABSENT."""
    field = Field(str(path[0]), "--where")
    steps = list(path[1:])
    match = field.split_path(rows.data.column_names) if isinstance(rows, TableRows) else None
    if not isinstance(rows, TableRows) or match is None:
        values = rows.values(field)
    else:
        column_name, nested_path = match
        if nested_path:  # a quoted name with dots, such as "meta.url"
            steps[:0] = nested_path.split(".")
        array = arrow_values.unwrap(rows.data[column_name].combine_chunks())
        while steps and not arrow_values.is_text(array):
            items = arrow_values.follow(array, steps.pop(0))
            if items is None:
                return [ABSENT] * len(rows)
            array = arrow_values.unwrap(items)
        if not steps:
            return array
        values = array.to_pylist()
    return [python_values.follow(value, steps) for value in values] if steps else values


def has_path(rows: ReadableRows, path: Path) -> bool:
    """Say whether any row has a value at a path, even if that value is null."""
    values = read_path(rows, path)
    return isinstance(values, pa.Array) or any(value is not ABSENT for value in values)


def _typed_column(array: pa.Array, use: Use) -> ArrowColumn:
    if use is Use.TEXT and (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        array = arrow_values.nan_to_null(array).cast(pa.string())
    return ArrowColumn(array)


def _text_parser(use: Use, is_csv: bool, is_parsed_anywhere: bool) -> Callable[[str], Any] | None:
    """Choose what to make of a text. The result is None if it stays as it is."""
    if use is Use.TRUTH:
        return _parse_truth
    if use is Use.NUMBER:
        return _parse_number
    if use is Use.ORDER:
        return _parse_sortable
    if not is_csv or use is Use.TEXT:
        return None
    if use is Use.EQUALITY:
        return _comparable_text
    # A CSV column that is a number in one place is one wherever the use leaves it open.
    return _parse_number if is_parsed_anywhere else None


def _parse_truth(text: str) -> Any:
    truth = spelling.parse_truth(text)
    return _parse_number(text, expected="true or false") if truth is None else truth


def _parse_number(text: str, expected: str = "a number like 1234.5") -> Any:
    """Parse a number. True and false are accepted too, since SQL compares them with 1 and 0."""
    if not text.strip():
        return None
    value = spelling.parse_number(text)
    if value is None:
        value = spelling.parse_truth_word(text)
    return _Unreadable(expected) if value is None else value


def _parse_sortable(text: str) -> Any:
    """Parse a number, so that "10" is above "9". A date or a word stays a text."""
    number = _parse_number(text)
    return text if isinstance(number, _Unreadable) and _SORTS_AS_TEXT.match(text) else number


def _comparable_text(text: str) -> str:
    """Respell a CSV cell, so that cells which hold the same number or truth value are equal."""
    truth = spelling.parse_truth_word(text)
    if truth is not None:
        return str(int(truth))
    number = text.strip()
    return text if spelling.parse_number(number) is None else spelling.respell_number(number)


def _number_as_text(value: Any) -> Any:
    if type(value) not in (int, float):
        return value
    return None if python_values.is_null(value) else str(value)


def _kind_of(value: Any, item_keys: Collection[str]) -> Any:
    return value if isinstance(value, _Unreadable) else python_values.kind_of([value], item_keys)


def _random_numbers(rows: ReadableRows, source: NamedInput, operand: Operand) -> Array:
    """Return for each row a number from 0 up to 1, which depends only on where the row is.

    It is the output of SplitMix64 at the row's number, seeded by the input's name and the number
    of the call. Jobs that are resumed rely on these numbers, so they must not change.
    """
    (call_number,) = operand.path
    key = f"{call_number} {source.name}".encode(errors="surrogatepass")
    seed = np.uint64(int.from_bytes(hashlib.sha256(key).digest()[:8]))
    bits = seed + np.array(rows.row_numbers, np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    numbers: Array = (bits >> np.uint64(11)) / 2.0**53
    return numbers
