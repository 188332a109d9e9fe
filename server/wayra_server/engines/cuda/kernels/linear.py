"""Matrix products, with the norm before them and whatever comes after them folded in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_server.engines.cuda.kernels import tiles
from wayra_server.engines.cuda.kernels.activations import REFERENCES, activate, pairs
from wayra_server.engines.cuda.kernels.stream import Stream, moments, moments_reference, store_sums
from wayra_server.engines.cuda.kernels.tiles import load_tile, product, source, store_tile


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
    """How many outputs turn: the queries and the keys."""


def linear_reference(x: Tensor, scale: Tensor | float, affine: Affine, activation: str | None, rotary: Rotary | None) -> Tensor:
    result = affine.reference(x, scale)
    if rotary:
        table = rotary.table[rotary.positions.long()].repeat(1, rotary.columns // rotary.table.shape[1])
        cos, sin = table[:, 0::2].to(x.dtype), table[:, 1::2].to(x.dtype)
        even, odd = result[:, 0 : rotary.columns : 2], result[:, 1 : rotary.columns : 2]
        turned = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
        result = torch.cat([turned.flatten(1), result[:, rotary.columns :]], dim=1)
    return REFERENCES[activation](result)


def linear(x: Stream | Tensor, affine: Affine, activation: str | None = None, rotary: Rotary | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """A stream's rows are divided by their deviation; the rest of its norm is in the weights."""
    stream, values = (x, x.values) if isinstance(x, Stream) else (None, x)
    rows, (n, k) = values.shape[0], affine.weight.shape
    t = tiles.choose("linear", values)
    shrink = 2 if activation == "swiglu" else 1
    out = torch.empty(rows, n // shrink, dtype=dtype or values.dtype, device=values.device)
    count = triton.cdiv(rows, t.m) * triton.cdiv(n, t.n)
    _linear[(min(count, t.persistent * 132) if t.persistent else count,)](
        source(values, t.m, t.k, t.tma), source(affine.weight, t.n, t.k, t.tma), affine.bias,
        source(out, t.m, t.n // shrink, t.tma_out),
        stream and stream.sums, rotary and rotary.table, rotary and rotary.positions, rows,
        N=n, K=k, ACTIVATION=activation,
        PARTS=stream and stream.sums.shape[0], CENTERED=stream and stream.norm.centered, EPS=stream and stream.norm.eps,
        TURNING=rotary and rotary.columns, HEAD=rotary and rotary.table.shape[1],
        HALF=values.element_size() == 2, FAST=values.element_size() == 2 and values.is_cuda,
        BM=t.m, BN=t.n, BK=t.k, TMA=t.tma, TMA_OUT=t.tma_out, PERSISTENT=t.persistent, WS=t.specialize, num_warps=t.warps, num_stages=t.stages,
    )
    return out


@triton.jit
def _linear_tile(tile_id, x, weight, bias, out, sums, table, positions, rows, N: tl.constexpr, K: tl.constexpr, ACTIVATION: tl.constexpr, PARTS: tl.constexpr, CENTERED: tl.constexpr, EPS: tl.constexpr, TURNING: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr, FAST: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TMA: tl.constexpr, TMA_OUT: tl.constexpr, EARLY: tl.constexpr):
    # Columns first: neighbouring programs share their rows of x, and all weights stay in L2.
    row, column = tile_id // tl.cdiv(N, BN) * BM, tile_id % tl.cdiv(N, BN) * BN
    down, across = row + tl.arange(0, BM), column + tl.arange(0, BN)
    if EARLY:
        if sums is not None:
            _, scale = moments(sums, down, rows, K, PARTS, CENTERED, EPS)
    tile = product(x, weight, row, column, rows, N, K, BM, BN, BK, TMA)
    if sums is not None:
        if not EARLY:
            _, scale = moments(sums, down, rows, K, PARTS, CENTERED, EPS)
        tile *= scale[:, None]
    if bias is not None:
        tile += tl.load(bias + across, across < N, other=0.0)[None, :]
    if table is not None:
        position = tl.load(positions + down, down < rows, other=0)
        within = (column + tl.arange(0, BN)) % HEAD if HEAD > BN else tl.arange(0, BN) % HEAD
        cos, sin = pairs(tl.load(table + position[:, None] * HEAD + within[None, :]))
        even, odd = pairs(tile)
        turned = tl.reshape(tl.join(even * cos - odd * sin, odd * cos + even * sin), (BM, BN))
        tile = tl.where(across[None, :] < TURNING, turned, tile)
    tile = activate(tile, ACTIVATION, HALF, FAST)
    SHRINK: tl.constexpr = 2 if ACTIVATION == "swiglu" else 1
    store_tile(out, row, column // SHRINK, rows, N // SHRINK, tile.to(out.dtype if TMA_OUT else out.dtype.element_ty), TMA_OUT)


@triton.jit(do_not_specialize=["rows"])
def _linear(x, weight, bias, out, sums, table, positions, rows, N: tl.constexpr, K: tl.constexpr, ACTIVATION: tl.constexpr, PARTS: tl.constexpr, CENTERED: tl.constexpr, EPS: tl.constexpr, TURNING: tl.constexpr, HEAD: tl.constexpr, HALF: tl.constexpr, FAST: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TMA: tl.constexpr, TMA_OUT: tl.constexpr, PERSISTENT: tl.constexpr, WS: tl.constexpr):
    if PERSISTENT:
        for tile_id in tl.range(tl.program_id(0), tl.cdiv(rows, BM) * tl.cdiv(N, BN), 132 * PERSISTENT, flatten=not WS, warp_specialize=WS):
            _linear_tile(tile_id, x, weight, bias, out, sums, table, positions, rows, N, K, ACTIVATION, PARTS, CENTERED, EPS, TURNING, HEAD, HALF, FAST, BM, BN, BK, TMA, TMA_OUT, False)
    else:
        _linear_tile(tl.program_id(0), x, weight, bias, out, sums, table, positions, rows, N, K, ACTIVATION, PARTS, CENTERED, EPS, TURNING, HEAD, HALF, FAST, BM, BN, BK, TMA, TMA_OUT, True)


def add_linear_reference(values: Tensor, stream: Stream, norm: Affine | None, x: Tensor, affine: Affine) -> Tensor:
    if norm is not None and norm.bias is not None:
        mean, scale = moments_reference(values, stream.norm)
        values = (values - mean) * scale * norm.weight.to(x.dtype) + norm.bias.to(x.dtype)
    return values + affine.reference(x)


def add_linear(stream: Stream, norm: Affine | None, x: Tensor, affine: Affine) -> Stream:
    """The stream, through `norm` if one is given, plus a product."""
    rows, (n, k) = x.shape[0], affine.weight.shape
    t = tiles.choose("add_linear", x)
    out = Stream.empty(stream.values, rows, triton.cdiv(n, t.n), stream.norm)
    count = triton.cdiv(rows, t.m) * triton.cdiv(n, t.n)
    _add_linear[(min(count, t.persistent * 132) if t.persistent else count,)](
        source(x, t.m, t.k, t.tma), source(affine.weight, t.n, t.k, t.tma), affine.bias,
        source(stream.values, t.m, t.n, t.tma_out), norm and stream.sums, norm and norm.weight, norm and norm.bias,
        source(out.values, t.m, t.n, t.tma_out), out.sums, rows,
        N=n, K=k, PARTS=norm and stream.sums.shape[0], CENTERED=stream.norm.centered, EPS=stream.norm.eps,
        BM=t.m, BN=t.n, BK=t.k, TMA=t.tma, TMA_OUT=t.tma_out, PERSISTENT=t.persistent, WS=t.specialize, num_warps=t.warps, num_stages=t.stages,
    )
    return out


@triton.jit
def _add_linear_tile(tile_id, x, weight, bias, residual, sums, gain, shift, out, out_sums, rows, N: tl.constexpr, K: tl.constexpr, PARTS: tl.constexpr, CENTERED: tl.constexpr, EPS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TMA: tl.constexpr, TMA_OUT: tl.constexpr, EARLY: tl.constexpr):
    row, part = tile_id // tl.cdiv(N, BN) * BM, tile_id % tl.cdiv(N, BN)
    column = part * BN
    down, across = row + tl.arange(0, BM), column + tl.arange(0, BN)
    if EARLY:
        if sums is not None:
            mean, scale = moments(sums, down, rows, N, PARTS, CENTERED, EPS)
    tile = product(x, weight, row, column, rows, N, K, BM, BN, BK, TMA)
    before = load_tile(residual, row, column, rows, N, BM, BN, TMA_OUT)
    if sums is not None:
        if not EARLY:
            mean, scale = moments(sums, down, rows, N, PARTS, CENTERED, EPS)
        normed = (before.to(tl.float32) - mean[:, None]) * scale[:, None]
        tile += normed * tl.load(gain + across, across < N, other=0.0)[None, :]
        tile += tl.load(shift + across, across < N, other=0.0)[None, :]
    else:
        tile += before.to(tl.float32)
    if bias is not None:
        tile += tl.load(bias + across, across < N, other=0.0)[None, :]
    store_tile(out, row, column, rows, N, tile.to(before.dtype), TMA_OUT)
    store_sums(out_sums, part, down, rows, tile, CENTERED)


@triton.jit(do_not_specialize=["rows"])
def _add_linear(x, weight, bias, residual, sums, gain, shift, out, out_sums, rows, N: tl.constexpr, K: tl.constexpr, PARTS: tl.constexpr, CENTERED: tl.constexpr, EPS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TMA: tl.constexpr, TMA_OUT: tl.constexpr, PERSISTENT: tl.constexpr, WS: tl.constexpr):
    if PERSISTENT:
        for tile_id in tl.range(tl.program_id(0), tl.cdiv(rows, BM) * tl.cdiv(N, BN), 132 * PERSISTENT, flatten=not WS, warp_specialize=WS):
            _add_linear_tile(tile_id, x, weight, bias, residual, sums, gain, shift, out, out_sums, rows, N, K, PARTS, CENTERED, EPS, BM, BN, BK, TMA, TMA_OUT, False)
    else:
        _add_linear_tile(tl.program_id(0), x, weight, bias, residual, sums, gain, shift, out, out_sums, rows, N, K, PARTS, CENTERED, EPS, BM, BN, BK, TMA, TMA_OUT, True)
