"""Texts as one buffer with offsets, which is how Arrow holds them and how a student takes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from wayra.protocol.schema import Array


@dataclass(frozen=True, slots=True)
class Buffer:
    data: Array
    """uint8, in UTF-8."""
    offsets: Array
    """int64, from 0 to the size of `data`."""

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> Self:
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(texts), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def texts(self) -> list[bytes]:
        return [self.data[start:end].tobytes() for start, end in pairwise(self.offsets.tolist())]

    def cut(self, size: int, count: int) -> Iterator[Self]:
        """Into parts of up to `count` texts and `size` bytes, or of one larger text."""
        first, offsets = 0, self.offsets
        while first < len(self):
            fitting = int(offsets.searchsorted(offsets[first] + size, "right")) - 1
            own = offsets[first : (first := min(max(fitting, first + 1), first + count)) + 1]
            yield type(self)(self.data[own[0] : own[-1]], own - own[0])
