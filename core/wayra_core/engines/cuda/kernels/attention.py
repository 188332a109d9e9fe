"""The attention kernel, for a batch of sequences that lie end to end with no padding.

The input `qkv` is `[tokens, (heads + 2 * kv_heads) * head_size]`: each row has a token's queries,
then its keys, then its values. The output is `[tokens, heads * head_size]`.

The algorithm is that of FlashAttention. A program holds a tile of `BLOCK_M` queries of one head,
walks over the keys `BLOCK_N` at a time, and keeps a running softmax, so no scores reach memory.

The grid has a program for each tile of queries and each head. Tiles are cut without regard to where
sequences begin: each query has its own range of visible keys, and the program walks over the union
of those ranges. So short sequences share a tile, and the grid depends on the number of tokens
alone, which lets one CUDA graph serve sequences of any lengths.

Several continuations of one context may share a single copy of it. Each continuation is then given
as a sequence of its own, which also sees an earlier range of tokens: its *shared prefix*.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import relative, tiles
from wayra_core.engines.cuda.kernels.activations import LOG2_E
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.relative import block_product, relative_scores
from wayra_core.engines.cuda.kernels.tile_ops import dot, load_tile, matrix_argument, store_tile


@dataclass(frozen=True, slots=True)
class AttentionParams:
    """What is fixed about one layer's attention."""

    heads: int
    kv_heads: int
    scale: float
    """The factor for the scores."""
    sliding_window: int = 0
    """If not 0, a token sees only those that are fewer than this many positions away."""
    relative_table: Tensor | None = None
    """DeBERTa's relative keys and queries for each distance, which add two terms to each score."""


PrefixRanges = tuple[Tensor, Tensor]
"""For each token, the start and the end of its shared prefix. They are equal if it has none."""


