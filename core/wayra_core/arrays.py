"""Helpers for numpy arrays, mostly for runs of values that lie end to end in one flat array.

The core keeps a batch of sequences as one flat array of tokens and an array of lengths. Most of
these functions turn such lengths into indices, so that no Python loop has to visit each token.
"""

import numpy as np

from wayra.protocol.schema import Array as Array
from wayra.protocol.schema import Tensors as Tensors


def starts_of(lengths: Array) -> Array:
    """Return the index at which each run begins: lengths `[2, 3, 1]` give `[0, 2, 5]`."""
    starts: Array = lengths.cumsum() - lengths
    return starts


def concat_ranges(starts: Array | int, lengths: Array) -> Array:
    """Concatenate `range(start, start + length)` for each start and length.

    Starts `[10, 20]` and lengths `[2, 3]` give `[10, 11, 20, 21, 22]`.
    """
    indices: Array = (starts - starts_of(lengths)).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def positions_within(lengths: Array) -> Array:
    """Return each value's position in its own run: lengths `[2, 3]` give `[0, 1, 0, 1, 2]`."""
    return concat_ranges(0, lengths)


def ceil_div(numerator: int, denominator: int) -> int:
    """Divide by a positive integer, and round up."""
    return (numerator + denominator - 1) // denominator


def sigmoid(logits: Array) -> Array:
    """Turn log-odds into probabilities. NaN, which stands for no score, stays NaN."""
    with np.errstate(invalid="ignore"):
        probabilities: Array = np.exp(-np.logaddexp(0, -logits))
    return probabilities
