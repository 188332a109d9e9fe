"""The kernel that averages each sequence's hidden states, for classifiers that use mean pooling.

Its input is the residual stream, `[tokens, hidden]`, in which sequences lie end to end. Each row is
first normalized, from the sums that the stream carries. The final norm's gain and bias are not
applied here, since they are folded into the matrix that reads the result.

The output is `[sequences, hidden]`. The grid has a program for each sequence and each `BLOCK_N`
columns, which walks down its sequence `BLOCK_M` rows at a time.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import (
    Norm,
    Stream,
    mean_and_rstd,
    mean_and_rstd_reference,
)
from wayra_core.engines.cuda.kernels.tile_ops import load_tile

_BLOCK_M = 64
_BLOCK_N = 64


def reference(values: Tensor, norm: Norm, starts: Tensor, sequence_ends: Tensor) -> Tensor:
    """Compute in PyTorch what `mean_pool` returns."""
    mean, rstd = mean_and_rstd_reference(values, norm)
    normed = (values - mean) * rstd
    means = [normed[start : sequence_ends[start]].mean(dim=0) for start in starts.tolist()]
    return torch.stack(means)


def mean_pool(stream: Stream, starts: Tensor, sequence_ends: Tensor) -> Tensor:
    """Return the mean normalized row of each sequence.

    `starts` has the index of each sequence's first token. `sequence_ends` has an entry for every
    token: the index just past the end of its sequence.
    """
    num_rows, width = stream.values.shape
    out = stream.values.new_empty(len(starts), width)
    launch(_mean_pool, (len(starts), triton.cdiv(width, _BLOCK_N)))(
        stream.values, stream.sums, starts, sequence_ends, out, num_rows,
        WIDTH=width, NORM=stream.norm_constants, BLOCK_M=_BLOCK_M, BLOCK_N=_BLOCK_N,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["num_rows"])
def _mean_pool(
    values, sums, starts, sequence_ends, out, num_rows,
    WIDTH: tl.constexpr, NORM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    sequence = tl.program_id(0)
    first_column = tl.program_id(1) * BLOCK_N
    start = tl.load(starts + sequence)
    end = tl.load(sequence_ends + start)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first_row in range(start, end, BLOCK_M):
        rows = first_row + tl.arange(0, BLOCK_M)
        mean, rstd = mean_and_rstd(sums, rows, num_rows, WIDTH, NORM)
        tile = load_tile(values, first_row, first_column, end, WIDTH, BLOCK_M, BLOCK_N)
        tile = tile.to(tl.float32)
        total += tl.where(rows[:, None] < end, (tile - mean[:, None]) * rstd[:, None], 0.0)
    columns = first_column + tl.arange(0, BLOCK_N)
    pooled = (tl.sum(total, 0) / (end - start)).to(out.dtype.element_ty)
    tl.store(out + sequence * WIDTH + columns, pooled, columns < WIDTH)
