"""What a student reads in place of tokens: blocks of bytes, and their rows of its table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from wayra_core.arrays import Array, concat_ranges, positions_within, starts_of
from wayra_core.students import format as f

_LONGEST = max(f.NGRAMS + f.REPEATS)
_PLACE_ROWS = np.frexp(np.arange(f.WINDOW * f.BLOCK))[1].reshape(-1, f.BLOCK) << len(f.REPEATS)
_AT_ONCE = 512
"""Blocks whose hashes stay in a core's cache."""


@dataclass(frozen=True, slots=True)
class Blocks:
    """Texts end to end, each in whole blocks, and cut into windows."""

    values: Array
    """uint8 `[blocks, BLOCK]`."""
    counts: Array
    """Blocks in each text."""

    @classmethod
    def of(cls, data: Array, offsets: Array) -> Self:
        sizes = np.diff(offsets)
        counts = -(-sizes // f.BLOCK)
        starts = offsets[:-1].repeat(counts) + positions_within(counts) * f.BLOCK
        values = sliding_window_view(np.pad(data, (0, f.BLOCK)), f.BLOCK)[starts]
        values.reshape(-1)[concat_ranges(starts_of(counts) * f.BLOCK + sizes, -sizes % f.BLOCK)] = (
            f.PADDING
        )
        return cls(values, counts)

    def windows(self) -> tuple[Array, Array]:
        """Each window's text and blocks."""
        each = -(-self.counts // f.WINDOW)
        left = self.counts.repeat(each) - positions_within(each) * f.WINDOW
        return np.arange(len(each)).repeat(each), np.minimum(left, f.WINDOW)


def table_rows(values: Array, positions: Array, bits: int) -> Array:
    """int32 `[blocks, BLOCK, LOOKUPS]`, for whole windows, in which `positions` count blocks."""
    rows = np.empty((len(values), f.BLOCK, f.LOOKUPS), np.int32)
    starts = np.flatnonzero(positions == 0)
    edges = [*starts[np.unique(starts // _AT_ONCE, return_index=True)[1]], len(values)]
    for part in map(slice, edges, edges[1:]):
        _fill(rows[part], values[part], positions[part], bits)
    return rows


def _fill(rows: Array, values: Array, positions: Array, bits: int) -> None:
    places = (positions[:, None] * f.BLOCK + np.arange(f.BLOCK)).ravel()
    before = np.roll(values[:, -_LONGEST:], 1, axis=0) * (positions > 0)[:, None]
    read = np.hstack([before, values]).astype(np.uint32)
    total, flags = np.zeros(values.shape, np.uint32), f.FIRST_FLAGS_ROW + _PLACE_ROWS[positions]
    for length in range(1, _LONGEST + 1):
        start = _LONGEST + 1 - length
        total += read[:, start : start + f.BLOCK] * np.uint32(pow(f.MULTIPLIER, length, 2**32))
        if length in f.NGRAMS:
            number = f.NGRAMS.index(length)
            row = (total + np.uint32(length)) * np.uint32(f.MIXER) >> np.uint32(32 - bits)
            rows[:, :, 2 + number] = row + np.uint32(f.FIRST_NGRAM_ROW + (number << bits))
        if length in f.REPEATS:
            flags.reshape(-1)[_repeated(total.ravel(), places)] += 1 << f.REPEATS.index(length)
    rows[:, :, 0], rows[:, :, 1] = values, flags
    rows[values == f.PADDING] = f.PADDING


def _repeated(hashes: Array, places: Array) -> Array:
    """Sorted, each hash follows the last place that had it."""
    keys = hashes.astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64)
    keys.sort()
    near = np.flatnonzero((gaps := np.diff(keys)) <= f.REACH)
    later = keys[near + 1].astype(np.uint32)
    found: Array = later[gaps[near] <= places[later]]
    return found
