"""DeBERTa's disentangled scores: what queries and keys make of the distance between them.

A tile of scores spans few distances. So it multiplies by only those rows of the table, and reads
each score off a diagonal of the product, which never reaches memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.tiles import dot


def reference(q: Tensor, k: Tensor, table: Tensor) -> Tensor:
    """`table` has a row for each distance from query back to key: keys, then queries."""
    index = torch.arange(q.shape[1], device=q.device)
    row = (index[:, None] - index + len(table) // 2).clamp(0, len(table) - 1)
    keys, queries = table.to(q.dtype).unflatten(1, (2, len(q), -1)).permute(1, 2, 3, 0)
    rows = row.expand(len(q), -1, -1)
    return torch.gather(q @ keys, 2, rows) + torch.gather((k @ queries).mT, 1, rows)


@triton.jit
def relative_scores(q, k, table, distance, DISTANCES: tl.constexpr, HEADS: tl.constexpr):
    """`table` points at the head's columns. The first query is `distance` past the first key."""
    BM: tl.constexpr = q.shape[0]
    BN: tl.constexpr = k.shape[0]
    SIZE: tl.constexpr = q.shape[1]
    tl.static_assert(BN <= BM)
    # Distances beyond the table lie between two sequences, and are masked afterwards.
    row = distance - (BN - 1) + DISTANCES // 2 + tl.arange(0, 2 * BM)
    row = tl.minimum(tl.maximum(row, 0), DISTANCES - 1)
    keys = table + row[:, None] * (2 * HEADS * SIZE) + tl.arange(0, SIZE)[None, :]
    diagonal = tl.arange(0, BM)[:, None] - tl.arange(0, BN)[None, :] + (BN - 1)
    of_queries = tl.gather(dot(q, tl.load(keys).T, None), diagonal, 1)
    return of_queries + tl.gather(dot(tl.load(keys + HEADS * SIZE), k.T, None), diagonal, 0)
