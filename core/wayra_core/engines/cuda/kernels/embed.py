"""Looking up and adding the token, position and type embeddings."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Norm, Stream, store_sums
from wayra_core.engines.cuda.kernels.tiles import store_tile, whole_rows


def reference(tables: Sequence[Tensor | None], indices: Sequence[Tensor]) -> Tensor:
    first, *rest = (t[i.long()] for t, i in zip(tables, indices, strict=True) if t is not None)
    return sum(rest, first)


def embed(tables: Sequence[Tensor | None], indices: Sequence[Tensor], norm: Norm) -> Stream:
    """Three tables, of which the last two may be missing, and a row of each for every token."""
    assert tables[0] is not None
    rows, width = len(indices[0]), tables[0].shape[1]
    stream = Stream.empty(tables[0], rows, 1, norm)
    each, block = whole_rows(width)
    launch(_embed, (triton.cdiv(rows, each),))(
        *tables, *indices, stream.values, stream.sums, rows, width, norm.centered, each, block
    )
    return stream


def as_stream(values: Tensor, norm: Norm) -> Stream:
    rows = torch.arange(len(values), dtype=torch.int32, device=values.device)
    return embed([values, None, None], [rows] * 3, norm)


@triton.jit
def _look_up(table, indices, down, rows, WIDTH: tl.constexpr, BN: tl.constexpr):
    chosen = tl.load(indices + down, down < rows, other=0).to(tl.int64)[:, None]
    across = tl.arange(0, BN)[None, :]
    return tl.load(table + chosen * WIDTH + across, across < WIDTH, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["rows"])
def _embed(
    words, places, kinds, ids, positions, types, out, sums, rows,
    WIDTH: tl.constexpr, CENTERED: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0) * BM
    down = row + tl.arange(0, BM)
    total = _look_up(words, ids, down, rows, WIDTH, BN)
    if places is not None:
        total += _look_up(places, positions, down, rows, WIDTH, BN)
    if kinds is not None:
        total += _look_up(kinds, types, down, rows, WIDTH, BN)
    store_tile(out, row, 0, rows, WIDTH, total)
    store_sums(sums, 0, down, rows, tl.sum(total, 1), tl.sum(total * total, 1), CENTERED)
