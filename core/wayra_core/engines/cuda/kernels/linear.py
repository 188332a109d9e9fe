"""The matrix product kernel, with the steps before and after a linear layer fused into it.

It computes `x @ weight.T`, for `x` `[tokens, K]` and `weight` `[N, K]`. Each output tile then goes
through these optional steps, in float32, while it is still in registers:

1. Each row is multiplied by `rstd`, one over the deviation of that row of `x`. This completes the
   norm of the residual stream, whose other parts are folded into the weights. In float8, the
   operands' scales take its place.
2. The bias is added.
3. Each query head and key head passes through an RMSNorm, and then through rotary embedding.
4. The activation is applied. A gated one reads pairs of columns, and so halves the output's width.

Each program loops over tiles of `BLOCK_M` by `BLOCK_N` outputs. The grid has either a program for
each tile, or, for a large batch, one for each of the GPU's multiprocessors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import float8, tiles
from wayra_core.engines.cuda.kernels.activations import GATED, REFERENCES, activate, split_even_odd
from wayra_core.engines.cuda.kernels.float8 import rescale
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Stream, mean_and_rstd
from wayra_core.engines.cuda.kernels.tile_ops import (
    grouped_tile,
    matmul_tile,
    matrix_argument,
    store_tile,
)


@dataclass(frozen=True, slots=True)
class Affine:
    """A matrix `[out, in]` or a norm's gain `[out]`, with an optional float32 bias `[out]`."""

    weight: Tensor
    bias: Tensor | None
    scales: Tensor | None = None
    """If the matrix is in float8, the scale of each of its rows."""

    def in_float8(self) -> Self:
        """Round the matrix to float8. Kernels then round the activations that it multiplies too."""
        rounded = float8.reference(self.weight)
        return type(self)(rounded.values, self.bias, rounded.scales)

    def map_outputs(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Apply `change`, which works along the first dimension, to the weight and to the bias."""
        return type(self)(change(self.weight), None if self.bias is None else change(self.bias))

    def reference(self, x: Tensor, rstd: Tensor | float = 1.0) -> Tensor:
        """Compute `x @ weight.T * rstd + bias` in PyTorch."""
        weight = self.weight
        if self.scales is not None:
            x = float8.reference(x).widened().to(x.dtype)
            weight = float8.Rounded(weight, self.scales).widened()
        result = (x @ weight.to(x.dtype).T) * rstd
        return result if self.bias is None else result + self.bias.to(x.dtype)


class Operand(NamedTuple):
    """The activations of a product, with what a kernel needs to know of each of their rows."""

    values: Tensor
    sums: Tensor | None = None
    norm_constants: tuple[int, bool, float] | None = None
    """With `sums`, this gives each row's `rstd`, if the values are a stream's."""
    scales: Tensor | None = None
    """The scale of each row, if the values are in float8. It includes any `rstd`."""

    @classmethod
    def of(cls, x: Stream | Tensor, affine: Affine) -> Self:
        """Prepare `x` to be multiplied by `affine`. For float8, this launches a kernel."""
        if affine.scales is not None:
            rounded = float8.round_rows(x)
            return cls(rounded.values, scales=rounded.scales)
        if isinstance(x, Stream):
            return cls(x.values, x.sums, x.norm_constants)
        return cls(x)


@dataclass(frozen=True, slots=True)
class Rotary:
    """How to rotate the queries and keys of a QKV product. Neighbouring columns rotate together."""

    table: Tensor
    """`[window, head_size]`: for each position, a cosine and then a sine for each pair."""
    positions: Tensor
    """Each token's position."""
    qk_columns: int
    """This many leading outputs are queries and keys. The rest are values, which don't rotate."""
    norm_gains: Tensor | None = None
    """If given, `[qk_columns]` gains of an RMSNorm that each head passes through first."""
    norm_eps: float = 0.0


def reference(
    x: Tensor, rstd: Tensor | float, affine: Affine, activation: str | None, rotary: Rotary | None
) -> Tensor:
    """Compute in PyTorch what `linear` returns."""
    result = affine.reference(x, rstd)
    if rotary:
        rotated = _rotary_reference(result[:, : rotary.qk_columns], rotary)
        result = torch.cat([rotated, result[:, rotary.qk_columns :]], dim=1)
    if activation in GATED:
        return REFERENCES[GATED[activation]](result[:, 0::2]) * result[:, 1::2]
    return REFERENCES[activation](result)


def _rotary_reference(qk: Tensor, rotary: Rotary) -> Tensor:
    head_size = rotary.table.shape[1]
    if rotary.norm_gains is not None:
        heads = qk.unflatten(1, (-1, head_size))
        qk = torch.rms_norm(heads, [head_size], eps=rotary.norm_eps).flatten(1)
        qk = qk * rotary.norm_gains.to(qk.dtype)
    table = rotary.table[rotary.positions.long()].repeat(1, rotary.qk_columns // head_size)
    cos, sin = table[:, 0::2].to(qk.dtype), table[:, 1::2].to(qk.dtype)
    even, odd = qk[:, 0::2], qk[:, 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1).flatten(1)


def linear(
    x: Stream | Tensor,
    affine: Affine,
    activation: str | None = None,
    rotary: Rotary | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Apply a linear layer to `x`, and then any rotation or activation.

    A `Stream` is read through its norm, which must be folded into `affine`. A plain tensor is read
    as it is. Only a classifier's last layer gives a `dtype` for the output, and it gets the small
    tiles that suit a few labels.
    """
    input_dtype = x.values.dtype if isinstance(x, Stream) else x.dtype
    values, sums, norm_constants, row_scales = Operand.of(x, affine)
    if rotary is None:
        table = positions = qk_gains = qk_columns = qk_eps = None
        head_size = 0
    else:
        table, positions, qk_columns = rotary.table, rotary.positions, rotary.qk_columns
        qk_gains, qk_eps = rotary.norm_gains, rotary.norm_eps
        head_size = table.shape[1]
    gated = activation in GATED
    function = GATED[activation] if activation and gated else activation
    columns_per_output = 2 if gated else 1
    half_precision = input_dtype.itemsize == 2

    num_rows = values.shape[0]
    n, k = affine.weight.shape
    config = tiles.choose("linear" if dtype is None else "classifier", values, head_size)
    num_tiles = triton.cdiv(num_rows, config.block_m) * triton.cdiv(n, config.block_n)
    out = torch.empty(
        num_rows, n // columns_per_output, dtype=dtype or input_dtype, device=values.device
    )
    launch(_linear, config.grid(num_tiles))(
        matrix_argument(values, config.block_m, config.block_k, config.tma),
        matrix_argument(affine.weight, config.block_n, config.block_k, config.tma),
        affine.bias,
        matrix_argument(out, config.block_m, config.block_n // columns_per_output, config.tma),
        sums, row_scales, affine.scales, table, positions, qk_gains, num_rows,
        N=n, K=k, NORM=norm_constants, QK_COLUMNS=qk_columns, HEAD_SIZE=head_size, QK_EPS=qk_eps,
        ACTIVATION=function, GATED_OUTPUT=gated,
        HALF_PRECISION=half_precision,
        FAST_TANH=half_precision and not tiles.describe(values.device).interpreted,
        BLOCK_M=config.block_m, BLOCK_N=config.block_n, BLOCK_K=config.block_k,
        GROUP_M=config.group_m, num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["num_rows"])
def _linear(
    x, weight, bias, out, sums, row_scales, column_scales,
    rotary_table, positions, qk_gains, num_rows,
    N: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr,
    QK_COLUMNS: tl.constexpr, HEAD_SIZE: tl.constexpr, QK_EPS: tl.constexpr,
    ACTIVATION: tl.constexpr, GATED_OUTPUT: tl.constexpr,
    HALF_PRECISION: tl.constexpr, FAST_TANH: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
):  # fmt: skip
    num_tiles = tl.cdiv(num_rows, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    # `flatten` lets the next tile's loads start while this tile is still being finished.
    for tile_index in tl.range(tl.program_id(0), num_tiles, tl.num_programs(0), flatten=True):
        tile_m, tile_n = grouped_tile(
            tile_index, tl.cdiv(num_rows, BLOCK_M), tl.cdiv(N, BLOCK_N), GROUP_M
        )
        first_row = tile_m * BLOCK_M
        first_column = tile_n * BLOCK_N
        rows = first_row + tl.arange(0, BLOCK_M)
        columns = first_column + tl.arange(0, BLOCK_N)
        tile = matmul_tile(
            x, weight, first_row, first_column, num_rows, N, K, BLOCK_M, BLOCK_N, BLOCK_K
        )
        if sums is not None:
            _, rstd = mean_and_rstd(sums, rows, num_rows, K, NORM)
            tile *= rstd[:, None]
        if row_scales is not None:
            tile = rescale(tile, row_scales, column_scales, rows, columns, num_rows, N)
        if bias is not None:
            tile += tl.load(bias + columns, columns < N, other=0.0)[None, :]
        if qk_gains is not None:
            tile = _normalize_heads(tile, qk_gains, first_column, QK_COLUMNS, HEAD_SIZE, QK_EPS)
        if rotary_table is not None:
            row_positions = tl.load(positions + rows, rows < num_rows, other=0)
            rotated = _rotate(tile, rotary_table, row_positions, HEAD_SIZE)
            tile = tl.where(columns[None, :] < QK_COLUMNS, rotated, tile)
        if GATED_OUTPUT:
            gate, up = split_even_odd(tile)
            tile = activate(gate, ACTIVATION, HALF_PRECISION, FAST_TANH) * up
            store_tile(out, first_row, first_column // 2, num_rows, N // 2, tile)
        else:
            tile = activate(tile, ACTIVATION, HALF_PRECISION, FAST_TANH)
            store_tile(out, first_row, first_column, num_rows, N, tile)


@triton.jit
def _normalize_heads(
    tile, gains, first_column, QK_COLUMNS: tl.constexpr, HEAD_SIZE: tl.constexpr, EPS: tl.constexpr
):  # fmt: skip
    """Apply RMSNorm to each query head and key head in a tile, and leave value heads unchanged."""
    heads = tl.reshape(tile, (tile.shape[0], tile.shape[1] // HEAD_SIZE, HEAD_SIZE))
    rstd = tl.rsqrt(tl.sum(heads * heads, 2) * (1 / HEAD_SIZE) + EPS)
    head_starts = first_column + tl.arange(0, heads.shape[1])[None, :] * HEAD_SIZE
    rstd = tl.where(head_starts < QK_COLUMNS, rstd, 1.0)
    columns = first_column + tl.arange(0, tile.shape[1])
    gain = tl.load(gains + columns, columns < QK_COLUMNS, other=1.0)
    return tl.reshape(heads * rstd[:, :, None], tile.shape) * gain[None, :]


@triton.jit
def _rotate(tile, table, row_positions, HEAD_SIZE: tl.constexpr):
    """Rotate each pair of neighbouring columns. All heads of a row share one look-up of angles."""
    pointers = table + row_positions[:, None] * HEAD_SIZE + tl.arange(0, HEAD_SIZE)[None, :]
    cos, sin = split_even_odd(tl.load(pointers))
    cos = cos[:, None, :]
    sin = sin[:, None, :]
    pairs = tl.reshape(tile, (tile.shape[0], tile.shape[1] // HEAD_SIZE, HEAD_SIZE // 2, 2))
    even, odd = tl.split(pairs)
    return tl.reshape(tl.join(even * cos - odd * sin, odd * cos + even * sin), tile.shape)
