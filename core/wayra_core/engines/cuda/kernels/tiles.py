"""Tile sizes for each kernel, and how a tile is loaded.

Sizes come from a table, not from autotuning, so a start is quick and no later shape stalls.
"""

import functools
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SIZE_CLASSES = (256, 2048)
"""The most rows of a small and of a medium batch. Small tiles spread those over the whole GPU."""


@dataclass(frozen=True)
class Tiles:
    m: int
    n: int
    k: int
    """0 for attention, whose depth is the head size."""
    warps: int
    stages: int
    tma: bool = False
    """Whether Hopper's copy engine moves the tiles."""
    persistent: bool = False
    """Whether one program on each multiprocessor loops over the tiles."""
    group: int = 1
    """Tiles of rows that take each tile of the weights in turn, before the next rows begin."""
    processors: int = 0

    def grid(self, count: int) -> tuple[int]:
        return (min(count, self.processors) if self.persistent else count,)


_SMALL, _NARROW = Tiles(64, 64, 128, 4, 3), Tiles(64, 32, 128, 4, 4)
_MEDIUM = Tiles(64, 128, 64, 4, 4)
_PERSISTENT = Tiles(128, 128, 64, 8, 4, tma=True, persistent=True)
_PERSISTENT_WIDE = Tiles(128, 256, 64, 8, 3, tma=True, persistent=True)
_FEW_QUERIES = Tiles(16, 64, 0, 4, 2)
_SQUARE = Tiles(16, 16, 0, 1, 2)  # so that the 31 distances within it fill a tile too
# The fastest on Hopper for a small, a medium and a large batch.
_TABLE = {
    "linear": (_SMALL, _MEDIUM, replace(_PERSISTENT_WIDE, group=16)),
    "classifier": (_SMALL, _SMALL, _SMALL),
    "add_linear": (_NARROW, _MEDIUM, _PERSISTENT),
    "add_linear_wide": (_NARROW, _MEDIUM, _PERSISTENT_WIDE),
    "long": (_FEW_QUERIES, Tiles(64, 64, 0, 4, 2), Tiles(64, 64, 0, 4, 2, tma=True)),
    "short": (_FEW_QUERIES, Tiles(64, 32, 0, 4, 3), Tiles(64, 32, 0, 4, 3, tma=True)),
    "relative": (_SQUARE, _SQUARE, _SQUARE),
    "head": (_MEDIUM, Tiles(128, 128, 64, 4, 3), Tiles(128, 256, 64, 8, 4, tma=True, group=32)),
}
_ELSEWHERE = Tiles(128, 128, 32, 8, 4)
"""In place of a large product's tiles on other GPUs. Some have only 99 KB of shared memory."""
_ROW_TILE = 4096


@dataclass(frozen=True)
class Device:
    processors: int
    hopper: bool
    real: bool = True


@functools.cache
def describe(device: torch.device) -> Device:
    if device.type != "cuda":  # Triton-lang's interpreter
        return Device(1, hopper=True, real=False)
    found = torch.cuda.get_device_properties(device)
    return Device(found.multi_processor_count, found.major == 9)


def choose(kernel: str, tensor: torch.Tensor, head: int = 0) -> Tiles:
    """For a kernel whose input is `tensor`, and whose tiles must hold whole heads of this size."""
    tiles = _TABLE[kernel][bisect_left(SIZE_CLASSES, tensor.shape[0])]
    return _chosen(tiles, describe(tensor.device), tensor.element_size(), head)


@functools.cache
def _chosen(tiles: Tiles, device: Device, element_size: int, head: int) -> Tiles:
    """What a head takes of shared memory is saved in depth and stages."""
    tiles = _fitted(tiles, device, element_size)
    if tiles.k and head > tiles.n:
        return replace(tiles, n=head, k=tiles.k if head <= 128 else 32, stages=3)
    if not tiles.k and head > 128 and (not device.hopper or element_size == 4):
        most = 64 // element_size
        return replace(tiles, m=min(tiles.m, most), n=min(tiles.n, most))
    return tiles


def _fitted(tiles: Tiles, device: Device, element_size: int) -> Tiles:
    if element_size == 4:  # without tensor cores, large tiles only spill registers
        across = 64 if tiles.k else min(tiles.n, 32)
        return Tiles(min(tiles.m, 32), across, min(tiles.k, 32), 4, min(tiles.stages, 2))
    if not device.hopper:
        shallow = replace(tiles, k=min(tiles.k, 64), tma=False)
        return _ELSEWHERE if tiles.tma and tiles.k else shallow
    return replace(tiles, processors=device.processors)


def whole_rows(width: int) -> tuple[int, int]:
    """The tile of a kernel that needs all of a row at once."""
    block = triton.next_power_of_2(width)
    return max(_ROW_TILE // block, 1), block


def source(tensor: torch.Tensor, rows: int, columns: int, tma: bool) -> Any:
    """What `load_tile` and `store_tile` take for a matrix."""
    return TensorDescriptor.from_tensor(tensor, [rows, columns]) if tma else tensor


@triton.jit
def tile_at(number, down, across, GROUP: tl.constexpr):
    """The place of a tile among `down` x `across`. Those at work together share what is in L2."""
    first, within = number // (GROUP * across) * GROUP, number % (GROUP * across)
    size = GROUP if GROUP == 1 else tl.minimum(down - first, GROUP)
    return first + within % size, within // size


@triton.jit
def load_tile(matrix, row, column, rows, COLUMNS: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    """An M x N tile, with zeros beyond the matrix."""
    if isinstance(matrix, tl.tensor):
        pointers, inside = _addresses(matrix, row, column, rows, COLUMNS, M, N)
        tile = tl.load(pointers, inside, other=0.0)
    else:
        tile = matrix.load([row, column])
    return tile


@triton.jit
def store_tile(matrix, row, column, rows, COLUMNS: tl.constexpr, tile):
    if isinstance(matrix, tl.tensor):
        pointers, inside = _addresses(
            matrix, row, column, rows, COLUMNS, tile.shape[0], tile.shape[1]
        )
        tl.store(pointers, tile.to(matrix.dtype.element_ty), inside)
    else:
        matrix.store([row, column], tile.to(matrix.dtype))


@triton.jit
def _addresses(matrix, row, column, rows, COLUMNS: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    down, across = row + tl.arange(0, M)[:, None], column + tl.arange(0, N)[None, :]
    inside = down < rows
    if tl.constexpr(COLUMNS) % N != 0:
        inside = inside & (across < COLUMNS)
    return matrix + down.to(tl.int64) * COLUMNS + across, inside


@triton.jit
def dot(a, b, total):
    """`total + a @ b`, with float32 operands kept whole rather than cut to TF32."""
    return tl.dot(a, b, total, input_precision="ieee" if a.dtype == tl.float32 else None)


@triton.jit
def product(
    x, weight, row, column, rows,
    N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """One tile of `x @ weight.T`, in float32."""
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = load_tile(x, row, k, rows, K, BM, BK)
        total = dot(left, load_tile(weight, column, k, N, K, BN, BK).T, total)
    return total
