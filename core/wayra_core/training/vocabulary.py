"""Choosing which key owns each row of a student's table.

Each word of a text has a few *keys*, which are hashes of it, of its parts, and of it with the words
before it. There are far more keys than rows. A row goes to the key that the most training texts
have, and stores eight more bits of its hash. So a student can tell a key that it knows from one
that it does not, and that alone says much about how hard a word is.

How many texts have a key says more still. The network has a vector for each *class*, which is a
kind of key with a range of counts, and a row is that vector plus what was learnt for its own key.
A training text is counted among those that have its keys, and a new text is not. So in training
every count is taken to be one less, and both kinds of text then look alike.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from wayra.protocol.buffers import Buffer
from wayra.protocol.compiling import compiled
from wayra_core.arrays import Array
from wayra_core.students import format as f
from wayra_core.students import words

_MIN_TABLE_BITS = 10
_MAX_TABLE_BITS = 21
"""The largest table then has 64 MiB."""
_MAX_COUNT = 255
_RANGE_OF_COUNT = np.array(
    [0, 1, *(2 + int(1.5 * math.log2(count)) for count in range(2, _MAX_COUNT + 1))]
)
_RANGES = int(_RANGE_OF_COUNT.max()) + 1
CLASSES = f.KEYS * _RANGES
"""The class 0 is that of the keys that are not known."""

_MATCH_OF_A_REPEAT = np.array(
    [f.WORD_MATCH, f.PAIR_MATCH, f.TRIPLE_MATCH, *[f.WORD_MATCH] * 4, f.PAIR_MATCH]
)
"""If a word's match is at least this, its text has had that key before, and was counted then."""
_BYTES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Vocabulary:
    """For each row of the table, what is known of the key that owns it."""

    checks: Array
    """The eight bits of the key's hash that follow those of its row."""
    kinds: Array
    """Which of a word's keys it is."""
    counts: Array
    """The number of texts that have it, or 0 for a row that is unused."""

    @classmethod
    def of(cls, texts: Buffer) -> Self:
        """Count the keys of the training texts, in a table of a size that suits them."""
        bits = min(max((len(texts.data) // 4).bit_length(), _MIN_TABLE_BITS), _MAX_TABLE_BITS)
        by_check = np.zeros((2**bits, 256), np.uint8)
        for read in read_in_parts(texts):
            _count_keys(read.keys, read.traits, 24 - bits, by_check.reshape(-1))
        by_check[0] = 0  # The kernel reads row 0 in place of a key that is not known.
        checks = by_check.argmax(axis=1).astype(np.uint8)
        counts = by_check[np.arange(len(checks)), checks]
        kinds = np.zeros(len(checks), np.uint8)
        for read in read_in_parts(texts):
            _note_kinds(read.keys, 24 - bits, checks, kinds)
        return cls(checks, kinds, counts)

    @property
    def bits(self) -> int:
        return len(self.checks).bit_length() - 1

    def classes(self, in_training: bool) -> Array:
        """Return each row's class."""
        counts = np.maximum(self.counts.astype(np.int64) - in_training, 0)
        return np.where(counts > 0, self.kinds * np.int64(_RANGES) + _RANGE_OF_COUNT[counts], 0)


def read_in_parts(texts: Buffer) -> Iterator[words.Words]:
    """Describe the words of a few texts at a time, since that takes eight times their size."""
    for part in texts.split(_BYTES_AT_ONCE, len(texts)):
        yield words.read_all(part)


@compiled
def _count_keys(keys: Array, traits: Array, shift: int, counts: Array) -> None:
    for word in range(len(keys)):
        match = traits[word, 0] % f.MATCHES
        for kind in range(f.KEYS):
            entry = keys[word, kind] >> shift
            counts[entry] += (match < _MATCH_OF_A_REPEAT[kind]) & (counts[entry] < _MAX_COUNT)


@compiled
def _note_kinds(keys: Array, shift: int, checks: Array, kinds: Array) -> None:
    for word in range(len(keys)):
        for kind in range(f.KEYS):
            entry = keys[word, kind] >> shift
            if checks[entry >> 8] == entry & 255:
                kinds[entry >> 8] = kind
