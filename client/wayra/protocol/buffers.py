"""Many texts as one array of bytes with offsets: how Arrow holds them, and a student takes them.

Passing a column on in this form makes no Python object for each text, which would take longer than
a student needs to score it.

A student is a small, fast model made by `wayra distill`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from wayra.protocol.schema import Array


@dataclass(frozen=True, slots=True)
class Buffer:
    """Texts laid end to end. Text `i` is `data[offsets[i] : offsets[i + 1]]`."""

    data: Array
    """The UTF-8 bytes, as uint8."""
    offsets: Array
    """One more int64 than there are texts, rising from 0 to the size of `data`."""

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> Self:
        """Join separate texts."""
        offsets = np.zeros(len(texts) + 1, np.int64)
        np.fromiter(map(len, texts), np.int64, len(texts)).cumsum(out=offsets[1:])
        return cls(np.frombuffer(b"".join(texts), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def texts(self) -> list[bytes]:
        """Take the texts apart again."""
        return [self.data[start:end].tobytes() for start, end in pairwise(self.offsets.tolist())]

    def split(self, max_bytes: int, max_texts: int) -> Iterator[Self]:
        """Cut it into parts within both limits, with no copy. A larger text is a part by itself."""
        first = 0
        while first < len(self):
            byte_limit = self.offsets[first] + max_bytes
            last = int(self.offsets.searchsorted(byte_limit, "right")) - 1
            last = min(max(last, first + 1), first + max_texts)
            offsets = self.offsets[first : last + 1]
            yield type(self)(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])
            first = last
