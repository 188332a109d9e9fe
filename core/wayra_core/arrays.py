"""The index arithmetic that stands in for loops over tokens."""

import numpy as np

from wayra.protocol.schema import Array as Array
from wayra.protocol.schema import Tensors as Tensors


def starts_of(lengths: Array) -> Array:
    """Where each run begins, when runs of these lengths lie end to end."""
    starts: Array = lengths.cumsum() - lengths
    return starts


def ranges(starts: Array | int, lengths: Array) -> Array:
    """`range(start, start + length)` for each start and length, end to end."""
    indices: Array = (starts - starts_of(lengths)).repeat(lengths)
    indices += np.arange(len(indices))
    return indices


def counting(lengths: Array) -> Array:
    """`range(length)` for each length, end to end."""
    return ranges(0, lengths)
