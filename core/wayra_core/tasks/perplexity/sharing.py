"""Merges windows that have a shared prefix, so that a language model reads the prefix once.

This serves requests such as a multiple-choice question, where several texts follow one context.
Only neighbouring windows are merged. The first window of a merged sequence is written whole, and
each later one without the prefix. The tokens keep their positions, so the positions fall back
where a later window begins:

    windows    A B C x    A B C y z        sequence    A B C x y z
    positions  0 1 2 3    0 1 2 3 4        positions   0 1 2 3 3 4

The engine then lets `y z` attend to the first three tokens but not to `x`, so no score changes.
"""

from dataclasses import replace

import numpy as np

from wayra_core import limits
from wayra_core.arrays import Array, concat_ranges, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline.task import Workload

_MIN_SHARED_FRACTION = 1 / 3
"""A window is merged only if at least this much of it is the shared prefix."""
_MAX_MERGED_TOKENS = 1024
"""A merged sequence may have this many tokens, or twice its first window's if that is more.

An engine that computes on rows pays for attention by the square of a sequence's whole length.
"""


def share_prefixes(
    spec: ModelSpec, work: Workload, pool: Array, starts: Array, shareable: Array
) -> Workload:
    """Return the workload with its windows merged, or as it is if that would save too little.

    `work` has a sequence for each window. Window `i` has the token ids from `pool[starts[i]]` on,
    and its first `shareable[i]` tokens may be shared, since nothing is scored there.
    """
    common = _common_prefix_lengths(pool, starts, shareable)
    skipped = _choose_skipped_tokens(common, work.lengths, spec.window)
    if skipped.sum() <= limits.least_shared(spec):
        return work
    first_windows = np.flatnonzero(skipped == 0)
    windows_per_sequence = np.diff(first_windows, append=len(skipped))

    def gather(sequences: Array) -> Packed:
        windows = concat_ranges(first_windows[sequences], windows_per_sequence[sequences])
        whole_windows = work.gather(windows)
        positions = whole_windows.table[1]
        return whole_windows.take(positions >= skipped[windows].repeat(work.lengths[windows]))

    return replace(
        work,
        lengths=np.add.reduceat(work.lengths - skipped, first_windows),
        output_counts=np.add.reduceat(work.output_counts, first_windows),
        item_indices=work.item_indices[first_windows],
        gather=gather,
        unshared=work,
    )


def _common_prefix_lengths(pool: Array, starts: Array, shareable: Array) -> Array:
    """Return how many shareable first tokens each window has in common with the window before."""
    compared = np.minimum(shareable, np.roll(shareable, 1))
    compared[:1] = 0  # the first window has none before it

    # All the windows are compared at once, with their compared tokens laid end to end.
    current_ids = pool[concat_ranges(starts, compared)]
    previous_ids = pool[concat_ranges(np.roll(starts, 1), compared)]
    mismatches = np.flatnonzero(current_ids != previous_ids)
    offsets = starts_of(compared)
    next_mismatch = np.append(mismatches, len(current_ids))[mismatches.searchsorted(offsets)]
    common: Array = np.minimum(next_mismatch - offsets, compared)
    return common


def _choose_skipped_tokens(common: Array, lengths: Array, max_length: int) -> Array:
    """Decide greedily which windows join the sequence before them.

    Returns the number of prefix tokens that each window skips, which is 0 if it begins a sequence.
    """
    skipped = []
    prefix = 0  # the tokens that all the windows of the current sequence have in common
    free_tokens = 0  # the tokens that may still be added to the current sequence
    common_with_next = [*common[1:].tolist(), 0]
    for with_previous, with_next, length in zip(
        common.tolist(), common_with_next, lengths.tolist(), strict=False
    ):
        prefix = min(prefix, with_previous)
        saves_enough = prefix >= length * _MIN_SHARED_FRACTION
        # As the first of a new sequence, this window may spare the next one much more.
        better_as_first = with_next > 2 * prefix
        fits = length - prefix <= free_tokens
        if saves_enough and fits and not better_as_first:
            skipped.append(prefix)
            free_tokens -= length - prefix
        else:
            skipped.append(0)
            prefix = length
            free_tokens = min(max(_MAX_MERGED_TOKENS, 2 * length), max_length) - length
    return np.array(skipped, np.int64)
