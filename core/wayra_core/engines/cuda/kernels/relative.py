"""DeBERTa's relative attention scores, which the attention kernel adds to each tile of `q @ k.T`.

For a query `i` and a key `j` at the distance `d = i - j`, the addition is

    q[i] · relative_key[d]  +  k[j] · relative_query[d]

The *table* is `[distances, 2 * heads * head_size]`. It has a row for each distance, with distance 0
in the middle. A row holds the relative keys of all heads, and then their relative queries.

A tile of scores spans few distances. So the queries and keys are multiplied by only those rows of
the table, and each score is gathered from a diagonal of the products, which never reach memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.tile_ops import dot


def reference(q: Tensor, k: Tensor, table: Tensor) -> Tensor:
    """Compute in PyTorch the `[heads, tokens, tokens]` scores of `[heads, tokens, size]` inputs."""
    num_heads, num_tokens, _ = q.shape
    index = torch.arange(num_tokens, device=q.device)
    table_rows = (index[:, None] - index + len(table) // 2).clamp(0, len(table) - 1)
    table_rows = table_rows.expand(num_heads, -1, -1)
    by_head = table.to(q.dtype).unflatten(1, (2, num_heads, -1))
    relative_keys, relative_queries = by_head.permute(1, 2, 3, 0)  # [heads, size, distances] each
    content_to_position = torch.gather(q @ relative_keys, 2, table_rows)
    position_to_content = torch.gather((k @ relative_queries).mT, 1, table_rows)
    return content_to_position + position_to_content


@triton.jit
def relative_scores(q, k, table, distance, NUM_DISTANCES: tl.constexpr, HEADS: tl.constexpr):
    """Return the `[BLOCK_M, BLOCK_N]` relative scores of a tile of queries and a tile of keys.

    `table` points at the first column of this head. `distance` is that of the first query from the
    first key.
    """
    BLOCK_M: tl.constexpr = q.shape[0]
    BLOCK_N: tl.constexpr = k.shape[0]
    HEAD_SIZE: tl.constexpr = q.shape[1]
    tl.static_assert(BLOCK_N <= BLOCK_M)  # so that 2 * BLOCK_M rows cover all the tile's distances
    # The least distance in the tile is that of the first query from the last key.
    rows = distance - (BLOCK_N - 1) + NUM_DISTANCES // 2 + tl.arange(0, 2 * BLOCK_M)
    # Distances beyond the table lie between two sequences, and are masked afterwards.
    rows = tl.minimum(tl.maximum(rows, 0), NUM_DISTANCES - 1)
    pointers = table + rows[:, None] * (2 * HEADS * HEAD_SIZE) + tl.arange(0, HEAD_SIZE)[None, :]
    # For each query and key, this is the index in `rows` of their distance.
    diagonal = tl.arange(0, BLOCK_M)[:, None] - tl.arange(0, BLOCK_N)[None, :] + (BLOCK_N - 1)
    relative_keys = tl.load(pointers)
    content_to_position = tl.gather(dot(q, relative_keys.T, None), diagonal, 1)
    relative_queries = tl.load(pointers + HEADS * HEAD_SIZE)
    position_to_content = tl.gather(dot(relative_queries, k.T, None), diagonal, 0)
    return content_to_position + position_to_content
