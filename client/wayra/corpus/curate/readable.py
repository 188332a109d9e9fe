"""The little that a rule needs of some rows, and of the input that they came from.

A file's `Rows` and its `Source` have all of this. So do dicts that a Python program passes to the
public `Cutoffs`, which belong to no file and are never written.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Fault


class NamedInput(Protocol):
    """Where some rows came from."""

    @property
    def label(self) -> str:
        """What messages call the input."""

    @property
    def name(self) -> str:
        """What `random()` is seeded with, together with each row's number."""


class ReadableRows(Protocol):
    """A batch of rows whose values can be looked up. `Rows` describes each member."""

    @property
    def row_numbers(self) -> Sequence[int]: ...
    @property
    def unit(self) -> str: ...
    @property
    def faults(self) -> Mapping[int, Fault]: ...
    def __len__(self) -> int: ...
    def names(self) -> Iterable[str]: ...
    def values(self, field: Field) -> list[Any]: ...
    def has(self, field: Field) -> bool: ...
    def pick(self, indices: slice) -> Self: ...
