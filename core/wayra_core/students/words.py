"""Cutting a text into words, and describing each by the rows that a student adds up for it.

A *word* is any spaces and then a run of one kind of byte: letters, digits, or anything else. Every
byte from 128 up counts as a letter. A word ends after 16 bytes at the latest.

Each word has a few *keys*, which are hashes of it, of its parts, and of it with the words before
it. It also has a few *traits*, which are small numbers that say, above all, whether it repeats
something earlier in its text. `reference.py` gives the same results in plain Python, and is the
easier place to read what they are. All of this is part of a student's stored format.

The code is written for speed. Indices are unsigned, so that Numba adds no test for negative ones,
and the loops choose between values, not between branches, since a text is hard to predict.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from wayra.protocol.buffers import Buffer
from wayra.protocol.compiling import compiled
from wayra_core.arrays import Array
from wayra_core.students import format as f
from wayra_core.students.vectors import bit_length, eight_bytes

CHUNK_BYTES = 2048
"""A text is read this many bytes at a time, so that its words stay in the cache."""

_KINDS = np.array([f.kind_of(byte) for byte in range(256)], np.uint8)
_SHAPES = np.array([f.shape_of(byte) for byte in range(256)], np.uint8)
_MASKS = np.array([(1 << 8 * min(max(n, 0), 8)) - 1 for n in range(-8, 17)], np.uint64)
"""Item `n + 8` keeps the first n bytes of a uint64."""
_MULTIPLIERS = np.array(f.MULTIPLIERS, np.uint64)
_POSITION_MASK = uint64(2**40 - 1)

# The items of `Reader.state`.
_CLOCK, _TEXT_START, _LAST_WORD, _LAST_PAIR, _LAST_ENDING, _LAST_MATCH, _STREAK = range(7)


class Reader(NamedTuple):
    """The memory in which one thread reads texts. It has the results for the latest chunk."""

    keys: Array
    """uint32 `[words, KEYS]`."""
    traits: Array
    """uint16 `[words, TRAITS]`: rows of the student's table of traits."""
    ends: Array
    """Where each word ends, counted from the chunk's start."""
    run_ends: Array
    """The same, before the words that are too long have been split."""
    chunk: Array
    """A copy of the chunk's bytes, with room to read past them."""
    history: Array
    """A hash table of what was read lately. An entry has a check, a count and a clock reading."""
    state: Array
    """What the next chunk must know of this one. The clock counts the words of all texts."""


@compiled
def new_reader() -> Reader:
    return Reader(
        np.empty((CHUNK_BYTES, f.KEYS), np.uint32),
        np.empty((CHUNK_BYTES, f.TRAITS), np.uint16),
        np.empty(CHUNK_BYTES + 1, np.uint32),
        np.empty(CHUNK_BYTES + 1, np.uint32),
        np.zeros(CHUNK_BYTES + f.WORD_BYTES, np.uint8),
        np.zeros(1 << f.HISTORY_BITS, np.uint64),
        np.ones(7, np.uint64),
    )


@compiled
def begin_text(reader: Reader) -> None:
    """Forget the last text. Its history stays, but is known to be stale by its clock readings."""
    reader.state[_TEXT_START] = reader.state[_CLOCK]
    reader.state[_LAST_WORD:] = 0


@compiled
def read_chunk(reader: Reader, data: Array, start: int, text_end: int) -> int:
    """Describe the words of the chunk that begins at `data[start]`, and return their number."""
    size = min(text_end - start, CHUNK_BYTES)
    chunk = reader.chunk
    for index in range(uint64(size)):
        chunk[index] = data[uint64(start) + index]
    count = _cut(chunk, size, reader.run_ends, reader.ends)
    if start + size < text_end:
        count -= 1  # The last word may go on, so the next chunk begins with it.
    _describe(reader, count)
    return count


@compiled
def _cut(chunk: Array, size: int, run_ends: Array, ends: Array) -> int:
    """Write where each word of the chunk ends, and return the number of words.

    The first pass finds where the kind of byte changes, and the second splits the few runs that are
    too long. One pass would take three times as long, since each byte would have to wait for the
    length that the byte before it left.
    """
    run_count, last_kind = uint64(0), f.SPACE
    for index in range(uint64(size)):
        kind = _KINDS[chunk[index]]
        run_ends[run_count] = index
        run_count += uint64((kind != last_kind) & (last_kind != f.SPACE))
        last_kind = kind
    run_ends[run_count] = size

    count, start = uint64(0), uint64(0)
    for run in range(run_count + uint64(1)):
        run_end = uint64(run_ends[run])
        while run_end - start > uint64(f.WORD_BYTES):
            start += uint64(f.WORD_BYTES)
            ends[count] = start
            count += uint64(1)
        ends[count] = start = run_end
        count += uint64(1)
    return int(np.int64(count))  # In Numba, `int` alone would leave it unsigned.


@compiled
def _mix(value: uint64, which: int) -> uint64:
    """Hash a number. The high bits of the result are the good ones."""
    return uint64((value ^ (value >> uint64(32)) ^ uint64(1)) * _MULTIPLIERS[which])


@compiled
def _bit_length(value: uint64, most: int) -> uint64:
    return min(uint64(bit_length(value)), uint64(most))


@compiled
def _recall(
    history: Array, key: uint64, clock: uint64, text_start: uint64
) -> tuple[uint64, uint64]:
    """Note a key in the history. Return how many words ago, and how often, the text had it."""
    slot = key >> uint64(64 - f.HISTORY_BITS)
    check = (key >> uint64(24)) & uint64(2**22 - 1)
    entry = history[slot]
    then = entry & _POSITION_MASK
    was_seen = uint64((entry >> uint64(42) == check) & (then >= text_start))
    count = ((entry >> uint64(40)) & uint64(3)) * was_seen
    history[slot] = check << uint64(42) | min(count + uint64(1), uint64(3)) << uint64(40) | clock
    return (clock - then) * was_seen, count


