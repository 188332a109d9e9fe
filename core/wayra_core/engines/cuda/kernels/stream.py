"""The residual stream: the hidden states to which each attention and MLP block adds its output.

No kernel is launched just to apply LayerNorm or RMSNorm to the stream. The work is divided:

1. The kernel that writes the stream also writes each row's sum and sum of squares. A row may be
   written by several programs, so each stores the sums of its own columns, as one *part*.
2. The kernel that reads the stream adds up the parts, which gives the row's mean and `rstd` (one
   over its standard deviation). It multiplies its own result for that row by `rstd`.
3. The norm's gain and bias, and the subtraction of the mean, are folded into the reader's weights
   when the model is loaded.
"""

from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.models.structure import NormType


@dataclass(frozen=True, slots=True)
class Norm:
    """The kind of norm through which the stream is read."""

    norm_type: NormType
    eps: float

    @property
    def subtracts_mean(self) -> bool:
        return self.norm_type == "layer_norm"


@dataclass(frozen=True, slots=True)
class Stream:
    """The hidden states of a pass, with the sums that the next norm needs."""

    values: Tensor
    """`[rows, hidden]`, with a row for each token, before any norm."""
    sums: Tensor
    """float32 `[parts, rows, 2]`: the sum and the sum of squares of each part of each row.

    RMSNorm needs only the squares, so its plain sums are left unwritten.
    """
    norm: Norm

    @classmethod
    def empty(cls, like: Tensor, num_rows: int, num_parts: int, norm: Norm) -> Self:
        """Allocate a stream with the width, dtype and device of `like`, for a kernel to fill."""
        sums = torch.empty(num_parts, num_rows, 2, dtype=torch.float32, device=like.device)
        return cls(like.new_empty(num_rows, like.shape[1]), sums, norm)

    @property
    def norm_constants(self) -> tuple[int, bool, float]:
        """The compile-time argument `NORM` of `mean_and_rstd`, for this stream."""
        return self.sums.shape[0], self.norm.subtracts_mean, self.norm.eps

    def take(self, rows: Tensor) -> Self:
        """Return a stream of only the rows at these indices."""
        return type(self)(
            self.values.index_select(0, rows), self.sums.index_select(1, rows), self.norm
        )


def mean_and_rstd_reference(values: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    """Compute in PyTorch what `mean_and_rstd` does, as two `[rows, 1]` tensors."""
    mean = values.mean(dim=1, keepdim=True)
    if not norm.subtracts_mean:
        mean = torch.zeros_like(mean)
    variance = (values - mean).square().mean(dim=1, keepdim=True)
    return mean, (variance + norm.eps).rsqrt()


@triton.jit
def mean_and_rstd(sums, rows, num_rows, WIDTH: tl.constexpr, NORM: tl.constexpr):
    """Return the mean (0 for RMSNorm) and `rstd` of the stream's rows at the indices `rows`."""
    NUM_PARTS: tl.constexpr = NORM[0]
    SUBTRACT_MEAN: tl.constexpr = NORM[1]
    EPS: tl.constexpr = NORM[2]
    # Rows past the end read the last row, which saves a mask. Their results are never stored.
    pointers = sums + 2 * tl.minimum(rows, num_rows - 1)
    mean = tl.zeros(rows.shape, tl.float32)
    sum_of_squares = tl.zeros(rows.shape, tl.float32)
    for part in tl.static_range(NUM_PARTS):
        if SUBTRACT_MEAN:
            mean += tl.load(pointers + 2 * part * num_rows)
        sum_of_squares += tl.load(pointers + 2 * part * num_rows + 1)
    mean *= 1 / WIDTH
    variance = tl.maximum(sum_of_squares * (1 / WIDTH) - mean * mean, 0.0)
    return mean, tl.rsqrt(variance + EPS)


@triton.jit
def store_sums(sums, part, rows, num_rows, row_sum, sum_of_squares, SUBTRACT_MEAN: tl.constexpr):
    """Write one part of `Stream.sums`, for the rows at the indices `rows`."""
    pointers = sums + 2 * (part * num_rows + rows)
    if SUBTRACT_MEAN:
        tl.store(pointers, row_sum, rows < num_rows)
    tl.store(pointers + 1, sum_of_squares, rows < num_rows)
