"""Rounding the operands of a matrix product to 8-bit floats, which a GPU multiplies twice as fast.

The format is E4M3, which has three bits of mantissa and reaches 448. Each row of either operand is
divided by a *scale* of its own, so that its largest value becomes 448. The product of two rows is
then multiplied by both their scales. A token's result so depends on no other token in its batch.

Weights are rounded once, when they are loaded. Activations are rounded by the kernel here, just
before each product. It can't be fused into the kernel that wrote them, whose programs each hold
only some of a row's columns. The grid has one program for each `BLOCK_M` whole rows.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Stream, mean_and_rstd
from wayra_core.engines.cuda.kernels.tile_ops import load_tile, store_tile
from wayra_core.engines.cuda.kernels.tiles import whole_row_tile

WIDTH_MULTIPLE = 16
"""Hopper's copy engine needs each row of a matrix to begin at a multiple of 16 bytes."""
_LARGEST = tl.constexpr(448.0)
_LEAST_SCALE = tl.constexpr(1e-20)
"""A row of zeros gets this scale, so that nothing is divided by zero."""
_ELEMENTS_PER_WARP = 1024
_MAX_WARPS = 16


class Rounded(NamedTuple):
    """A matrix in float8. Its row `i` stands for `values[i] * scales[i]`."""

    values: Tensor
    scales: Tensor

    def widened(self) -> Tensor:
        """Return the float32 matrix that this stands for."""
        return self.values.float() * self.scales[:, None]


def reference(matrix: Tensor) -> Rounded:
    """Compute in PyTorch what `round_rows` returns for a plain tensor. Weights are rounded so."""
    matrix = matrix.float()
    scales = matrix.abs().amax(dim=1) / _LARGEST.value + _LEAST_SCALE.value
    return Rounded((matrix / scales[:, None]).to(torch.float8_e4m3fn).contiguous(), scales)


def round_rows(x: Stream | Tensor) -> Rounded:
    """Round activations. A `Stream` is read through its norm, which goes into the scales."""
    if isinstance(x, Stream):
        values, sums, norm_constants = x.values, x.sums, x.norm_constants
    else:
        values, sums, norm_constants = x, None, None
    num_rows, width = values.shape
    out = torch.empty_like(values, dtype=torch.float8_e4m3fn)
    scales = torch.empty(num_rows, dtype=torch.float32, device=values.device)
    block_m, block_n = whole_row_tile(width)
    launch(_round_rows, (triton.cdiv(num_rows, block_m),))(
        values, sums, out, scales, num_rows,
        WIDTH=width, NORM=norm_constants, BLOCK_M=block_m, BLOCK_N=block_n,
        num_warps=min(block_m * block_n // _ELEMENTS_PER_WARP, _MAX_WARPS),
    )  # fmt: skip
    return Rounded(out, scales)


@triton.jit(do_not_specialize=["num_rows"])
def _round_rows(
    x, sums, out, scales, num_rows,
    WIDTH: tl.constexpr, NORM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    tile = load_tile(x, first_row, 0, num_rows, WIDTH, BLOCK_M, BLOCK_N).to(tl.float32)
    # A row that has overflowed gets an infinite scale, and so its results are NaN.
    scale = tl.max(tl.abs(tile), 1) * (1 / _LARGEST) + _LEAST_SCALE
    store_tile(out, first_row, 0, num_rows, WIDTH, tile * (1 / scale)[:, None])
    if sums is not None:
        _, rstd = mean_and_rstd(sums, rows, num_rows, WIDTH, NORM)
        scale *= rstd
    tl.store(scales + rows, scale, rows < num_rows)


@triton.jit
def rescale(tile, row_scales, column_scales, rows, columns, num_rows, N: tl.constexpr):
    """Multiply a tile of the product of two float8 matrices by the scales of both."""
    of_rows = tl.load(row_scales + rows, rows < num_rows, other=0.0)
    of_columns = tl.load(column_scales + columns, columns < N, other=0.0)
    return tile * of_rows[:, None] * of_columns[None, :]
