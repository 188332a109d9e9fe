"""Sequences laid end to end: what every engine computes on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from wayra_core.arrays import Array
from wayra_core.manifest import Head

PADDING = (0, -1, -1)
"""The id, position and extra of a slot that holds no token."""


@dataclass(frozen=True, slots=True)
class Packed:
    head: Head
    table: Array
    """int32 `[3, tokens]`: ids, positions that restart at each sequence, and an extra.

    The extra is a language model's next token (-1 where none is scored), or a token type.

    Where a language model's positions fall back to some `p` above 0, a branch begins. Its tokens
    see one another, and of the rest only the first `p` of their sequence, which are its trunk.
    """
    contents: Array | None = None
    """A student's `input_ids`, a row for each block. Of the table, it reads only the positions."""

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @property
    def starts(self) -> Array:
        starts: Array = (self.table[1] == 0).nonzero()[0]
        return starts

    @property
    def lengths(self) -> Array:
        edges = np.concatenate([self.starts, [len(self)]])
        lengths: Array = edges[1:] - edges[:-1]
        return lengths

    @property
    def has_output(self) -> Array:
        """For each token. Those that do are each sequence's first, or all that are scored."""
        mask: Array = self.table[1] == 0 if self.head == "sequence" else self.table[2] >= 0
        return mask

    @property
    def has_branches(self) -> bool:
        positions = self.table[1]
        return bool(((positions[1:] <= positions[:-1]) & (positions[1:] > 0)).any())

    def take(self, tokens: Array | slice) -> Self:
        contents = None if self.contents is None else self.contents[tokens]
        return type(self)(self.head, self.table[:, tokens], contents)


class Engine(Protocol):
    def start(self, batch: Packed) -> Callable[[], Array]:
        """Begin a batch, or raise `MemoryError`. The result waits for its outputs.

        That must be called once, from any thread. Later batches may start before it is.
        """
        ...
