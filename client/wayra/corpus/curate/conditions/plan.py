"""A parsed condition: its clauses, and the columns that must be made from the rows for each.

The condition is the SQL of `--where`. The SQL of `--field`, which computes a score, is parsed into
the same form, and is called an *expression*. DuckDB evaluates both on those columns.
"""

from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import TypeAlias

Path: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value. `turns[1].role` is ("turns", 1, "role")."""


class Use(Enum):
    """What a condition does with a value, which decides how the value is converted."""

    PRESENCE = auto()
    """`x is null`"""
    TRUTH = auto()
    """`not x`, or `x = true`"""
    NUMBER = auto()
    """`x > 5`, or `x / y`"""
    TEXT = auto()
    """`x like 'a%'`, or `x = 'es'`"""
    EQUALITY = auto()
    """`x = y`, where both are fields"""
    ORDER = auto()
    """`x < y`, where neither is a constant"""
    MAYBE_TEXT = auto()
    """Any other use that accepts text, such as `length(x)`"""
    NOT_TEXT = auto()
    """Any other use, such as `round(x)`"""
    RANDOM = auto()
    """A call of `random()`. Its path holds only the number of that call in the condition.

    In an expression the number is negative, so that a score is independent of `--where`.
    """


@dataclass(frozen=True, slots=True)
class Operand:
    """A value of each row, as one place in the condition needs it."""

    path: Path
    use: Use

    @property
    def keys(self) -> tuple[str, ...]:
        """This is the path up to its first list position, which is what names a field."""
        return tuple(map(str, takewhile(lambda step: isinstance(step, str), self.path)))

    @property
    def label(self) -> str:
        """This is the path as a condition would spell it."""
        steps = [f".{step}" if isinstance(step, str) else f"[{step}]" for step in self.path]
        return "".join(steps).removeprefix(".")


@dataclass(frozen=True, slots=True)
class Clause:
    """One of the expressions that the condition's top-level `and` joins."""

    text: str
    """The clause as DuckDB prints it, for the reason that a dropped row is given."""
    sql: str
    """The clause with a column's name in the place of each field and each `random()`."""
    columns: frozenset[str]
    """The names of those columns."""


@dataclass(frozen=True, slots=True)
class Plan:
    """All that is needed to evaluate a condition, or an expression whose value is a number."""

    is_condition: bool
    clauses: tuple[Clause, ...]
    """An expression is a single clause."""
    operands: dict[str, Operand]
    """What each column holds, by the column's name."""
    item_keys: frozenset[str]
    """The keys that are read from the items of lists, as "role" is by `lambda t: t.role = 'x'`."""
    may_meet_nan: bool
    """Whether the condition may compare a NaN that it computes, or one in a nested value.

    This is only used to stop a job that was begun when such a NaN was treated otherwise.
    """
