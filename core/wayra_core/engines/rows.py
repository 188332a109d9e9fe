"""Running a model that takes `[rows, width]` tensors, at the shapes that suit its device."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wayra_core.arrays import Array, Tensors, ranges, starts_of
from wayra_core.engines.shapes import CAUSAL_BLOCKS
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import packing

_SHARED_WIDTH = 64
"""Attention costs the square of a row's width, so only sequences up to this long share rows."""


@dataclass(frozen=True)
class RowsEngine:
    spec: ModelSpec
    model: Callable[[Tensors], Array]
    budget: int
    """Tokens in one call of the model."""
    likeness: float
    """The shortest sequence of a call as a share of the longest; the rest is padding."""
    progress: Callable[[], None]
    widest_tried: int = 0
    """Shared rows take the width up to this that leaves least padding."""

    def start(self, batch: Packed) -> Callable[[], Array]:
        spec, starts, lengths = self.spec, batch.starts, batch.lengths
        counts = np.add.reduceat(batch.has_output, starts, dtype=np.int64)
        firsts = starts_of(counts)
        values = np.empty((counts.sum(), *spec.value_shape), np.float32)
        shared = 0 if spec.padded else min(_SHARED_WIDTH, spec.window)
        for chosen in packing.groups(lengths, self.budget, self.likeness, max(shared, 16)):
            sizes = lengths[chosen]
            narrowest = 2 if spec.ragged else max(spec.widths[0], CAUSAL_BLOCKS)
            width = max(int(sizes[0]), min(int(sizes.sum()), shared), narrowest)
            placement = (packing.pack if shared else packing.one_a_row)(sizes, width)
            if self.widest_tried and placement.rows > 1 and sizes[0] <= shared:
                widths = range(
                    max(int(sizes[0]), narrowest), min(self.widest_tried, spec.window) + 1
                )
                tried = map(partial(packing.pack, sizes), widths)
                placement = min(tried, key=lambda each: each.rows * each.width)
            inputs, slots = placement.write(batch.take(ranges(starts[chosen], sizes)), spec)
            outputs = self.model(inputs).reshape(-1, *spec.value_shape)
            values[ranges(firsts[chosen], counts[chosen])] = outputs[slots]
            self.progress()
        return lambda: values
