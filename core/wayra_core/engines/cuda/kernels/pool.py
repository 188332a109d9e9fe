"""The mean of each sequence's rows, after their norm but for its gain and bias."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Norm, Stream, moments, moments_reference
from wayra_core.engines.cuda.kernels.tiles import load_tile

_ROWS, _COLUMNS = 64, 64


def reference(values: Tensor, norm: Norm, starts: Tensor, ends: Tensor) -> Tensor:
    mean, scale = moments_reference(values, norm)
    normed = (values - mean) * scale
    return torch.stack([normed[start : ends[start]].mean(dim=0) for start in starts.tolist()])


def mean_pool(stream: Stream, starts: Tensor, ends: Tensor) -> Tensor:
    """A row for each of `starts`: of the tokens from there up to its entry of `ends`."""
    rows, width = stream.values.shape
    out = stream.values.new_empty(len(starts), width)
    launch(_mean_pool, (len(starts), triton.cdiv(width, _COLUMNS)))(
        stream.values, stream.sums, starts, ends, out, rows,
        WIDTH=width, NORM=stream.description, BM=_ROWS, BN=_COLUMNS,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def _mean_pool(
    values, sums, starts, ends, out, rows,
    WIDTH: tl.constexpr, NORM: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    sequence, column = tl.program_id(0), tl.program_id(1) * BN
    start = tl.load(starts + sequence)
    end = tl.load(ends + start)
    total = tl.zeros((BM, BN), tl.float32)
    for row in range(start, end, BM):
        down = row + tl.arange(0, BM)
        mean, scale = moments(sums, down, rows, WIDTH, NORM)
        tile = load_tile(values, row, column, end, WIDTH, BM, BN).to(tl.float32)
        total += tl.where(down[:, None] < end, (tile - mean[:, None]) * scale[:, None], 0.0)
    across = column + tl.arange(0, BN)
    pooled = (tl.sum(total, 0) / (end - start)).to(out.dtype.element_ty)
    tl.store(out + sequence * WIDTH + across, pooled, across < WIDTH)
