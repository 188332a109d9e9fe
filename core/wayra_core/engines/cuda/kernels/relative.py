"""DeBERTa's relative attention scores, which the attention kernel adds to each tile of `q @ k.T`.

For a query `i` and a key `j`, the addition has two terms of the same form:

    q[i] · relative_key[i - j]  +  k[j] · relative_query[j - i]

The *table* is `[distances, 2 * heads * head_size]`. It has a row for each distance, with distance 0
in the middle. A row holds the relative keys of all heads, and then their relative queries.

A square tile of `BLOCK` by `BLOCK` scores spans fewer than `2 * BLOCK` distances. So the tile's
tokens are multiplied by only two blocks of the table: the *upper* one, which starts at the distance
between the first tokens, and the *lower* one before it. The products never reach memory.

Token `r` needs the columns up to `r` of its upper product, and the others of its lower one. That
makes one row, and turning it by `r` places gives its terms in order. The turn is the costly step,
so in half precision one turn serves both terms, packed into 32 bits.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.tile_ops import dot


def arrange(stored_table: Tensor) -> Tensor:
    """Make the table from a stored one, whose two halves are both indexed by `i - j`."""
    relative_keys, relative_queries = stored_table.chunk(2, dim=1)
    return torch.cat([relative_keys, relative_queries.flip(0)], dim=1)


def reference(q: Tensor, k: Tensor, table: Tensor) -> Tensor:
    """Compute in PyTorch the `[heads, tokens, tokens]` scores of `[heads, tokens, size]` inputs."""
    num_heads, num_tokens, _ = q.shape
    index = torch.arange(num_tokens, device=q.device)
    table_rows = (index[:, None] - index + len(table) // 2).clamp(0, len(table) - 1)
    table_rows = table_rows.expand(num_heads, -1, -1)
    by_head = table.to(q.dtype).unflatten(1, (2, num_heads, -1))
    relative_keys, relative_queries = by_head.permute(1, 2, 3, 0)  # [heads, size, distances] each
    content_to_position = torch.gather(q @ relative_keys, 2, table_rows)
    position_to_content = torch.gather(k @ relative_queries, 2, table_rows)
    return content_to_position + position_to_content.mT


@triton.jit
def relative_scores(
    q, k, q_upper, table, column, distance, NUM_DISTANCES: tl.constexpr, HEADS: tl.constexpr
):  # fmt: skip
    """Return the relative scores of a tile of queries and a tile of keys, and the next `q_upper`.

    `column` is the head's first in the table, and `distance` is that of the first query from the
    first key. `q_upper` is `block_product` of the queries at that distance. It is an argument
    because the lower product for one tile of keys is the upper product for the next.
    """
    BLOCK: tl.constexpr = q.shape[0]
    tl.static_assert(k.shape[0] == BLOCK)
    k_column = column + HEADS * q.shape[1]
    q_lower = block_product(q, table, column, distance - BLOCK, NUM_DISTANCES, HEADS)
    k_lower = block_product(k, table, k_column, -distance - BLOCK, NUM_DISTANCES, HEADS)
    k_upper = block_product(k, table, k_column, -distance, NUM_DISTANCES, HEADS)
    if q.dtype == tl.float32:
        of_queries = _in_order(q_upper, q_lower)
        of_keys = _in_order(k_upper, k_lower)
    else:
        both = _in_order(_pack(q_upper, k_upper), _pack(q_lower, k_lower))
        of_queries = both.to(tl.uint16).to(q.dtype, bitcast=True)
        of_keys = (both >> 16).to(tl.uint16).to(q.dtype, bitcast=True)
    return of_queries.to(tl.float32) + of_keys.T.to(tl.float32), q_lower


@triton.jit
def block_product(x, table, column, distance, NUM_DISTANCES: tl.constexpr, HEADS: tl.constexpr):
    """Multiply a tile of one head's queries or keys by as many of the table's rows from `distance`.

    Distances beyond the table lie between two sequences, and their scores are masked afterwards.
    """
    BLOCK: tl.constexpr = x.shape[0]
    HEAD_SIZE: tl.constexpr = x.shape[1]
    first_row = distance + NUM_DISTANCES // 2
    if isinstance(table, tl.tensor):
        rows = tl.minimum(tl.maximum(first_row + tl.arange(0, BLOCK), 0), NUM_DISTANCES - 1)
        columns = column + tl.arange(0, HEAD_SIZE)
        block = tl.load(table + rows[:, None] * (2 * HEADS * HEAD_SIZE) + columns[None, :])
    else:
        block = table.load([first_row, column])
    return dot(x, block.T, None).to(x.dtype)


@triton.jit
def _in_order(upper, lower):
    """Return, for each token of one tile, its term for each token of the other."""
    BLOCK: tl.constexpr = upper.shape[0]
    offsets = tl.arange(0, BLOCK)[:, None] - tl.arange(0, BLOCK)[None, :]
    return tl.gather(tl.where(offsets >= 0, upper, lower), offsets & (BLOCK - 1), 1)


@triton.jit
def _pack(low, high):
    """Put two tiles of 16-bit floats into one of 32-bit integers."""
    low_bits = low.to(tl.uint16, bitcast=True).to(tl.uint32)
    high_bits = high.to(tl.uint16, bitcast=True).to(tl.uint32)
    return low_bits | (high_bits << 16)
