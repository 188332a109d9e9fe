"""The building blocks of the kernels: loading, storing and multiplying tiles of matrices.

A *tile* is the block of a row-major matrix that one program works on. A kernel receives each matrix
either as a plain pointer, or as a descriptor for Hopper's copy engine (TMA). `load_tile` and
`store_tile` tell the two apart at compile time, so each kernel is written once for both.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def matrix_argument(matrix: torch.Tensor, tile_rows: int, tile_columns: int, tma: bool) -> Any:
    """Return what to pass to a kernel for `matrix`: a TMA descriptor, or the tensor itself."""
    return TensorDescriptor.from_tensor(matrix, [tile_rows, tile_columns]) if tma else matrix


@triton.jit
def grouped_tile(tile_index, num_tiles_m, num_tiles_n, GROUP_M: tl.constexpr):
    """Return the row and the column, counted in tiles, of the tile with this index.

    Indices run down `GROUP_M` rows of tiles before they move to the next column. So the programs
    that run at the same time read the same few inputs and weights, and find them in L2.
    """
    first_m = tile_index // (GROUP_M * num_tiles_n) * GROUP_M
    index_in_group = tile_index % (GROUP_M * num_tiles_n)
    group_size = GROUP_M if GROUP_M == 1 else tl.minimum(num_tiles_m - first_m, GROUP_M)
    return first_m + index_in_group % group_size, index_in_group // group_size


@triton.jit
def load_tile(
    matrix, first_row, first_column, num_rows,
    WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    """Load a `[BLOCK_M, BLOCK_N]` tile of a `[num_rows, WIDTH]` matrix, with zeros beyond it."""
    if isinstance(matrix, tl.tensor):
        pointers, mask = _pointers_and_mask(
            matrix, first_row, first_column, num_rows, WIDTH, BLOCK_M, BLOCK_N
        )
        tile = tl.load(pointers, mask, other=0.0)
    else:
        tile = matrix.load([first_row, first_column])
    return tile


@triton.jit
def store_tile(matrix, first_row, first_column, num_rows, WIDTH: tl.constexpr, tile):
    """Store the part of `tile` that lies within a `[num_rows, WIDTH]` matrix, in its dtype."""
    if isinstance(matrix, tl.tensor):
        pointers, mask = _pointers_and_mask(
            matrix, first_row, first_column, num_rows, WIDTH, tile.shape[0], tile.shape[1]
        )
        tl.store(pointers, tile.to(matrix.dtype.element_ty), mask)
    else:
        matrix.store([first_row, first_column], tile.to(matrix.dtype))


@triton.jit
def _pointers_and_mask(
    matrix, first_row, first_column, num_rows,
    WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    rows = first_row + tl.arange(0, BLOCK_M)[:, None]
    columns = first_column + tl.arange(0, BLOCK_N)[None, :]
    mask = rows < num_rows
    if tl.constexpr(WIDTH) % BLOCK_N != 0:  # otherwise no tile crosses the right edge
        mask = mask & (columns < WIDTH)
    return matrix + rows.to(tl.int64) * WIDTH + columns, mask


@triton.jit
def dot(a, b, accumulator):
    """Return `accumulator + a @ b`, with float32 operands kept whole rather than cut to TF32."""
    return tl.dot(a, b, accumulator, input_precision="ieee" if a.dtype == tl.float32 else None)


@triton.jit
def matmul_tile(
    x, weight, first_row, first_column, num_rows, N: tl.constexpr, K: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Compute one float32 tile of `x @ weight.T`, for `x` `[num_rows, K]` and `weight` `[N, K]`."""
    accumulator = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, K, BLOCK_K):
        x_tile = load_tile(x, first_row, k, num_rows, K, BLOCK_M, BLOCK_K)
        weight_tile = load_tile(weight, first_column, k, N, K, BLOCK_N, BLOCK_K)
        accumulator = dot(x_tile, weight_tile.T, accumulator)
    return accumulator
