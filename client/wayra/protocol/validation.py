"""Checking the texts, lists and options that callers pass, with errors that say what is wrong."""

import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from numbers import Real
from typing import Any, cast

from wayra.protocol.errors import InputError
from wayra.protocol.schema import Schema


def text_fault(name: str, value: Any, limit: int | None = None) -> str | None:
    """Say why a value can't be sent as the text called `name`, or return None if it can."""
    if not isinstance(value, str):
        is_missing = value is None or isinstance(value, float)  # pandas marks a gap with NaN
        return (
            f"the {name} must be a str, not {repr(value) if is_missing else type(value).__name__}"
        )
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        return f"the {name} is not valid Unicode: a lone surrogate at character {error.start}"
    if limit is not None and size > limit:
        return f"the {name} has {size:,} bytes; the limit is {limit:,}"
    return None


def item_fault(item: Any, inputs: Sequence[str], limit: int) -> str:
    """Say what is wrong with a bad item, which should have had a text for each of `inputs`."""
    if isinstance(item, InputError):
        return item.reason
    expected = f"expected a ({', '.join(inputs)}) pair"
    if len(inputs) == 1:
        values = [item]
    elif is_sequence(item):
        values = list(item)
    else:
        return f"{expected}, got {type(item).__name__}"
    if len(values) != len(inputs):
        return f"{expected}, got {len(values)} values"
    faults = (text_fault(name, value, limit) for name, value in zip(inputs, values, strict=True))
    return next(fault for fault in faults if fault)


def ordered(name: str, items: Any) -> Iterable[Any]:
    """Return the argument called `name`, after refusing one whose items have no order."""
    if _is_table(items):
        raise InputError(f"{name} is a table; pass one column, or zip() two of them into pairs")
    if not is_sequence(items):
        raise InputError(
            f"{name} must be a list or other ordered iterable, not {type(items).__name__}"
        )
    return cast(Iterable[Any], items)


def is_sequence(value: Any) -> bool:
    """Return whether iterating gives the values in order, and not characters, keys or columns."""
    if type(value) in (list, tuple):
        return True
    if not hasattr(value, "__iter__") or getattr(value, "ndim", None) == 0:
        return False
    return not (isinstance(value, str | bytes | Mapping | Set) or _is_table(value))


def _is_table(value: Any) -> bool:
    """Recognise the tables of pandas, Polars, Arrow and datasets without importing them."""
    return hasattr(value, "columns") or hasattr(value, "column_names")


def checked_options(schema: Schema, given: Mapping[str, Any]) -> dict[str, float]:
    """Return the options that are set, each as the type that the schema declares for it."""
    declared = {option.name: option.dtype for option in schema.options}
    options: dict[str, float] = {}
    for name, value in given.items():
        if name not in declared:
            raise InputError(
                f"{schema.name} has no option {name!r} (it has: {', '.join(declared)})"
            )
        if declared[name] == "bool":
            if value:
                options[name] = True
        elif value is not None:
            check = positive_integer if declared[name] == "int64" else _fraction
            options[name] = check(name, value)
    return options


def positive_integer(name: str, value: Any) -> int:
    """Return a Python or numpy integer as an int, if it is above zero and fits 64 bits."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value < 2**63:
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return operator.index(value)


def _fraction(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)