def reference(
    qkv: Tensor,
    positions: Tensor,
    sequence_ends: Tensor | None,
    params: AttentionParams,
    prefix_ranges: PrefixRanges | None = None,
) -> Tensor:
    """Compute in PyTorch what `attention` returns."""
    by_head = qkv.unflatten(1, (params.heads + 2 * params.kv_heads, -1)).transpose(0, 1)
    q, k, v = by_head.split([params.heads, params.kv_heads, params.kv_heads])
    k = k.repeat_interleave(params.heads // params.kv_heads, dim=0)
    v = v.repeat_interleave(params.heads // params.kv_heads, dim=0)

    index = torch.arange(len(qkv), device=qkv.device)
    key_starts = index - positions
    key_ends = index + 1 if sequence_ends is None else sequence_ends
    visible = (index >= key_starts[:, None]) & (index < key_ends[:, None])
    if params.sliding_window:
        visible &= (index - index[:, None]).abs() < params.sliding_window
    if prefix_ranges:
        prefix_starts, prefix_ends = prefix_ranges
        visible |= (index >= prefix_starts[:, None]) & (index < prefix_ends[:, None])

    scores = q @ k.mT
    if params.relative_table is not None:
        scores += relative.reference(q, k, params.relative_table)
    weights = (scores * params.scale).masked_fill(~visible, -torch.inf).softmax(dim=-1)
    return torch.matmul(weights, v).transpose(0, 1).flatten(1)


def attention(
    qkv: Tensor,
    positions: Tensor,
    sequence_ends: Tensor | None,
    params: AttentionParams,
    long_sequences: bool,
    prefix_ranges: PrefixRanges | None = None,
) -> Tensor:
    """Return each token's attention over its own sequence.

    `positions` has each token's offset from the start of its sequence. `sequence_ends` has the
    index just past each token's sequence, or is None for causal attention. `long_sequences` chooses
    tiles that suit sequences of hundreds of tokens, and does not change the result.
    """
    num_rows = qkv.shape[0]
    head_size = qkv.shape[1] // (params.heads + 2 * params.kv_heads)
    table = params.relative_table
    kind = "long_attention" if long_sequences else "short_attention"
    if table is None:
        config = tiles.choose(kind, qkv, head_size)
    else:
        config = tiles.choose_relative(kind, qkv, head_size)
    prefix_starts, prefix_ends = prefix_ranges or (None, None)
    out = qkv.new_empty(num_rows, params.heads * head_size)
    launch(_attention, (triton.cdiv(num_rows, config.block_m) * params.heads,))(
        # The same matrix is passed twice, since a TMA descriptor has one size of tile.
        matrix_argument(qkv, config.block_m, head_size, config.tma),
        matrix_argument(qkv, config.block_n, head_size, config.tma),
        None if table is None else matrix_argument(table, config.block_m, head_size, config.tma),
        positions, sequence_ends, out, prefix_starts, prefix_ends, num_rows,
        HEADS=params.heads, KV_HEADS=params.kv_heads, HEAD_SIZE=head_size, SCALE=params.scale,
        SLIDING_WINDOW=params.sliding_window,
        NUM_DISTANCES=0 if table is None else len(table),
        UNMASKED_PASS=long_sequences and table is None and not params.sliding_window,
        BLOCK_M=config.block_m, BLOCK_N=config.block_n,
        num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["num_rows"])
def _attention(
    q_matrix, kv_matrix, relative_table, positions, sequence_ends, out,
    prefix_starts, prefix_ends, num_rows,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HEAD_SIZE: tl.constexpr, SCALE: tl.constexpr,
    SLIDING_WINDOW: tl.constexpr, NUM_DISTANCES: tl.constexpr, UNMASKED_PASS: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * HEAD_SIZE
    # Programs begin at the last rows, where the previous kernel's output is still in L2.
    program = tl.num_programs(0) - 1 - tl.program_id(0)
    first_row = program // HEADS * BLOCK_M
    head = program % HEADS
    last_row = tl.minimum(first_row + BLOCK_M, num_rows) - 1
    rows = tl.minimum(first_row + tl.arange(0, BLOCK_M), last_row)

    # Each query sees the keys from its `key_starts` up to its `key_ends`. Between them, the tile's
    # queries see those from `loop_start` up to `loop_end`.
    key_starts = rows - tl.load(positions + rows)
    loop_start = first_row - tl.load(positions + first_row)
    if sequence_ends is None:
        key_ends = rows + 1
        loop_end = last_row + 1
    else:
        key_ends = tl.load(sequence_ends + rows)
        loop_end = tl.load(sequence_ends + last_row)
    if SLIDING_WINDOW:
        key_starts = tl.maximum(key_starts, rows - (SLIDING_WINDOW - 1))
        key_ends = tl.minimum(key_ends, rows + SLIDING_WINDOW)
        loop_start = tl.maximum(loop_start, first_row - (SLIDING_WINDOW - 1))
        loop_end = tl.minimum(loop_end, last_row + SLIDING_WINDOW)

    q = load_tile(q_matrix, first_row, head * HEAD_SIZE, num_rows, WIDTH, BLOCK_M, HEAD_SIZE)
    key_column = (HEADS + head // (HEADS // KV_HEADS)) * HEAD_SIZE
    accumulator = tl.zeros((BLOCK_M, HEAD_SIZE), tl.float32)
    weight_sum = tl.zeros((BLOCK_M,), tl.float32)
    # This is finite so that a query which sees none of a block of keys does not become NaN.
    max_score = tl.full((BLOCK_M,), -1e30, tl.float32)

    if prefix_starts is not None:
        starts = tl.load(prefix_starts + rows)
        ends = tl.load(prefix_ends + rows)
        earliest_start = tl.min(tl.where(starts < ends, starts, num_rows))
        latest_end = tl.max(tl.where(starts < ends, ends, 0))
        accumulator, weight_sum, max_score = _attend_to_keys(
            accumulator, weight_sum, max_score, q, kv_matrix, relative_table, first_row, key_column,
            earliest_start, latest_end, starts, ends, num_rows,
            HEADS, KV_HEADS, SCALE * LOG2_E, NUM_DISTANCES, BLOCK_N, MASKED=True,
        )  # fmt: skip
    if UNMASKED_PASS:
        # If the tile lies within one sequence, all its queries see the keys that the first query
        # sees. Whole blocks of those keys need no mask.
        one_sequence = last_row - tl.load(positions + last_row) == loop_start
        common_end = first_row + 1 if sequence_ends is None else loop_end
        unmasked_keys = tl.where(one_sequence, (common_end - loop_start) // BLOCK_N * BLOCK_N, 0)
        unmasked_end = loop_start + unmasked_keys
        accumulator, weight_sum, max_score = _attend_to_keys(
            accumulator, weight_sum, max_score, q, kv_matrix, relative_table, first_row, key_column,
            loop_start, unmasked_end, key_starts, key_ends, num_rows,
            HEADS, KV_HEADS, SCALE * LOG2_E, NUM_DISTANCES, BLOCK_N, MASKED=False,
        )  # fmt: skip
        loop_start = unmasked_end
    accumulator, weight_sum, max_score = _attend_to_keys(
        accumulator, weight_sum, max_score, q, kv_matrix, relative_table, first_row, key_column,
        loop_start, loop_end, key_starts, key_ends, num_rows,
        HEADS, KV_HEADS, SCALE * LOG2_E, NUM_DISTANCES, BLOCK_N, MASKED=True,
    )  # fmt: skip
    out_column = head * HEAD_SIZE
    result = accumulator * (1 / weight_sum)[:, None]
    store_tile(out, first_row, out_column, num_rows, HEADS * HEAD_SIZE, result)


@triton.jit
def _attend_to_keys(
    accumulator, weight_sum, max_score, q, kv_matrix, relative_table, first_row, key_column,
    loop_start, loop_end, key_starts, key_ends, num_rows,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, SCALE: tl.constexpr, NUM_DISTANCES: tl.constexpr,
    BLOCK_N: tl.constexpr, MASKED: tl.constexpr,
):  # fmt: skip
    """Take the keys from `loop_start` up to `loop_end` into the running softmax, and return that.

    For each query, `max_score` is its largest score so far, `weight_sum` is the sum of the weights
    `exp2(score - max_score)`, and `accumulator` is the sum of the values times those weights.
    `SCALE` includes the change to base 2.
    """
    HEAD_SIZE: tl.constexpr = q.shape[1]
    WIDTH: tl.constexpr = (HEADS + 2 * KV_HEADS) * HEAD_SIZE
    if relative_table is not None:
        table_column = key_column - HEADS * HEAD_SIZE
        q_upper = block_product(
            q, relative_table, table_column, first_row - loop_start, NUM_DISTANCES, HEADS
        )
    for first_key in range(loop_start, loop_end, BLOCK_N):
        k = load_tile(kv_matrix, first_key, key_column, num_rows, WIDTH, BLOCK_N, HEAD_SIZE)
        if relative_table is None:
            scores = dot(q, k.T, None)
        else:
            scores, q_upper = relative_scores(
                q, k, q_upper, relative_table, table_column, first_row - first_key,
                NUM_DISTANCES, HEADS,
            )  # fmt: skip
            scores = dot(q, k.T, scores)
        if MASKED:
            keys = first_key + tl.arange(0, BLOCK_N)[None, :]
            visible = (keys >= key_starts[:, None]) & (keys < key_ends[:, None])
            scores = tl.where(visible, scores, float("-inf"))
        new_max = tl.maximum(max_score, tl.max(scores, 1) * SCALE)
        weights = tl.exp2(scores * SCALE - new_max[:, None])
        rescale = tl.exp2(max_score - new_max)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        value_column = key_column + KV_HEADS * HEAD_SIZE
        v = load_tile(kv_matrix, first_key, value_column, num_rows, WIDTH, BLOCK_N, HEAD_SIZE)
        accumulator = dot(weights.to(v.dtype), v, accumulator * rescale[:, None])
        max_score = new_max
    return accumulator, weight_sum, max_score
