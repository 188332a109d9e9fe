"""The kernel of a student's first matrix product, which reads straight from its embedding table.

A *student* is a small model that reads raw bytes, and looks up several rows of a table for each
byte. A *patch* is a few consecutive bytes. Each program gathers the rows of `_PATCHES` patches and
multiplies them by the weight, so the embeddings never reach memory. It stores each patch's result
twice: in the right half of that patch's row, and in the left half of the next patch's row.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.tile_ops import dot, load_tile

_PATCHES, _LOOKUPS = 64, 4
"""A tile has this many patches, and takes this many of their table rows at each step."""


def reference(table: Tensor, rows: Tensor, weight: Tensor, positions: Tensor) -> Tensor:
    own = table[rows].reshape(-1, weight.shape[1]) @ weight.T
    before = own.roll(1, 0).unflatten(0, (len(positions), -1))
    before[positions == 0, 0] = 0
    return torch.cat([before.flatten(0, 1), own], dim=1)


def patch_pairs(table: Tensor, rows: Tensor, weight: Tensor, positions: Tensor) -> Tensor:
    """A row for each patch: the product of the one before it in its window, and then its own."""
    (width, k), depth = weight.shape, table.shape[1]
    count = rows.numel() * depth // k
    out = table.new_empty(count, 2 * width)
    launch(_patch_pairs, (triton.cdiv(count, _PATCHES),))(
        table, rows, weight, positions, out, count,
        WIDTH=width, K=k, DEPTH=depth, EACH=count // len(positions), BM=_PATCHES, BL=_LOOKUPS,
        num_stages=2,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["count"])
def _patch_pairs(
    table, rows, weight, positions, out, count,
    WIDTH: tl.constexpr, K: tl.constexpr, DEPTH: tl.constexpr, EACH: tl.constexpr,
    BM: tl.constexpr, BL: tl.constexpr,
):  # fmt: skip
    down = tl.program_id(0) * BM + tl.arange(0, BM)
    inside, total = down < count, tl.zeros((BM, WIDTH), tl.float32)
    for first in range(0, K // DEPTH, BL):
        lookups = down[:, None] * (K // DEPTH) + first + tl.arange(0, BL)[None, :]
        chosen = tl.load(rows + lookups, inside[:, None], other=0)
        embedded = tl.load(table + chosen[:, :, None] * DEPTH + tl.arange(0, DEPTH)[None, None, :])
        right = load_tile(weight, 0, first * DEPTH, WIDTH, K, WIDTH, BL * DEPTH)
        total = dot(tl.reshape(embedded, (BM, BL * DEPTH)), right.T, total)
    own, across = total.to(out.dtype.element_ty), tl.arange(0, WIDTH)[None, :]
    tl.store(out + down[:, None] * (2 * WIDTH) + WIDTH + across, own, inside[:, None])
    after = (down + 1) % count
    begins = (after % EACH == 0) & (tl.load(positions + after // EACH) == 0)
    passed = tl.where(begins[:, None], 0.0, own)
    tl.store(out + after[:, None] * (2 * WIDTH) + across, passed, inside[:, None])
