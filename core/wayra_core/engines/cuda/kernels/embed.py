"""The kernel that starts the residual stream, by adding token, position and type embeddings.

Each table is `[entries, hidden]`, and comes with an int32 index for each token. The output is
`[tokens, hidden]`. The grid has one program for each `BLOCK_M` whole rows. Like every kernel that
writes the stream, this one also stores each row's sum and sum of squares, from which the stream's
next reader applies its norm.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.stream import Norm, Stream, store_sums
from wayra_core.engines.cuda.kernels.tile_ops import store_tile
from wayra_core.engines.cuda.kernels.tiles import whole_row_tile


def reference(tables: Sequence[Tensor | None], indices: Sequence[Tensor]) -> Tensor:
    """Compute in PyTorch the values of the stream that `embed` returns."""
    embeddings = [
        table[index.long()]
        for table, index in zip(tables, indices, strict=True)
        if table is not None
    ]
    return sum(embeddings[1:], embeddings[0])


def embed(tables: Sequence[Tensor | None], indices: Sequence[Tensor], norm: Norm) -> Stream:
    """Return a stream of each token's embeddings, added up.

    `tables` are those of tokens, positions and token types, and `indices` has a tensor for each.
    The last two tables may be None. `norm` is the one through which the stream will be read.
    """
    token_table = tables[0]
    assert token_table is not None
    num_rows = len(indices[0])
    width = token_table.shape[1]
    stream = Stream.empty(token_table, num_rows, 1, norm)
    block_m, block_n = whole_row_tile(width)
    launch(_embed, (triton.cdiv(num_rows, block_m),))(
        *tables, *indices, stream.values, stream.sums, num_rows,
        WIDTH=width, SUBTRACT_MEAN=norm.subtracts_mean, BLOCK_M=block_m, BLOCK_N=block_n,
    )  # fmt: skip
    return stream


def as_stream(values: Tensor, norm: Norm) -> Stream:
    """Copy a plain matrix into a stream, by looking up each of its rows. That computes the sums."""
    rows = torch.arange(len(values), dtype=torch.int32, device=values.device)
    return embed([values, None, None], [rows] * 3, norm)


@triton.jit
def _look_up(table, indices, rows, num_rows, WIDTH: tl.constexpr, BLOCK_N: tl.constexpr):
    """Return `table[indices[rows]]` in float32."""
    entries = tl.load(indices + rows, rows < num_rows, other=0).to(tl.int64)[:, None]
    columns = tl.arange(0, BLOCK_N)[None, :]
    return tl.load(table + entries * WIDTH + columns, columns < WIDTH, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["num_rows"])
def _embed(
    token_table, position_table, type_table, ids, positions, token_types, out, out_sums, num_rows,
    WIDTH: tl.constexpr, SUBTRACT_MEAN: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_row = tl.program_id(0) * BLOCK_M
    rows = first_row + tl.arange(0, BLOCK_M)
    tile = _look_up(token_table, ids, rows, num_rows, WIDTH, BLOCK_N)
    if position_table is not None:
        tile += _look_up(position_table, positions, rows, num_rows, WIDTH, BLOCK_N)
    if type_table is not None:
        tile += _look_up(type_table, token_types, rows, num_rows, WIDTH, BLOCK_N)
    store_tile(out, first_row, 0, num_rows, WIDTH, tile)
    store_sums(out_sums, 0, rows, num_rows, tl.sum(tile, 1), tl.sum(tile * tile, 1), SUBTRACT_MEAN)
