"""The contract between the tasks and the engines: a batch of tokens in, an array of outputs back.

A task lays its tokenized sequences end to end with no padding, as a `Packed`. An `Engine` runs the
model on that batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from wayra_core.arrays import Array
from wayra_core.manifest import Head

PADDING = (0, -1, -1)
"""The id, position and extra that fill a slot with no token, once a batch is laid out in rows."""


@dataclass(frozen=True, slots=True)
class Packed:
    """Sequences of tokens laid end to end. Its length is the number of tokens.

    A language model's sequence may hold several continuations of one context, which is then
    computed only once. Where the positions fall back to some `p` above 0, a *branch* begins. Its
    tokens see one another and the first `p` tokens of the sequence, which are its *shared prefix*.
    So the positions `0 1 2 3 2 3 4` are a context of two tokens with two continuations.
    """

    head: Head
    """What the model outputs: "next_token", "sequence" or "token"."""
    table: Array
    """int32 `[3, tokens]`. The rows are token ids, positions, and an *extra* value.

    Positions restart at 0 for each sequence. For a language model, the extra is the id of the next
    token, or -1 where none is scored. For a classifier, it is the token type.
    """

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @property
    def starts(self) -> Array:
        """The index of each sequence's first token."""
        starts: Array = (self.table[1] == 0).nonzero()[0]
        return starts

    @property
    def lengths(self) -> Array:
        """The number of tokens in each sequence, with all its branches."""
        edges = np.concatenate([self.starts, [len(self)]])
        lengths: Array = edges[1:] - edges[:-1]
        return lengths

    @property
    def has_output(self) -> Array:
        """A mask of the tokens for which an engine returns an output.

        A sequence classifier has one at each sequence's first token. Other models have one at
        every token whose extra is not negative.
        """
        mask: Array = self.table[1] == 0 if self.head == "sequence" else self.table[2] >= 0
        return mask

    @property
    def has_shared_prefix(self) -> bool:
        """Whether any sequence has more than one branch."""
        positions = self.table[1]
        falls_back = positions[1:] <= positions[:-1]
        return bool((falls_back & (positions[1:] > 0)).any())

    def take(self, tokens: Array | slice) -> Self:
        """Return a batch of only these tokens, which must make up whole sequences."""
        return type(self)(self.head, self.table[:, tokens])


class Engine(Protocol):
    """A loaded model on a device."""

    def start(self, batch: Packed) -> Callable[[], Array]:
        """Begin a batch, and return a function that waits for its outputs.

        The outputs are float32, with an entry for each token of `batch.has_output`, in order.

        Any thread may call `start`, but only one at a time. The function that it returns must be
        called exactly once, from any thread. Later batches may be started first, though `start`
        may then block until an earlier batch's outputs have been collected.

        Raises `MemoryError` if the batch does not fit on the device.
        """
        ...
