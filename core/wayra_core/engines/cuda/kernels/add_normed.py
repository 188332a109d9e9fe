"""The kernel that passes a block's output through RMSNorm, and adds it to the residual stream.

Gemma has such a norm after each attention and MLP block. It needs whole rows, so it can't be fused
into the matrix product before it, whose programs each hold only some columns.

All matrices are `[tokens, hidden]`. The grid has one program for each `BLOCK_M` whole rows. Like
every kernel that writes the stream, this one also stores each new row's sum and sum of squares,
from which the stream's next reader applies its own norm.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Stream, store_sums
from wayra_core.engines.cuda.kernels.tile_ops import load_tile, store_tile
from wayra_core.engines.cuda.kernels.tiles import whole_row_tile


def reference(residual: Tensor, x: Tensor, gains: Tensor, eps: float) -> Tensor:
    """Compute in PyTorch the values of the stream that `add_normed` returns."""
    return residual + torch.rms_norm(x, x.shape[1:], gains.to(x.dtype), eps)


def add_normed(stream: Stream, x: Tensor, gains: Tensor, eps: float) -> Stream:
    """Return a new stream: `stream` plus the RMSNorm of `x`, which has these gains and epsilon."""
    num_rows, width = x.shape
    out = Stream.empty(x, num_rows, 1, stream.norm)
    block_m, block_n = whole_row_tile(width)
    launch(_add_normed, (triton.cdiv(num_rows, block_m),))(
        stream.values, x, gains, out.values, out.sums, num_rows,
        WIDTH=width, EPS=eps, SUBTRACT_MEAN=stream.norm.subtracts_mean,
        BLOCK_M=block_m, BLOCK_N=block_n,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["num_rows"])
def _add_normed(
    residual, x, gains, out, out_sums, num_rows,
    WIDTH: tl.constexpr, EPS: tl.constexpr, SUBTRACT_MEAN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    columns = tl.arange(0, BLOCK_N)
    tile = load_tile(x, first_row, 0, num_rows, WIDTH, BLOCK_M, BLOCK_N).to(tl.float32)
    tile *= tl.rsqrt(tl.sum(tile * tile, 1) * (1 / WIDTH) + EPS)[:, None]
    tile *= tl.load(gains + columns, columns < WIDTH, other=0.0)[None, :]
    tile += load_tile(residual, first_row, 0, num_rows, WIDTH, BLOCK_M, BLOCK_N).to(tl.float32)
    store_tile(out, first_row, 0, num_rows, WIDTH, tile)
    rows = first_row + tl.arange(0, BLOCK_M)
    store_sums(out_sums, 0, rows, num_rows, tl.sum(tile, 1), tl.sum(tile * tile, 1), SUBTRACT_MEAN)
