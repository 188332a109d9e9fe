"""An engine for any model that takes padded `[rows, width]` tensors.

A batch arrives as sequences laid end to end. `RowsEngine` sorts them into groups of similar length,
lays each group out in rows, calls the model on it, and puts the outputs back in the batch's order.
The `cpu` engine uses it around an ONNX Runtime session, and the eager engine around PyTorch.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wayra_core.arrays import Array, Tensors, concat_ranges, starts_of
from wayra_core.engines.shapes import CAUSAL_BLOCKS
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed
from wayra_core.pipeline import packing

_MAX_SHARED_WIDTH = 64
"""Attention costs the square of a row's width, so only sequences up to this long share rows."""
_SHORT_SEQUENCE_TOKENS = 16
"""Sequences up to this long may always be grouped together, however their lengths differ."""
_MIN_EAGER_WIDTH = 2
_HOST_OUT_OF_MEMORY = re.compile("DefaultCPUAllocator: |Failed to allocate memory|bad.alloc")
"""On a CPU, PyTorch and ONNX Runtime have no class for that error, only these words."""


@dataclass(frozen=True)
class RowsEngine:
    """Lays packed tokens out in padded rows, runs the model, and gathers its outputs."""

    spec: ModelSpec
    model: Callable[[Tensors], Array]
    """Runs the model on its named inputs, and returns an output for each slot of each row.

    A model that `spec.is_estimator` marks has one sequence in each row, and an output for each row.
    """
    max_tokens_per_call: int
    min_length_ratio: float
    """A call's shortest sequence is at least this share of its longest, which bounds padding."""
    progress: Callable[[], None]
    """This is called after each call of the model, to show that a long batch is not stuck."""
    max_searched_width: int = 0
    """If not 0, each width up to this is tried for shared rows, to find the least padding."""

    def start(self, batch: Packed) -> Callable[[], Array]:
        """Compute the whole batch now, and return a function that gives its outputs."""
        spec = self.spec
        starts, lengths = batch.starts, batch.lengths
        output_counts = np.add.reduceat(batch.has_output, starts, dtype=np.int64)
        output_starts = starts_of(output_counts)
        results = np.empty((output_counts.sum(), *spec.value_shape), np.float32)

        shared_width = 0 if spec.is_estimator else min(_MAX_SHARED_WIDTH, spec.window)
        short_length = max(shared_width, _SHORT_SEQUENCE_TOKENS)
        groups = packing.group_by_length(
            lengths, self.max_tokens_per_call, self.min_length_ratio, short_length
        )
        for sequences in groups:
            group_lengths = lengths[sequences]
            group = batch.take(concat_ranges(starts[sequences], group_lengths))
            inputs, output_indices = self._lay_out(group_lengths, shared_width).write(group, spec)
            outputs = self._run(inputs).reshape(-1, *spec.value_shape)
            destinations = concat_ranges(output_starts[sequences], output_counts[sequences])
            results[destinations] = outputs[output_indices]
            self.progress()
        return lambda: results

    def _run(self, inputs: Tensors) -> Array:
        """Run the model, and raise `MemoryError` if the host has no room for these rows."""
        try:
            return self.model(inputs)
        except Exception as error:
            if _HOST_OUT_OF_MEMORY.search(str(error)):
                raise MemoryError from None
            raise

    def _lay_out(self, lengths: Array, shared_width: int) -> packing.Placement:
        """Choose the rows for sequences of these lengths, which come longest first.

        Short sequences share rows of `shared_width` tokens. If that is 0, each has its own row.
        """
        spec = self.spec
        # A spec that is not ragged belongs to an exported graph, which has a least width.
        min_width = _MIN_EAGER_WIDTH if spec.ragged else max(spec.widths[0], CAUSAL_BLOCKS)
        longest = int(lengths[0])
        min_width = max(min_width, longest)
        if not shared_width:
            return packing.one_per_row(lengths, min_width)

        placement = packing.pack(lengths, max(min_width, min(int(lengths.sum()), shared_width)))
        if self.max_searched_width and placement.rows > 1 and longest <= shared_width:
            widths = range(min_width, min(self.max_searched_width, spec.window) + 1)
            candidates = (packing.pack(lengths, width) for width in widths)
            placement = min(candidates, key=lambda candidate: candidate.rows * candidate.width)
        return placement
