"""Matrix products, with the norm before them and whatever comes after them folded in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.activations import GATED, REFERENCES, activate, pairs
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Stream, moments, moments_reference, store_sums
from wayra_core.engines.cuda.kernels.tiles import load_tile, product, source, store_tile, tile_at

_WIDE = 256
"""A tile this wide is added to the stream in halves. Whole, it would not fit in the registers."""


@dataclass(frozen=True, slots=True)
class Affine:
    """A matrix `[out, in]` or a norm's gain, and a float32 bias."""

    weight: Tensor
    bias: Tensor | None

    def rearranged(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With the same change to the outputs of the weight and of the bias."""
        return type(self)(change(self.weight), None if self.bias is None else change(self.bias))

    def reference(self, x: Tensor, scale: Tensor | float = 1.0) -> Tensor:
        result = (x @ self.weight.to(x.dtype).T) * scale
        return result if self.bias is None else result + self.bias.to(x.dtype)


@dataclass(frozen=True, slots=True)
class Rotary:
    table: Tensor
    """`[positions, head size]`: cosine and sine in turn."""
    positions: Tensor
    columns: int
    """How many outputs are rotated: the queries and the keys."""
    gains: Tensor | None = None
    eps: float = 0.0
    """With a gain for each of those outputs, each head first passes through an RMSNorm."""


def linear_reference(
    x: Tensor, scale: Tensor | float, affine: Affine, activation: str | None, rotary: Rotary | None
) -> Tensor:
    result = affine.reference(x, scale)
    if rotary:
        table = rotary.table[rotary.positions.long()].repeat(
            1, rotary.columns // rotary.table.shape[1]
        )
        cos, sin = table[:, 0::2].to(x.dtype), table[:, 1::2].to(x.dtype)
        heads = result[:, : rotary.columns]
        if rotary.gains is not None:
            each = heads.unflatten(1, (-1, rotary.table.shape[1]))
            heads = torch.rms_norm(each, each.shape[-1:], eps=rotary.eps).flatten(1)
            heads = heads * rotary.gains.to(x.dtype)
        even, odd = heads[:, 0::2], heads[:, 1::2]
        rotated = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
        result = torch.cat([rotated.flatten(1), result[:, rotary.columns :]], dim=1)
    if activation in GATED:
        return REFERENCES[GATED[activation]](result[:, 0::2]) * result[:, 1::2]
    return REFERENCES[activation](result)


def linear(
    x: Stream | Tensor,
    affine: Affine,
    activation: str | None = None,
    rotary: Rotary | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """A stream's rows are divided by their deviation; the rest of its norm is in the weights."""
    stream, values = (x, x.values) if isinstance(x, Stream) else (None, x)
    rows, (n, k) = values.shape[0], affine.weight.shape
    head, shrink = rotary.table.shape[1] if rotary else 0, 2 if activation in GATED else 1
    t = tiles.choose("linear" if dtype is None else "classifier", values, head)
    out = torch.empty(rows, n // shrink, dtype=dtype or values.dtype, device=values.device)
    half = values.element_size() == 2
    launch(_linear, t.grid(triton.cdiv(rows, t.m) * triton.cdiv(n, t.n)))(
        source(values, t.m, t.k, t.tma), source(affine.weight, t.n, t.k, t.tma), affine.bias,
        source(out, t.m, t.n // shrink, t.tma), stream and stream.sums,
        rotary and rotary.table, rotary and rotary.positions, rotary and rotary.gains, rows,
        N=n, K=k, NORM=stream and stream.description, ROTATED=rotary and rotary.columns, HEAD=head,
        HEAD_EPS=rotary and rotary.eps, ACTIVATION=GATED.get(activation or "", activation),
        GATE=shrink == 2, HALF=half, FAST=half and tiles.describe(values.device).real,
        BM=t.m, BN=t.n, BK=t.k, GROUP=t.group, num_warps=t.warps, num_stages=t.stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def _linear(
    x, weight, bias, out, sums, table, positions, gains, rows,
    N: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr, ROTATED: tl.constexpr, HEAD: tl.constexpr,
    HEAD_EPS: tl.constexpr, ACTIVATION: tl.constexpr, GATE: tl.constexpr,
    HALF: tl.constexpr, FAST: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
    GROUP: tl.constexpr,
):  # fmt: skip
    # Flattened, the next tile's loads start while this one is still being finished.
    count = tl.cdiv(rows, BM) * tl.cdiv(N, BN)
    for number in tl.range(tl.program_id(0), count, tl.num_programs(0), flatten=True):
        block, part = tile_at(number, tl.cdiv(rows, BM), tl.cdiv(N, BN), GROUP)
        row, column = block * BM, part * BN
        down, across = row + tl.arange(0, BM), column + tl.arange(0, BN)
        tile = product(x, weight, row, column, rows, N, K, BM, BN, BK)
        if sums is not None:
            _, scale = moments(sums, down, rows, K, NORM)
            tile *= scale[:, None]
        if bias is not None:
            tile += tl.load(bias + across, across < N, other=0.0)[None, :]
        if gains is not None:
            tile = _heads_normed(tile, gains, column, ROTATED, HEAD, HEAD_EPS)
        if table is not None:
            rotated = _rotated(tile, table, tl.load(positions + down, down < rows, other=0), HEAD)
            tile = tl.where(across[None, :] < ROTATED, rotated, tile)
        if GATE:
            gate, up = pairs(tile)
            tile = activate(gate, ACTIVATION, HALF, FAST) * up
            store_tile(out, row, column // 2, rows, N // 2, tile)
        else:
            store_tile(out, row, column, rows, N, activate(tile, ACTIVATION, HALF, FAST))


@triton.jit
def _heads_normed(
    tile, gains, column, NORMED: tl.constexpr, HEAD: tl.constexpr, EPS: tl.constexpr
):  # fmt: skip
    """The columns from `NORMED` on are values, and stay as they are."""
    heads = tl.reshape(tile, (tile.shape[0], tile.shape[1] // HEAD, HEAD))
    scale = tl.rsqrt(tl.sum(heads * heads, 2) * (1 / HEAD) + EPS)
    scale = tl.where(column + tl.arange(0, heads.shape[1])[None, :] * HEAD < NORMED, scale, 1.0)
    across = column + tl.arange(0, tile.shape[1])
    gain = tl.load(gains + across, across < NORMED, other=1.0)
    return tl.reshape(heads * scale[:, :, None], tile.shape) * gain[None, :]


@triton.jit
def _rotated(tile, table, position, HEAD: tl.constexpr):
    """The tile's heads share one look-up."""
    cos, sin = pairs(tl.load(table + position[:, None] * HEAD + tl.arange(0, HEAD)[None, :]))
    cos, sin = cos[:, None, :], sin[:, None, :]
    even, odd = tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // HEAD, HEAD // 2, 2)))
    return tl.reshape(tl.join(even * cos - odd * sin, odd * cos + even * sin), tile.shape)


def add_linear_reference(
    values: Tensor, stream: Stream, norm: Affine | None, x: Tensor, affine: Affine
) -> Tensor:
    if norm is not None and norm.bias is not None:
        mean, scale = moments_reference(values, stream.norm)
        values = (values - mean) * scale * norm.weight.to(x.dtype) + norm.bias.to(x.dtype)
    return values + affine.reference(x)


def add_linear(stream: Stream, norm: Affine | None, x: Tensor, affine: Affine) -> Stream:
    """The stream, through `norm` if one is given, plus a product."""
    rows, (n, k) = x.shape[0], affine.weight.shape
    t = tiles.choose("add_linear" if n % _WIDE else "add_linear_wide", x)
    parts, piece = triton.cdiv(n, t.n), min(t.n, _WIDE // 2)
    out = Stream.empty(stream.values, rows, parts, stream.norm)
    launch(_add_linear, t.grid(triton.cdiv(rows, t.m) * parts))(
        source(x, t.m, t.k, t.tma), source(affine.weight, t.n, t.k, t.tma), affine.bias,
        source(stream.values, t.m, piece, t.tma), norm and stream.sums,
        norm and norm.weight, norm and norm.bias,
        source(out.values, t.m, piece, t.tma), out.sums, rows,
        N=n, K=k, NORM=norm and stream.description, CENTERED=stream.norm.centered,
        BM=t.m, BN=t.n, BK=t.k, PIECE=piece, num_warps=t.warps, num_stages=t.stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["rows"])
def _add_linear(
    x, weight, bias, residual, sums, gain, shift, out, out_sums, rows,
    N: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr, CENTERED: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PIECE: tl.constexpr,
):  # fmt: skip
    count = tl.cdiv(rows, BM) * tl.cdiv(N, BN)
    for number in tl.range(tl.program_id(0), count, tl.num_programs(0), flatten=True):
        row, part = number // tl.cdiv(N, BN) * BM, number % tl.cdiv(N, BN)
        down = row + tl.arange(0, BM)
        whole = product(x, weight, row, part * BN, rows, N, K, BM, BN, BK)
        pieces = (whole,) if PIECE == BN else _halves(whole)
        if sums is not None:
            mean, scale = moments(sums, down, rows, N, NORM)
        total, squares = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
        for piece in tl.static_range(BN // PIECE):
            column = part * BN + piece * PIECE
            across = column + tl.arange(0, PIECE)
            before = load_tile(residual, row, column, rows, N, BM, PIECE).to(tl.float32)
            if sums is not None:
                before = (before - mean[:, None]) * scale[:, None]
                before *= tl.load(gain + across, across < N, other=0.0)[None, :]
                before += tl.load(shift + across, across < N, other=0.0)[None, :]
            tile = pieces[piece] + before
            if bias is not None:
                tile += tl.load(bias + across, across < N, other=0.0)[None, :]
            store_tile(out, row, column, rows, N, tile)
            total, squares = total + tl.sum(tile, 1), squares + tl.sum(tile * tile, 1)
        store_sums(out_sums, part, down, rows, total, squares, CENTERED)


@triton.jit
def _halves(tile):
    """The left and the right one. Each thread holds some of both, so this moves no data."""
    return tl.split(tl.permute(tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2)), (0, 2, 1)))
