"""The tokens that end a run seen earlier in their text, and how the reducer is told of them."""

import numpy as np

from wayra_core.arrays import Array, starts_of

_RUN, _ID_BITS = 3, 21
_FLAGS = -1
"""In place of a count of tokens, it marks a row of the layout whose other columns hold bits."""


def flags(ids: Array, lengths: Array) -> Array:
    """For each token, of texts end to end: whether it and the two before it stood earlier."""
    runs = ids.astype(np.int64)
    for back in range(1, _RUN):
        runs[back:] ^= ids[:-back].astype(np.int64) << back * _ID_BITS
    repeated = np.zeros(len(ids), bool)
    for start, length in zip(starts_of(lengths).tolist(), lengths.tolist(), strict=True):
        if length > _RUN:
            whole = slice(start + _RUN - 1, start + length)
            repeated[whole] = True
            repeated[whole][np.unique(runs[whole], return_index=True)[1]] = False
    return repeated


def attach(layout: Array, repeated: Array) -> Array:
    """A tensor of their own between the stages would delay every call."""
    bits = 64 * (layout.shape[1] - 1)
    padded = np.pad(repeated, (0, bits - len(repeated) % bits))
    words = np.packbits(padded).view(np.int64).reshape(-1, layout.shape[1] - 1)
    return np.concatenate([layout, np.insert(words, 0, _FLAGS, axis=1)])


def detach(layout: Array) -> tuple[Array, Array | None]:
    """The texts' rows, and any flags, with some to spare at the end."""
    if not len(layout) or layout[-1, 0] != _FLAGS:
        return layout, None
    own = layout[:, 0] != _FLAGS
    return layout[own], np.unpackbits(layout[~own, 1:].ravel().view(np.uint8)).view(bool)
