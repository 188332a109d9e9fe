"""The kernel that ends an attention or MLP block: a matrix product, added to the residual stream.

It computes `residual + x @ weight.T + bias`, for `x` `[tokens, K]`, `weight` `[N, K]` and a stream
of `[tokens, N]`. The stream is stored before its norm. So in a post-norm model such as BERT, whose
residual is the norm's output, this kernel also applies that norm to the residual as it loads it.

Each program loops over tiles of `BLOCK_M` by `BLOCK_N` outputs. The grid has either a program for
each tile, or, for a large batch, one for each of the GPU's multiprocessors. With each tile, a
program stores the sum and the sum of squares of its part of each row. From those, the stream's next
reader applies its norm.
"""

import triton
import triton.language as tl
from torch import Tensor

from wayra_core.engines.cuda.kernels import tiles
from wayra_core.engines.cuda.kernels.float8 import rescale
from wayra_core.engines.cuda.kernels.launching import launch
from wayra_core.engines.cuda.kernels.linear import Affine, Operand
from wayra_core.engines.cuda.kernels.stream import (
    Norm,
    Stream,
    mean_and_rstd,
    mean_and_rstd_reference,
    store_sums,
)
from wayra_core.engines.cuda.kernels.tile_ops import (
    load_tile,
    matmul_tile,
    matrix_argument,
    store_tile,
)

_WIDE_TILE_COLUMNS = 256
"""A tile this wide is added to the stream in two pieces. Whole, it would not fit in registers."""


def reference(
    residual: Tensor, norm: Norm, residual_norm: Affine | None, x: Tensor, affine: Affine
) -> Tensor:
    """Compute in PyTorch the values of the stream that `add_linear` returns."""
    if residual_norm is not None and residual_norm.bias is not None:
        mean, rstd = mean_and_rstd_reference(residual, norm)
        gain, bias = residual_norm.weight.to(x.dtype), residual_norm.bias.to(x.dtype)
        residual = (residual - mean) * rstd * gain + bias
    return residual + affine.reference(x)


def add_linear(stream: Stream, residual_norm: Affine | None, x: Tensor, affine: Affine) -> Stream:
    """Return a new stream: `stream` plus the linear layer `affine` of `x`.

    For a post-norm model, `residual_norm` has the gain and bias of the norm for `stream`.
    """
    if residual_norm is None:
        residual_sums = norm_gain = norm_bias = norm_constants = None
    else:
        residual_sums, norm_constants = stream.sums, stream.norm_constants
        norm_gain, norm_bias = residual_norm.weight, residual_norm.bias
    x, _, _, row_scales = Operand.of(x, affine)
    num_rows = x.shape[0]
    n, k = affine.weight.shape
    config = tiles.choose("add_linear_wide" if n % _WIDE_TILE_COLUMNS == 0 else "add_linear", x)
    num_tiles_n = triton.cdiv(n, config.block_n)
    piece_n = min(config.block_n, _WIDE_TILE_COLUMNS // 2)
    out = Stream.empty(stream.values, num_rows, num_tiles_n, stream.norm)
    launch(_add_linear, config.grid(triton.cdiv(num_rows, config.block_m) * num_tiles_n))(
        matrix_argument(x, config.block_m, config.block_k, config.tma),
        matrix_argument(affine.weight, config.block_n, config.block_k, config.tma),
        affine.bias, row_scales, affine.scales,
        matrix_argument(stream.values, config.block_m, piece_n, config.tma),
        residual_sums, norm_gain, norm_bias,
        matrix_argument(out.values, config.block_m, piece_n, config.tma),
        out.sums, num_rows,
        N=n, K=k, NORM=norm_constants, SUBTRACT_MEAN=stream.norm.subtracts_mean,
        BLOCK_M=config.block_m, BLOCK_N=config.block_n, BLOCK_K=config.block_k, PIECE_N=piece_n,
        num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    return out


@triton.jit(do_not_specialize=["num_rows"])
def _add_linear(
    x, weight, bias, row_scales, column_scales,
    residual, residual_sums, norm_gain, norm_bias, out, out_sums, num_rows,
    N: tl.constexpr, K: tl.constexpr, NORM: tl.constexpr, SUBTRACT_MEAN: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PIECE_N: tl.constexpr,
):  # fmt: skip
    num_tiles = tl.cdiv(num_rows, BLOCK_M) * tl.cdiv(N, BLOCK_N)
    # `flatten` lets the next tile's loads start while this tile is still being finished.
    for tile_index in tl.range(tl.program_id(0), num_tiles, tl.num_programs(0), flatten=True):
        first_row = tile_index // tl.cdiv(N, BLOCK_N) * BLOCK_M
        tile_n = tile_index % tl.cdiv(N, BLOCK_N)
        rows = first_row + tl.arange(0, BLOCK_M)
        product = matmul_tile(
            x, weight, first_row, tile_n * BLOCK_N, num_rows, N, K, BLOCK_M, BLOCK_N, BLOCK_K
        )
        pieces = (product,) if PIECE_N == BLOCK_N else _split_halves(product)
        if residual_sums is not None:
            mean, rstd = mean_and_rstd(residual_sums, rows, num_rows, N, NORM)
        row_sum = tl.zeros((BLOCK_M,), tl.float32)
        sum_of_squares = tl.zeros((BLOCK_M,), tl.float32)
        for piece in tl.static_range(BLOCK_N // PIECE_N):
            first_column = tile_n * BLOCK_N + piece * PIECE_N
            columns = first_column + tl.arange(0, PIECE_N)
            stored = load_tile(residual, first_row, first_column, num_rows, N, BLOCK_M, PIECE_N)
            residual_tile = stored.to(tl.float32)
            if residual_sums is not None:
                residual_tile = (residual_tile - mean[:, None]) * rstd[:, None]
                residual_tile *= tl.load(norm_gain + columns, columns < N, other=0.0)[None, :]
                residual_tile += tl.load(norm_bias + columns, columns < N, other=0.0)[None, :]
            tile = pieces[piece]
            if row_scales is not None:
                tile = rescale(tile, row_scales, column_scales, rows, columns, num_rows, N)
            tile += residual_tile
            if bias is not None:
                tile += tl.load(bias + columns, columns < N, other=0.0)[None, :]
            store_tile(out, first_row, first_column, num_rows, N, tile)
            row_sum += tl.sum(tile, 1)
            sum_of_squares += tl.sum(tile * tile, 1)
        store_sums(out_sums, tile_n, rows, num_rows, row_sum, sum_of_squares, SUBTRACT_MEAN)


@triton.jit
def _split_halves(tile):
    """Return a tile's left and right halves. Each thread holds some of both, so no data moves."""
    return tl.split(tl.permute(tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2)), (0, 2, 1)))
