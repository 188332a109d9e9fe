"""Finding, typing and converting the values of JSON rows, whose types may differ from row to row.

A value's "kind" stands for its Arrow type, and depends on that value alone. It is a key of
`_SCALAR_TYPES`, or ("list", the items' kind), or ("struct", ((key, kind), ...)).

This prepares the columns on which DuckDB evaluates the SQL of `--where` and `--field`. `ABSENT`
stands for a value that a row lacks.
"""

import json
import math
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa

from wayra.corpus.read.fields import ABSENT

Kind: TypeAlias = str | tuple[str, Any]

WIDE_INTEGERS = ("HUGEINT", "UHUGEINT")
"""Arrow has no 128-bit integers, so these kinds are sent as text, and DuckDB casts them."""

_SCALAR_TYPES = {
    "NULL": pa.null(),
    "BOOLEAN": pa.bool_(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "HUGEINT": pa.string(),
    "UHUGEINT": pa.string(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
}
_INTEGER_RANGES = {
    "BIGINT": range(-(2**63), 2**63),
    "UBIGINT": range(2**64),
    "HUGEINT": range(-(2**127), 2**127),
    "UHUGEINT": range(2**128),
}
_MAX_DEPTH = 32
"""What is nested more deeply than this becomes its JSON text."""
_SURROGATE = re.compile("[\ud800-\udfff]")


def follow(value: Any, steps: Sequence[str | int]) -> Any:
    """Return what lies at the end of some keys and list positions, or ABSENT.

    As in SQL, positions count from 1 or back from -1, and a key matches in any letter case.
    """
    for step in steps:
        if isinstance(step, str):
            value = _at_key(value, step)
        elif isinstance(value, list | str) and 0 < abs(step) <= len(value):
            value = value[step - 1 if step > 0 else step]
        elif isinstance(value, str):
            value = ""
        else:
            return ABSENT
    return value


def _at_key(value: Any, key: str) -> Any:
    if isinstance(value, str) and value.startswith("{"):  # CSV holds an object as its JSON text
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ABSENT
    if not isinstance(value, dict):
        return ABSENT
    if key in value:
        return value[key]
    return next((value[name] for name in value if name.casefold() == key.casefold()), ABSENT)


def is_null(value: Any) -> bool:
    """Say whether a value is null to SQL. NaN is, since DuckDB would put it above every number."""
    return value is None or value is ABSENT or (isinstance(value, float) and math.isnan(value))


def kind_of(values: Sequence[Any], item_keys: Collection[str], depth: int = 0) -> Kind:
    """Return the kind that holds all of some values, which is text if their types are mixed.

    Each object is given the keys in `item_keys` that it lacks, since SQL can't read a missing key.
    """
    values = [value for value in values if value is not None]
    types = set(map(type, values))
    if not types:
        return "NULL"
    if types == {bool}:
        return "BOOLEAN"
    if types == {int}:
        for kind, integers in _INTEGER_RANGES.items():
            if min(values) in integers and max(values) in integers:
                return kind
    if types <= {int, float}:
        return "DOUBLE"
    if types == {list} and depth < _MAX_DEPTH:
        return "list", kind_of(list(chain.from_iterable(values)), item_keys, depth + 1)
    if types == {dict} and depth < _MAX_DEPTH:
        values_by_key: dict[str, list[Any]] = {}
        for key, item in chain.from_iterable(map(dict.items, values)):
            values_by_key.setdefault(key, []).append(item)
        present = {key.casefold() for key in values_by_key}
        values_by_key |= {key: [] for key in sorted(item_keys) if key.casefold() not in present}
        fields = [
            (key, kind_of(items, item_keys, depth + 1)) for key, items in values_by_key.items()
        ]
        if fields:  # DuckDB has no empty struct
            return "struct", tuple(fields)
    return "VARCHAR"


def to_arrow(values: list[Any], kind: Kind) -> pa.Array:
    """Convert values of one kind, and nulls, to an Arrow array."""
    try:
        return pa.array(values, _arrow_type(kind), from_pandas=True)  # which makes NaN null
    except (pa.ArrowException, OverflowError, UnicodeError):
        values = [_conform(value, kind) for value in values]
        return pa.array(values, _arrow_type(kind), from_pandas=True)


@lru_cache(maxsize=1024)
def _arrow_type(kind: Kind) -> pa.DataType:
    if isinstance(kind, str):
        return _SCALAR_TYPES[kind]
    container, content = kind
    if container == "list":
        return pa.large_list(_arrow_type(content))
    return pa.struct([(_encodable(key), _arrow_type(field_kind)) for key, field_kind in content])


def _conform(value: Any, kind: Kind) -> Any:
    """Convert the parts of a value that Arrow does not accept as they are."""
    if is_null(value):
        return None
    if kind == "VARCHAR" or kind in WIDE_INTEGERS:
        return _encodable(
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )
    if kind == "DOUBLE":
        return float(str(value))  # by way of text, too large an integer is infinite and no error
    if isinstance(kind, str):
        return value
    container, content = kind
    if container == "list":
        return [_conform(item, content) for item in value]
    return {_encodable(key): _conform(value.get(key), field_kind) for key, field_kind in content}


def _encodable(text: str) -> str:
    """Put U+FFFD in the place of half a surrogate pair, which JSON can hold and UTF-8 can't."""
    return _SURROGATE.sub("\ufffd", text)
