"""Presenting a Python program's dicts as batches of rows that a rule can read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from wayra.corpus.read.batching import group_by_size
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Fault
from wayra.protocol.errors import InputError


@dataclass(frozen=True, slots=True)
class PythonInput:
    """The `NamedInput` of rows that belong to no file."""

    label: str = "the input"
    name: str = ""


@dataclass(frozen=True, slots=True)
class DictRows:
    """`ReadableRows` that are dicts. They are numbered from 1, as a file's lines are."""

    row_numbers: range
    dicts: Sequence[dict[str, Any]]
    unit: str = "row"

    @property
    def faults(self) -> Mapping[int, Fault]:
        """There are none, since nothing has to be parsed."""
        return {}

    def __len__(self) -> int:
        return len(self.dicts)

    def names(self) -> Iterable[str]:
        """Return the keys that any row has."""
        return dict.fromkeys(name for row in self.dicts for name in row)

    def values(self, field: Field) -> list[Any]:
        """Return the field's value for each row, with ABSENT where a row has no such field."""
        return [field.value_in(row) for row in self.dicts]

    def has(self, field: Field) -> bool:
        """Return whether any row has the field."""
        return any(field.value_in(row) is not ABSENT for row in self.dicts)

    def pick(self, indices: slice) -> Self:
        """Return the rows at these indices, which count from 0 within the batch."""
        return replace(self, row_numbers=self.row_numbers[indices], dicts=self.dicts[indices])


def batch_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[DictRows]:
    """Gather rows into batches of a bounded size."""
    rows_before = 0
    for dicts in group_by_size(map(_with_size, rows)):
        yield DictRows(range(rows_before + 1, rows_before + len(dicts) + 1), dicts)
        rows_before += len(dicts)


def _with_size(row: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """Return a row with Python's values in the place of numpy's, and the size of its texts."""
    if not isinstance(row, Mapping):
        raise InputError(f"expected a list of dicts, but a row is a {type(row).__name__}")
    plain = {
        name: value.tolist() if isinstance(value, np.generic | np.ndarray) else value
        for name, value in row.items()
    }
    return plain, sum(len(value) for value in plain.values() if isinstance(value, str))
