"""Adding a block's output to the stream through a norm, which needs the whole of each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Stream, store_sums
from wayra_core.engines.cuda.kernels.tiles import load_tile, store_tile, whole_rows


def reference(values: Tensor, x: Tensor, gains: Tensor, eps: float) -> Tensor:
    return values + torch.rms_norm(x, x.shape[1:], gains.to(x.dtype), eps)


def add_normed(stream: Stream, x: Tensor, gains: Tensor, eps: float) -> Stream:
    """The stream, plus the RMSNorm of `x`."""
    (rows, width), out = x.shape, Stream.empty(x, len(x), 1, stream.norm)
    each, block = whole_rows(width)
    launch(_add_normed, (triton.cdiv(rows, each),))(
        stream.values, x, gains, out.values, out.sums, rows,
        WIDTH=width, EPS=eps, CENTERED=stream.norm.centered, BM=each, BN=block,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def _add_normed(
    residual, x, gains, out, sums, rows,
    WIDTH: tl.constexpr, EPS: tl.constexpr, CENTERED: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    row, across = tl.program_id(0) * BM, tl.arange(0, BN)
    tile = load_tile(x, row, 0, rows, WIDTH, BM, BN).to(tl.float32)
    tile *= tl.rsqrt(tl.sum(tile * tile, 1) * (1 / WIDTH) + EPS)[:, None]
    tile *= tl.load(gains + across, across < WIDTH, other=0.0)[None, :]
    tile += load_tile(residual, row, 0, rows, WIDTH, BM, BN).to(tl.float32)
    store_tile(out, row, 0, rows, WIDTH, tile)
    down = row + tl.arange(0, BM)
    store_sums(sums, 0, down, rows, tl.sum(tile, 1), tl.sum(tile * tile, 1), CENTERED)
