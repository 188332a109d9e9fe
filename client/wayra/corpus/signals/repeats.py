"""Finding the runs of characters that stood earlier in their text, by sorting their hashes."""

import numpy as np

from wayra.protocol.schema import Array

PART = 2**17
"""Characters. A longer text is read in parts, so that no share grows with its length."""
_PLACE = np.uint64(PART - 1)
_RUN, _ECHO, _NEAR = 32, 11, 500
_BASE, _SALT = 0x9E3779B97F4A7C15, np.uint64(0xC2B2AE3D27D4EB4F)


def marks(codes: Array, start: Array, within: Array) -> tuple[Array, Array]:
    """The characters of long runs that stood anywhere before, and those that end a short near one.

    The texts lie end to end; `start` has where each character's text does, `within` its place.
    """
    hashes = codes.astype(np.uint64) * np.uint64(_BASE)
    for gap in (1, 2, 4, _ECHO - 8):  # of the 2, 4, 8 and 11 characters that end at each
        hashes[gap:] += hashes[:-gap] * _power(gap)
    places = np.flatnonzero(within >= _ECHO - 1)
    earlier, later = _equal(hashes[places], places, start)
    echoes, ends_run, shared = np.zeros((3, len(codes)), bool)
    echoes[later[later - earlier <= _NEAR]] = True

    # A long run is three short ones, and can only repeat where its last does.
    shared[earlier] = shared[later] = True
    places = np.flatnonzero(shared & (within >= _RUN - 1))
    runs = hashes[places] + sum(hashes[places - gap] * _power(gap) for gap in (_ECHO, _RUN - _ECHO))
    ends_run[_equal(runs, places, start)[1]] = True
    return covered(ends_run, _RUN), echoes


def covered(ends: Array, length: int) -> Array:
    """The characters of the runs of this length that end where `ends` is true."""
    inside, reach = ends.copy(), 1
    while reach < length:
        step = min(reach, length - reach)
        inside[:-step] |= inside[step:].copy()
        reach += step
    return inside


def _equal(hashes: Array, places: Array, start: Array) -> tuple[Array, Array]:
    """Each place that has the hash of an earlier one in its text, after the nearest such."""
    keys = start[places].astype(np.uint64) * _SALT + hashes
    keys &= ~_PLACE
    keys |= places.view(np.uint64)
    # Most keys are alone in their bucket, and need no sorting.
    bits = len(keys).bit_length() + 3
    buckets = (keys >> np.uint64(64 - bits)).view(np.int64)
    last, shared = np.empty(1 << bits, np.uint32), np.zeros(1 << bits, bool)
    last[buckets] = numbers = np.arange(len(keys), dtype=np.uint32)
    shared[buckets[last.take(buckets) != numbers]] = True
    keys = keys[shared.take(buckets)]
    keys.sort()
    again = np.flatnonzero((keys[1:] ^ keys[:-1]) <= _PLACE)
    return (keys[again] & _PLACE).view(np.int64), (keys[again + 1] & _PLACE).view(np.int64)


def _power(exponent: int) -> np.uint64:
    return np.uint64(pow(_BASE, exponent, 2**64))
