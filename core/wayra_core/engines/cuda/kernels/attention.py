"""Attention within each of the sequences that lie end to end.

Programs tile the tokens without regard to where sequences begin. So short sequences share a tile,
and the grid depends on the number of tokens alone, which lets a CUDA graph serve any lengths.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import relative, tiles
from wayra_core.engines.cuda.kernels.activations import LOG2_E
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.relative import relative_scores
from wayra_core.engines.cuda.kernels.tiles import dot, load_tile, source, store_tile


@dataclass(frozen=True, slots=True)
class Heads:
    queries: int
    keys: int
    scale: float
    reach: int = 0
    """If not 0, a token sees only those that are fewer than this many places away."""
    relative: Tensor | None = None
    """The table of `relative.py`."""


Trunks = tuple[Tensor, Tensor]
"""For each token, the start and end of a run before its own sequence that it sees too."""


def reference(
    qkv: Tensor, positions: Tensor, ends: Tensor | None, heads: Heads, trunks: Trunks | None = None
) -> Tensor:
    by_head = qkv.unflatten(1, (heads.queries + 2 * heads.keys, -1)).transpose(0, 1)
    q, k, v = by_head.split([heads.queries, heads.keys, heads.keys])
    k, v = (each.repeat_interleave(heads.queries // heads.keys, dim=0) for each in (k, v))
    index = torch.arange(len(qkv), device=qkv.device)
    visible = (index >= (index - positions)[:, None]) & (
        index < (index + 1 if ends is None else ends)[:, None]
    )
    if heads.reach:
        visible &= (index - index[:, None]).abs() < heads.reach
    if trunks:
        visible |= (index >= trunks[0][:, None]) & (index < trunks[1][:, None])
    scores = q @ k.mT
    if heads.relative is not None:
        scores += relative.reference(q, k, heads.relative)
    weights = (scores * heads.scale).masked_fill(~visible, -torch.inf).softmax(dim=-1)
    return torch.matmul(weights, v).transpose(0, 1).flatten(1)


def attention(
    qkv: Tensor,
    positions: Tensor,
    ends: Tensor | None,
    heads: Heads,
    long: bool,
    trunks: Trunks | None = None,
) -> Tensor:
    """A token sees its sequence up to its entry of `ends`, or with none, up to itself.

    `long` chooses the tiles that suit sequences of hundreds of tokens. The result is the same.
    """
    rows, size = qkv.shape[0], qkv.shape[1] // (heads.queries + 2 * heads.keys)
    table = heads.relative
    kind = "relative" if table is not None else "long" if long else "short"
    t = tiles.choose(kind, qkv, size)
    out = qkv.new_empty(rows, heads.queries * size)
    launch(_attention, (triton.cdiv(rows, t.m) * heads.queries,))(
        source(qkv, t.m, size, t.tma), source(qkv, t.n, size, t.tma), table, positions, ends, out,
        *(trunks or (None, None)), rows,
        HEADS=heads.queries, KV_HEADS=heads.keys, SIZE=size, SCALE=heads.scale,
        REACH=heads.reach, DISTANCES=0 if table is None else len(table),
        SPLIT=kind == "long" and not heads.reach,
        BM=t.m, BN=t.n, num_warps=t.warps, num_stages=t.stages,
    )  # fmt: skip
    return out


@triton.jit
def _attend(
    total, weight, peak, q, keys, table, row, column, first, last, starts, stops, rows,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SCALE: tl.constexpr, DISTANCES: tl.constexpr,
    BN: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Take the keys from `first` to `last` into a running softmax."""
    SIZE: tl.constexpr = q.shape[1]
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * SIZE
    for key in range(first, last, BN):
        k = load_tile(keys, key, column, rows, WIDTH, BN, SIZE)
        scores = dot(q, k.T, None)
        if table is not None:
            own = table + column - HEADS * SIZE
            scores += relative_scores(q, k, own, row - key, DISTANCES, HEADS)
        if MASKED:
            index = key + tl.arange(0, BN)[None, :]
            scores = tl.where(
                (index >= starts[:, None]) & (index < stops[:, None]), scores, float("-inf")
            )
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        shares = tl.exp2(scores * SCALE - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        weight = weight * decay + tl.sum(shares, 1)
        v = load_tile(keys, key, column + KV_HEADS * SIZE, rows, WIDTH, BN, SIZE)
        total = dot(shares.to(v.dtype), v, total * decay[:, None])
        peak = new_peak
    return total, weight, peak


@triton.jit(do_not_specialize=["rows"])
def _attention(
    queries, keys, table, positions, ends, out, trunk_starts, trunk_ends, rows,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SIZE: tl.constexpr, SCALE: tl.constexpr,
    REACH: tl.constexpr, DISTANCES: tl.constexpr, SPLIT: tl.constexpr,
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
    if REACH:
        starts, stops = tl.maximum(starts, down - (REACH - 1)), tl.minimum(stops, down + REACH)
        first, last = tl.maximum(first, row - (REACH - 1)), tl.minimum(last, final + REACH)

    q = load_tile(queries, row, head * SIZE, rows, WIDTH, BM, SIZE)
    column = (HEADS + head // (HEADS // KV_HEADS)) * SIZE
    total, weight = tl.zeros((BM, SIZE), tl.float32), tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), -1e30, tl.float32)  # finite, for rows that see none of a block
    if trunk_starts is not None:
        low, high = tl.load(trunk_starts + down), tl.load(trunk_ends + down)
        lowest = tl.min(tl.where(low < high, low, rows))
        highest = tl.max(tl.where(low < high, high, 0))
        total, weight, peak = _attend(
            total, weight, peak, q, keys, table, row, column, lowest, highest, low, high, rows,
            HEADS, KV_HEADS, SCALE * LOG2_E, DISTANCES, BN, True,
        )  # fmt: skip
    if SPLIT:
        # A tile within one sequence needs no mask for the keys that its first token sees.
        alone = final - tl.load(positions + final) == first
        common = row + 1 if ends is None else last
        middle = first + tl.where(alone, (common - first) // BN * BN, 0)
        total, weight, peak = _attend(
            total, weight, peak, q, keys, table, row, column, first, middle, starts, stops, rows,
            HEADS, KV_HEADS, SCALE * LOG2_E, DISTANCES, BN, False,
        )  # fmt: skip
        first = middle
    total, weight, peak = _attend(
        total, weight, peak, q, keys, table, row, column, first, last, starts, stops, rows,
        HEADS, KV_HEADS, SCALE * LOG2_E, DISTANCES, BN, True,
    )  # fmt: skip
    store_tile(out, row, head * SIZE, rows, HEADS * SIZE, total * (1 / weight)[:, None])
