"""A student of format 2 in plain Python and numpy. It is slow, and only the tests run it.

This is the definition of the format. `words.py` and `kernel.py` must give the same results.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array
from wayra_core.students import format as f


@dataclass(frozen=True)
class Word:
    """What a student reads of one word."""

    keys: list[int]
    """Hashes of 32 bits. The top bits choose a row of the table, and the next eight check it."""
    traits: list[int]
    """Rows of the table of traits."""
    match: int


def cut(text: bytes) -> Iterator[bytes]:
    """Cut a text into words, each of which is any spaces and then a run of one kind of byte."""
    start = 0
    for index in range(1, len(text)):
        before, kind = f.kind_of(text[index - 1]), f.kind_of(text[index])
        if before not in (kind, f.SPACE) or index - start == f.WORD_BYTES:
            yield text[start:index]
            start = index
    if text:
        yield text[start:]


def describe(text: bytes) -> Iterator[Word]:
    """Give each word of a text its keys and its traits."""
    history = _History()
    last_word = last_pair = last_ending = last_match = streak = 0
    for position, spelling in enumerate(cut(text)):
        word = _mix(_mix(_number(spelling[:8]), 0) + _number(spelling[8:]), 1)
        pair = _mix(word + (last_word >> 3), 2)
        triple = _mix(word + (last_pair >> 5), 3)
        ending = _number(spelling[-3:])
        parts = [
            _mix(_number(spelling[:4]), 4),
            _mix(_number(spelling[3:7]), 5),
            _mix(_number(spelling[6:10]), 6),
            _mix(ending, 7),
            _mix(last_ending << 24 | _number(spelling[:3]), 8),
        ]

        unspaced = spelling.removeprefix(b" ")
        stem = _mix(_number(unspaced[:5]) | 0x2020202020, 9)  # These bits ignore letter case.
        stem_distance, _ = history.recall(stem, position)
        word_distance, times_seen = history.recall(word, position)
        pair_distance, _ = history.recall(pair, position)
        triple_distance, _ = history.recall(triple, position)
        streak = streak + 1 if triple_distance else 0
        if triple_distance:
            match, distance = f.PAIR_MATCH + min(streak.bit_length(), 4), triple_distance
        elif pair_distance:
            match, distance = f.PAIR_MATCH, pair_distance
        elif word_distance:
            match, distance = f.WORD_MATCH, word_distance
        else:
            match, distance = f.STEM_MATCH if stem_distance else f.NO_MATCH, stem_distance

        shape = f.shape_of(_number(unspaced[:1])) * 2 + spelling.startswith(b" ")
        traits = [
            f.FIRST_POSITION + min(position.bit_length(), f.MAX_BIT_LENGTH),
            f.FIRST_SHAPE + shape * f.WORD_BYTES + len(spelling) - 1,
            f.FIRST_LAST_MATCH + last_match,
            f.FIRST_DISTANCE + min(distance.bit_length(), f.MAX_BIT_LENGTH) * 4 + times_seen,
        ]
        keys = [key >> 32 for key in (word, pair, triple, *parts)]
        yield Word(keys, [trait * f.MATCHES + match for trait in traits], match)
        last_word, last_pair, last_ending, last_match = word, pair, ending, match


def sums(weights: dict[str, Array], text: bytes) -> Array:
    """Return a text's sums, two for each head. `kernel.Weights` describes the arrays."""
    words = list(describe(text))
    if not words:
        return np.zeros(2 * len(weights["head_hidden"]))
    own = np.maximum([_sum_of_rows(weights, word) for word in words], 0)
    last = np.vstack([np.zeros(f.WIDTH), own[:-1]])
    features = np.maximum(np.hstack([last, own, np.ones((len(own), 1))]) @ weights["dense"], 0)
    unrepeated = features[[word.match < f.TRIPLE_MATCH for word in words]]

    results = []
    for to_hidden, to_output, read in zip(
        weights["head_hidden"], weights["head_output"], (features, unrepeated), strict=False
    ):
        inputs = [*read.mean(axis=0), 1]
        hidden = np.maximum(to_hidden @ inputs, 0)
        results.append(len(read) * (to_output @ [*inputs, *hidden]))
    return np.concatenate(results)


def _sum_of_rows(weights: dict[str, Array], word: Word) -> Array:
    table = weights["table"]
    bits = len(table).bit_length() - 1
    total: Array = weights["traits"][word.traits].sum(axis=0, dtype=np.float64)
    for key in word.keys:
        row, check = divmod(key >> (24 - bits), 256)
        if int(table[row, f.CHECK_COLUMN]) % 256 == check:
            total += table[row] * weights["scales"][0]
    return total


class _History:
    """Remembers where a text last had each hash, unless another hash has taken its slot since."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[int, int, int]] = {}

    def recall(self, key: int, position: int) -> tuple[int, int]:
        """Note a key. Return how many words ago it was seen, and how often up to 3, or zeros."""
        slot, check = key >> (64 - f.HISTORY_BITS), (key >> 24) % 2**22
        old_check, count, then = self._entries.get(slot, (-1, 0, 0))
        if old_check != check:
            count, then = 0, position
        self._entries[slot] = (check, min(count + 1, 3), position)
        return position - then, count


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _mix(value: int, which: int) -> int:
    value %= 2**64
    return (value ^ value >> 32 ^ 1) * f.MULTIPLIERS[which] % 2**64