@compiled
def _describe(reader: Reader, count: int) -> None:
    """Write the keys and the traits of the chunk's first `count` words."""
    keys, traits, ends, _, chunk, history, state = reader
    clock, text_start = state[_CLOCK], state[_TEXT_START]
    last_word, last_pair, last_ending = state[_LAST_WORD], state[_LAST_PAIR], state[_LAST_ENDING]
    last_match, streak = state[_LAST_MATCH], state[_STREAK]
    start = uint64(0)
    for index in range(uint64(count)):
        end = uint64(ends[index])
        length = end - start
        first_half = eight_bytes(chunk, start) & _MASKS[length + uint64(8)]
        second_half = eight_bytes(chunk, start + uint64(8)) & _MASKS[length]
        ending_length = min(length, uint64(3))
        ending = eight_bytes(chunk, end - ending_length) & _MASKS[ending_length + uint64(8)]
        middle = first_half >> uint64(48) | second_half << uint64(16)

        word = _mix(_mix(first_half, 0) + second_half, 1)
        pair = _mix(word + (last_word >> uint64(3)), 2)
        triple = _mix(word + (last_pair >> uint64(5)), 3)
        own_keys = (
            word,
            pair,
            triple,
            _mix(first_half & uint64(2**32 - 1), 4),
            _mix((first_half >> uint64(24)) & uint64(2**32 - 1), 5),
            _mix(middle & uint64(2**32 - 1), 6),
            _mix(ending, 7),
            _mix(last_ending << uint64(24) | first_half & uint64(2**24 - 1), 8),
        )
        for which in range(f.KEYS):
            keys[index, which] = own_keys[which] >> uint64(32)

        has_space = uint64(first_half & uint64(255) == uint64(32))
        unspaced = first_half >> (has_space * uint64(8))
        stem = _mix((unspaced | uint64(0x2020202020)) & uint64(2**40 - 1), 9)
        stem_distance, _ = _recall(history, stem, clock, text_start)
        word_distance, seen = _recall(history, word, clock, text_start)
        pair_distance, _ = _recall(history, pair, clock, text_start)
        triple_distance, _ = _recall(history, triple, clock, text_start)
        streak = (streak + uint64(1)) * uint64(triple_distance > 0)
        match = max(
            uint64(stem_distance > 0) * uint64(f.STEM_MATCH),
            uint64(word_distance > 0) * uint64(f.WORD_MATCH),
            uint64(pair_distance > 0) * uint64(f.PAIR_MATCH),
            uint64(triple_distance > 0) * (uint64(f.PAIR_MATCH) + _bit_length(streak, 4)),
        )
        distance = word_distance if word_distance else stem_distance
        distance = pair_distance if pair_distance else distance
        distance = triple_distance if triple_distance else distance

        shape = uint64(_SHAPES[unspaced & uint64(255)]) * uint64(2) + has_space
        own_traits = (
            uint64(f.FIRST_POSITION) + _bit_length(clock - text_start, f.MAX_BIT_LENGTH),
            uint64(f.FIRST_SHAPE) + shape * uint64(f.WORD_BYTES) + length - uint64(1),
            uint64(f.FIRST_LAST_MATCH) + last_match,
            uint64(f.FIRST_DISTANCE) + _bit_length(distance, f.MAX_BIT_LENGTH) * uint64(4) + seen,
        )
        for which in range(f.TRAITS):
            traits[index, which] = own_traits[which] * uint64(f.MATCHES) + match

        last_word, last_pair, last_ending, last_match = word, pair, ending, match
        start = end
        clock += uint64(1)
    state[_CLOCK], state[_LAST_MATCH], state[_STREAK] = clock, last_match, streak
    state[_LAST_WORD], state[_LAST_PAIR], state[_LAST_ENDING] = last_word, last_pair, last_ending


class Words(NamedTuple):
    """The words of several texts, end to end."""

    keys: Array
    traits: Array
    ends: Array
    """Where each word ends in the texts' bytes."""
    counts: Array
    """The number of words in each text."""


def read_all(texts: Buffer) -> Words:
    """Describe every word of some texts. This is for training, and its memory grows with them."""
    words: Words = _read_all(read_only(texts.data), read_only(texts.offsets))
    return words


def read_only(array: Array) -> Array:
    """Numba compiles anew for each kind of array, so all are made contiguous and read-only."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@compiled
def _read_all(data: Array, offsets: Array) -> Words:
    reader = new_reader()
    # No text has more words than bytes, and the pages that stay unused take no memory.
    keys = np.empty((len(data), f.KEYS), np.uint32)
    traits = np.empty((len(data), f.TRAITS), np.uint16)
    ends = np.empty(len(data), np.int64)
    counts = np.zeros(len(offsets) - 1, np.int64)
    total = 0
    for text in range(len(counts)):
        begin_text(reader)
        start = offsets[text]
        while start < offsets[text + 1]:
            count = read_chunk(reader, data, start, offsets[text + 1])
            for index in range(count):
                for which in range(f.KEYS):
                    keys[total, which] = reader.keys[index, which]
                for which in range(f.TRAITS):
                    traits[total, which] = reader.traits[index, which]
                ends[total] = start + reader.ends[index]
                total += 1
            counts[text] += count
            start += reader.ends[count - 1]
    return Words(keys[:total], traits[:total], ends[:total], counts)
