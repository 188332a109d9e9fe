"""`WordStudent`, the student of format 2, which adds a few rows of a table for each word."""

import numpy as np

from wayra.protocol.buffers import Buffer
from wayra_core.arrays import Array
from wayra_core.students import coverage, kernel
from wayra_core.students import format as f
from wayra_core.students.words import read_only

_HEADS = {"perplexity": 2, "classify": 1}
_MAX_TABLE_BITS = 24
_LEAST_SUM = 1e-3
"""A text's loss and its tokens are estimated by a linear layer, but must be above zero."""


class WordStudent:
    """A loaded student. Its arrays may be mapped from a file, and threads may share it.

    Raises:
        KeyError: An array is missing.
        ValueError: An array has the wrong shape or type.
    """

    def __init__(self, arrays: dict[str, Array], task: str, seen: f.Coverage) -> None:
        self.weights = kernel.Weights(*(read_only(arrays[name]) for name in kernel.Weights._fields))
        _check_shapes(self.weights, _HEADS[task])
        self._estimates_perplexity = task == "perplexity"
        self._coverage = seen

    def sums(self, texts: Buffer) -> Array:
        """Return each text's sums. `loading.Student` says what they are."""
        sums, familiarity = self.sums_and_familiarity(texts)
        unfamiliar = np.flatnonzero(familiarity < self._coverage.min_familiarity)
        if unfamiliar.size:
            sums[unfamiliar[coverage.is_unseen(texts, unfamiliar, self._coverage)]] = np.nan
        return sums

    def sums_and_familiarity(self, texts: Buffer) -> tuple[Array, Array]:
        """Score every text, whatever its language. `kernel.score` describes the results."""
        data = read_only(texts.data)
        offsets = read_only(texts.offsets.astype(np.int64, copy=False))
        sums, familiarity = kernel.score(self.weights, data, offsets)
        if self._estimates_perplexity:
            np.maximum(sums, _LEAST_SUM, out=sums, where=np.diff(offsets)[:, None] > 0)
        return sums, familiarity


def _check_shapes(weights: kernel.Weights, heads: int) -> None:
    """The kernel checks no bounds, so a damaged file must be refused before it runs."""
    bits = min((weights.table.size // f.WIDTH).bit_length(), _MAX_TABLE_BITS + 1) - 1
    units = weights.head_hidden.size // (heads * f.HEAD_INPUTS)
    shapes = {
        "table": (2**bits, f.WIDTH),
        "scales": (1, f.WIDTH),
        "traits": (f.TRAIT_ROWS, f.WIDTH),
        "dense": (2 * f.WIDTH + 1, f.WIDTH),
        "head_hidden": (heads, units, f.HEAD_INPUTS),
        "head_output": (heads, 2, f.HEAD_INPUTS + units),
    }
    for name, array in weights._asdict().items():
        dtype = np.int8 if name == "table" else np.float32
        if array.shape != shapes[name] or array.dtype != dtype:
            raise ValueError(f'"{name}" is {array.dtype} of the shape {array.shape}')
        if name != "table" and not np.isfinite(array).all():
            raise ValueError(f'"{name}" has a value that is not finite')
