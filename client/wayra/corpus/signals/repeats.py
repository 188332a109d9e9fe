"""Finding the passages of a text that repeat an earlier passage of the same text.

`features.py` counts three kinds, for the `repetition` and `junk` signals:

- A *long repeat* is a run of 32 characters that also occurs anywhere earlier in the text.
- An *echo* is a run of 11 characters that also occurs within the 500 characters before.
- A *keyword* is a word whose first 5 letters also begin a word within the 250 characters before.

The run that ends at each character is hashed, and equal hashes are found by sorting. For speed,
all of this is done with numpy on a batch of texts that are laid end to end, with no loop over
characters. A "position" is an index into that batch. The hashes wrap around at 64 bits.
"""

import numpy as np

from wayra.protocol.schema import Array

MAX_BATCH_CHARACTERS = 2**17
"""A batch may be no longer than this, because a position must fit the low bits of a sort key."""
_POSITION_MASK = np.uint64(MAX_BATCH_CHARACTERS - 1)

_LONG_REPEAT_CHARACTERS = 32
_ECHO_CHARACTERS = 11
_MAX_ECHO_DISTANCE = 500
_KEYWORD_LETTERS = 5
_MAX_KEYWORD_DISTANCE = 250

_HASH_BASE = 0x9E3779B97F4A7C15
_TEXT_SALT = np.uint64(0xC2B2AE3D27D4EB4F)


def find_repeats(code_points: Array, text_starts: Array, offsets: Array) -> tuple[Array, Array]:
    """Return two masks: the characters inside a long repeat, and those that end an echo.

    Each argument has one entry for each character of the batch: its code point, the position at
    which its text starts, and its offset within that text.
    """
    short_hashes = _hash_short_runs(code_points)
    short_ends = np.flatnonzero(offsets >= _ECHO_CHARACTERS - 1)
    earlier, later = _find_duplicates(short_hashes.take(short_ends), short_ends, text_starts)
    ends_echo = np.zeros(len(code_points), bool)
    ends_echo[later[later - earlier <= _MAX_ECHO_DISTANCE]] = True

    # A long run can occur twice only if the short run at its end does, which rules out most.
    ends_duplicate = np.zeros(len(code_points), bool)
    ends_duplicate[earlier] = True
    ends_duplicate[later] = True
    long_ends = np.flatnonzero(ends_duplicate & (offsets >= _LONG_REPEAT_CHARACTERS - 1))

    # Three short runs cover a long one, so its hash is made from theirs.
    long_hashes = short_hashes[long_ends]
    for shift in (_ECHO_CHARACTERS, _LONG_REPEAT_CHARACTERS - _ECHO_CHARACTERS):
        long_hashes += short_hashes[long_ends - shift] * _base_power(shift)
    _, repeat_ends = _find_duplicates(long_hashes, long_ends, text_starts)
    ends_long_repeat = np.zeros(len(code_points), bool)
    ends_long_repeat[repeat_ends] = True
    return expand_runs(ends_long_repeat, _LONG_REPEAT_CHARACTERS), ends_echo


def find_keywords(
    code_points: Array, is_letter: Array, word_starts: Array, text_starts: Array
) -> Array:
    """Return a mask of the first letters of the keywords. `word_starts` lists positions."""
    begins_long_word = is_letter.copy()
    begins_long_word[1 - _KEYWORD_LETTERS :] = False
    for offset in range(1, _KEYWORD_LETTERS):
        begins_long_word[:-offset] &= is_letter[offset:]
    starts = word_starts[begins_long_word.take(word_starts)]
    starts = starts[text_starts.take(starts + _KEYWORD_LETTERS - 1) == text_starts.take(starts)]

    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(_KEYWORD_LETTERS):
        letters = code_points.take(starts + offset) | 0x20  # most capitals lack only this bit
        hashes = (hashes + letters) * np.uint64(_HASH_BASE)
    earlier, later = _find_duplicates(hashes, starts, text_starts)
    is_keyword = np.zeros(len(code_points), bool)
    is_keyword[later[later - earlier <= _MAX_KEYWORD_DISTANCE]] = True
    return is_keyword


def expand_runs(is_run_end: Array, run_length: int) -> Array:
    """Turn a mask of the last characters of some runs into a mask of all their characters."""
    in_run = is_run_end.copy()
    marked_length = 1
    while marked_length < run_length:  # each pass doubles the marked part of every run
        shift = min(marked_length, run_length - marked_length)
        in_run[:-shift] |= in_run[shift:].copy()
        marked_length += shift
    return in_run


def _hash_short_runs(code_points: Array) -> Array:
    """Return, for each position, a hash of the `_ECHO_CHARACTERS` characters that end there."""
    hashes = code_points.astype(np.uint64) * np.uint64(_HASH_BASE)
    # Each pass mixes in the hash of an earlier position, so that a hash covers 2 characters, then
    # 4, then 8, and then all 11.
    for shift in (1, 2, 4, _ECHO_CHARACTERS - 8):
        hashes[shift:] += hashes[:-shift] * _base_power(shift)
    return hashes


def _find_duplicates(hashes: Array, positions: Array, text_starts: Array) -> tuple[Array, Array]:
    """Pair each position with the nearest earlier one that has the same hash in the same text.

    `hashes` has one entry for each of `positions`. The result is the earlier position of every
    pair, and the later one.
    """
    # A key's high bits hold the hash, salted so that runs of different texts don't match. Its low
    # bits hold the position. Sorting then puts equal runs side by side, in the order of the text.
    keys = text_starts.take(positions).astype(np.uint64) * _TEXT_SALT + hashes
    keys &= ~_POSITION_MASK
    keys |= positions.view(np.uint64)
    keys = _drop_lone_keys(keys)
    keys.sort()
    equals_next = np.flatnonzero((keys[1:] ^ keys[:-1]) <= _POSITION_MASK)
    earlier = (keys[equals_next] & _POSITION_MASK).view(np.int64)
    later = (keys[equals_next + 1] & _POSITION_MASK).view(np.int64)
    return earlier, later


def _drop_lone_keys(keys: Array) -> Array:
    """Drop the keys that are alone in their bucket of a hash table, and so have no duplicate.

    This is only for speed. Most keys are alone, and dropping them costs less than sorting them.
    """
    bucket_bits = len(keys).bit_length() + 3  # at least 8 buckets for each key
    buckets = (keys >> np.uint64(64 - bucket_bits)).view(np.int64)
    key_indices = np.arange(len(keys), dtype=np.uint32)
    # Every key writes its index to its bucket. One that reads back another index is not alone.
    last_writer = np.empty(1 << bucket_bits, np.uint32)
    last_writer[buckets] = key_indices
    is_shared = np.zeros(1 << bucket_bits, bool)
    is_shared[buckets[last_writer.take(buckets) != key_indices]] = True
    shared_keys: Array = keys[is_shared.take(buckets)]
    return shared_keys


def _base_power(exponent: int) -> np.uint64:
    return np.uint64(pow(_HASH_BASE, exponent, 2**64))
