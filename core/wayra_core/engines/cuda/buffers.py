"""The host memory through which `KernelEngine` sends a batch to the GPU and gets its outputs back.

The memory is pinned, so that copies don't block the CPU, and it is allocated once and reused. All
of a batch's arguments go in one int32 matrix, so that they take a single copy. The matrix has a
column for each token, and these rows:

    0  Token ids.
    1  Positions, which restart at 0 for each sequence.
    2  Extras: a language model's target ids, or a classifier's token types.
    3  The index just past each token's sequence. Only classifiers use it.
    4  The indices of the tokens whose outputs are wanted. Only its first entries count.

Several continuations, or *branches*, may follow one copy of a context. A branch begins where the
positions fall back to some `p` above 0, and its *shared prefix* is the first `p` tokens of its
sequence. A batch with branches has three more rows:

    5  Each token's offset within its branch.
    6  The index where its shared prefix starts.
    7  The index where its shared prefix ends.
"""

import math

import numpy as np
import torch
from torch import Tensor

from wayra_core.arrays import Array
from wayra_core.engines.cuda.folding import padded_label_count
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Packed

_SEQUENCE_ENDS_ROW = 3
_OUTPUT_INDICES_ROW = 4
_BASIC_ROWS = 5
_ALL_ROWS = 8
_ROW_ALIGNMENT = 16
"""Rows are padded to a multiple of this. An unaligned argument would compile another kernel."""


class HostBuffers:
    """Room for the arguments and outputs of one batch, of up to these sizes."""

    def __init__(self, spec: ModelSpec, max_tokens: int, max_outputs: int, on_gpu: bool) -> None:
        self._spec = spec
        input_size = _ALL_ROWS * _row_length(max_tokens)
        output_shape = [max_outputs, *map(padded_label_count, spec.value_shape)]
        # The dtype and device are spelled out, since a caller may have changed PyTorch's defaults.
        self._inputs = torch.zeros(input_size, dtype=torch.int32, device="cpu", pin_memory=on_gpu)
        self._outputs = torch.zeros(
            output_shape, dtype=torch.float32, device="cpu", pin_memory=on_gpu
        )
        self._input_array = self._inputs.numpy()
        self._output_array = self._outputs.numpy()
        self._done = torch.cuda.Event() if on_gpu else None

    def write(self, batch: Packed, output_indices: Array, num_tokens: int) -> None:
        """Write rows 0 to 4, and fill the batch up to `num_tokens` with sequences of one token."""
        matrix = self._matrix(_BASIC_ROWS, num_tokens)
        batch_size = len(batch)
        matrix[:3, :batch_size] = batch.table
        matrix[:3, batch_size:] = 0
        if self._spec.head != "next_token":
            lengths = batch.lengths
            matrix[_SEQUENCE_ENDS_ROW, :batch_size] = lengths.cumsum().repeat(lengths)
            matrix[_SEQUENCE_ENDS_ROW, batch_size:] = np.arange(batch_size, matrix.shape[1]) + 1
        matrix[_OUTPUT_INDICES_ROW, : len(output_indices)] = output_indices
        # A CUDA graph's spare outputs read the last token, which is the least work to pool from.
        matrix[_OUTPUT_INDICES_ROW, len(output_indices) :] = num_tokens - 1

    def write_shared_prefix(self, positions: Array) -> None:
        """Write rows 5 to 7, for a batch with these positions."""
        num_tokens = len(positions)
        index = np.arange(num_tokens)
        begins_branch = np.diff(positions, prepend=0) != 1
        # A running maximum gives each token the index of the latest beginning.
        offsets = index - np.maximum.accumulate(index * begins_branch)
        prefix_starts = np.maximum.accumulate(index * (positions == 0))
        prefix_ends = prefix_starts + positions - offsets
        matrix = self._matrix(_ALL_ROWS, num_tokens)
        matrix[_BASIC_ROWS:, :num_tokens] = offsets, prefix_starts, prefix_ends

    def upload(
        self, device: torch.device, num_tokens: int, num_outputs: int, shared_prefix: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        """Start copying the matrix to `device`, and return it as the model's arguments.

        They are rows 0 to 4, and then rows 5 to 7 as one tensor or None.
        """
        num_rows = _ALL_ROWS if shared_prefix else _BASIC_ROWS
        staged = self._inputs[: num_rows * _row_length(num_tokens)]
        matrix = staged.to(device, non_blocking=True).view(num_rows, -1)
        ids, positions, extras, sequence_ends = matrix[:_OUTPUT_INDICES_ROW, :num_tokens]
        output_indices = matrix[_OUTPUT_INDICES_ROW, :num_outputs]
        prefix_rows = matrix[_BASIC_ROWS:, :num_tokens] if shared_prefix else None
        return ids, positions, extras, sequence_ends, output_indices, prefix_rows

    def download(self, outputs: Tensor) -> None:
        """Start copying the model's outputs back from the device."""
        self._outputs[: len(outputs)].copy_(outputs, non_blocking=True)

    def record_done(self) -> None:
        """Mark the end of the GPU's work with these buffers, on the current stream."""
        if self._done is not None:
            self._done.record()

    def read(self, num_outputs: int) -> Array:
        """Wait for the last `record_done`, and return a copy of the outputs with no padding."""
        if self._done is not None:
            self._done.synchronize()
        outputs: Array = self._output_array[:num_outputs]
        if outputs.ndim == 2:
            outputs = outputs[:, : len(self._spec.labels)]
        return outputs.copy()

    def _matrix(self, num_rows: int, num_tokens: int) -> Array:
        return self._input_array[: num_rows * _row_length(num_tokens)].reshape(num_rows, -1)


def _row_length(num_tokens: int) -> int:
    return math.ceil(num_tokens / _ROW_ALIGNMENT) * _ROW_ALIGNMENT
