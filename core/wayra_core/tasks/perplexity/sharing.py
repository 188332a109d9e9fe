"""Reading once what neighbouring windows begin with, such as the context of several texts."""

from dataclasses import replace

import numpy as np

from wayra_core import limits
from wayra_core.arrays import Array, ranges, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline.work import Work

_LEAST_SHARE = 1 / 3
_LONGEST = 1024
"""Or twice the first window. In rows, attention costs the square of a sequence's whole length."""


def shared(spec: ModelSpec, work: Work, pool: Array, starts: Array, unscored: Array) -> Work:
    """`work` has a window a sequence, at `starts` in `pool`. Of each, `unscored` may be shared."""
    skipped = _skipped(_in_common(pool, starts, unscored), work.lengths, spec.window)
    if skipped.sum() <= limits.least_shared(spec):
        return work
    firsts = np.flatnonzero(skipped == 0)
    sizes = np.diff(firsts, append=len(skipped))
    lengths, counts = (np.add.reduceat(x, firsts) for x in (work.lengths - skipped, work.counts))
    return replace(
        work,
        lengths=lengths,
        counts=counts,
        items=work.items[firsts],
        gather=lambda chosen: _joined(work, skipped, ranges(firsts[chosen], sizes[chosen])),
        apart=work,
    )


def _joined(work: Work, skipped: Array, windows: Array) -> Packed:
    whole = work.gather(windows)
    return whole.take(whole.table[1] >= skipped[windows].repeat(work.lengths[windows]))


def _in_common(pool: Array, starts: Array, unscored: Array) -> Array:
    """How many first tokens each window has in common with the one before."""
    most = np.minimum(unscored, np.roll(unscored, 1))
    most[:1] = 0
    differs = np.flatnonzero(pool[ranges(starts, most)] != pool[ranges(np.roll(starts, 1), most)])
    edges = starts_of(most)
    first = np.append(differs, most.sum())[differs.searchsorted(edges)]
    common: Array = np.minimum(first - edges, most)
    return common


def _skipped(common: Array, lengths: Array, window: int) -> Array:
    """The tokens that each window takes from the first of its sequence; 0 if it begins one."""
    skipped, trunk, room = [], 0, 0
    following = [*common[1:].tolist(), 0]
    for own, next_one, length in zip(common.tolist(), following, lengths.tolist(), strict=False):
        trunk = min(trunk, own)
        # As the first of a new sequence, it may spare the next window much more.
        if trunk >= max(length * _LEAST_SHARE, next_one / 2, length - room):
            skipped.append(trunk)
            room -= length - trunk
        else:
            skipped.append(0)
            trunk, room = length, min(max(_LONGEST, 2 * length), window) - length
    return np.array(skipped, np.int64)
