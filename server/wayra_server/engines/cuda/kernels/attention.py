"""Attention within each of the sequences that lie end to end.

Programs tile the tokens without regard to where sequences begin. So short sequences share a tile,
and the grid depends on the number of tokens alone, which lets a CUDA graph serve any lengths.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_server.engines.cuda.kernels import tiles
from wayra_server.engines.cuda.kernels.activations import LOG2_E
from wayra_server.engines.cuda.kernels.tiles import dot, load_tile, source, store_tile


def reference(
    qkv: Tensor, positions: Tensor, ends: Tensor | None, heads: int, kv_heads: int, scale: float
) -> Tensor:
    by_head = qkv.unflatten(1, (heads + 2 * kv_heads, -1)).transpose(0, 1)
    q, k, v = by_head.split([heads, kv_heads, kv_heads])
    k, v = (each.repeat_interleave(heads // kv_heads, dim=0) for each in (k, v))
    index = torch.arange(len(qkv), device=qkv.device)
    visible = (index >= (index - positions)[:, None]) & (
        index < (index + 1 if ends is None else ends)[:, None]
    )
    weights = (q @ k.mT * scale).masked_fill(~visible, -torch.inf).softmax(dim=-1)
    return torch.matmul(weights, v).transpose(0, 1).flatten(1)


def attention(
    qkv: Tensor, positions: Tensor, ends: Tensor | None, heads: int, kv_heads: int, scale: float
) -> Tensor:
    """A token sees its sequence up to its entry of `ends`, or with none, up to itself."""
    rows, size = qkv.shape[0], qkv.shape[1] // (heads + 2 * kv_heads)
    t = tiles.choose("causal" if ends is None else "bidirectional", qkv)
    out = qkv.new_empty(rows, heads * size)
    _attention[(triton.cdiv(rows, t.m) * heads,)](
        source(qkv, t.m, size, t.tma), source(qkv, t.n, size, t.tma), positions, ends, out, rows,
        HEADS=heads, KV_HEADS=kv_heads, SIZE=size, SCALE=scale,
        BM=t.m, BN=t.n, num_warps=t.warps, num_stages=t.stages,
    )  # fmt: skip
    return out


@triton.jit
def _attend(
    total, weight, peak, q, keys, column, first, last, starts, stops, rows,
    WIDTH: tl.constexpr, V_OFFSET: tl.constexpr, SCALE: tl.constexpr,
    BN: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Take the keys from `first` to `last` into a running softmax."""
    for key in range(first, last, BN):
        k = load_tile(keys, key, column, rows, WIDTH, BN, q.shape[1])
        scores = dot(q, k.T, None)
        if MASKED:
            index = key + tl.arange(0, BN)[None, :]
            scores = tl.where(
                (index >= starts[:, None]) & (index < stops[:, None]), scores, float("-inf")
            )
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        shares = tl.exp2(scores * SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(shares, 1)
        v = load_tile(keys, key, column + V_OFFSET, rows, WIDTH, BN, q.shape[1])
        total = dot(shares.to(v.dtype), v, total * decay[:, None])
        peak = new_peak
    return total, weight, peak


@triton.jit(do_not_specialize=["rows"])
def _attention(
    queries, keys, positions, ends, out, rows,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, SCALE: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * SIZE
    # From the end, where the previous kernel's output is still in L2.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    row, head = program // HEADS * BM, program % HEADS
    final = tl.minimum(row + BM, rows) - 1
    down = tl.minimum(row + tl.arange(0, BM), final)
    starts = down - tl.load(positions + down)
    first = row - tl.load(positions + row)
    if ends is None:
        stops, last = down + 1, final + 1
    else:
        stops, last = tl.load(ends + down), tl.load(ends + final)

    q = load_tile(queries, row, head * SIZE, rows, WIDTH, BM, SIZE)
    column = (HEADS + head // (HEADS // KV_HEADS)) * SIZE
    total, weight = tl.zeros((BM, SIZE), tl.float32), tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), -1e30, tl.float32)  # finite, for rows that see none of a block
    if ends is None:
        # A tile within one sequence sees all the keys before it, and needs no mask for them.
        alone = final - tl.load(positions + final) == first
        middle = first + tl.where(alone, (row + 1 - first) // BN * BN, 0)
        total, weight, peak = _attend(
            total, weight, peak, q, keys, column, first, middle, starts, stops, rows,
            WIDTH, KV_HEADS * SIZE, SCALE * LOG2_E, BN, False,
        )  # fmt: skip
        first = middle
    total, weight, peak = _attend(
        total, weight, peak, q, keys, column, first, last, starts, stops, rows,
        WIDTH, KV_HEADS * SIZE, SCALE * LOG2_E, BN, True,
    )  # fmt: skip
    store_tile(out, row, head * SIZE, rows, HEADS * SIZE, total * (1 / weight)[:, None])
