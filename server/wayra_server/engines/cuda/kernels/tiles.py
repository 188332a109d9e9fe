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
"""The most rows of a small and of a middling batch. Small tiles spread those over the whole GPU."""


@dataclass(frozen=True)
class Tiles:
    m: int
    n: int
    k: int
    warps: int
    stages: int
    tma: bool = False
    """Whether Hopper's copy engine moves the tiles."""
    persistent: int = 0
    specialize: bool = False
    tma_out: bool = False


# Measured on an H100, for a small, a middling and a large batch.
_TABLE = {
    "linear": (Tiles(16, 64, 64, 4, 5), Tiles(64, 128, 64, 4, 4), Tiles(128, 128, 64, 4, 3, True)),
    "add_linear": (Tiles(16, 64, 64, 4, 5), Tiles(64, 64, 64, 4, 4), Tiles(128, 128, 64, 4, 3, True)),
    "attention": (Tiles(16, 64, 0, 4, 2), Tiles(64, 64, 0, 4, 2), Tiles(64, 64, 0, 4, 3, True)),
    "head": (Tiles(32, 128, 64, 4, 4), Tiles(128, 128, 64, 4, 3), Tiles(128, 256, 64, 8, 3, True)),
}


@dataclass(frozen=True)
class Device:
    processors: int
    shared_memory: int
    tma: bool


@functools.cache
def describe(device: torch.device) -> Device:
    if device.type != "cuda":  # Triton-lang's interpreter
        return Device(4, 227 * 1024, True)
    found = torch.cuda.get_device_properties(device)
    return Device(found.multi_processor_count, found.shared_memory_per_block_optin, found.major == 9)


def choose(kernel: str, tensor: torch.Tensor, depth: int = 0) -> Tiles:
    """For a kernel whose input is `tensor`. `depth` is the head size, for attention."""
    size_class = bisect_left(SIZE_CLASSES, tensor.shape[0])
    return _fitted(_TABLE[kernel][size_class], describe(tensor.device), tensor.element_size(), depth)


@functools.cache
def _fitted(tiles: Tiles, device: Device, element_size: int, depth: int) -> Tiles:
    """Shrink to the device's shared memory. Ampere and Ada have as little as 99 KB."""
    tiles = replace(tiles, tma=tiles.tma and device.tma)
    if element_size == 4:  # without tensor cores, large tiles only spill registers
        tiles = replace(tiles, m=min(tiles.m, 32), n=min(tiles.n, 64), k=32, warps=4, stages=2)

    def needed(each: Tiles) -> int:
        if depth:
            return (each.m + 2 * each.n * each.stages) * depth * element_size
        return (each.m + each.n) * each.k * each.stages * element_size

    while needed(tiles) > device.shared_memory - 2048:
        tiles = replace(tiles, stages=tiles.stages - 1) if tiles.stages > 2 else replace(tiles, n=tiles.n // 2)
    return tiles


def source(tensor: torch.Tensor, rows: int, columns: int, tma: bool) -> Any:
    """What `load_tile` and `store_tile` take for a matrix."""
    return TensorDescriptor.from_tensor(tensor, [rows, columns]) if tma else tensor


@triton.jit
def load_tile(matrix, row, column, rows, COLUMNS: tl.constexpr, M: tl.constexpr, N: tl.constexpr, TMA: tl.constexpr):
    """An M x N tile, with zeros beyond the matrix."""
    if TMA:
        return matrix.load([row, column])
    else:
        pointers, inside = _addresses(matrix, row, column, rows, COLUMNS, M, N)
        return tl.load(pointers, inside, other=0.0)


@triton.jit
def store_tile(matrix, row, column, rows, COLUMNS: tl.constexpr, tile, TMA: tl.constexpr):
    if TMA:
        matrix.store([row, column], tile)
    else:
        pointers, inside = _addresses(matrix, row, column, rows, COLUMNS, tile.shape[0], tile.shape[1])
        tl.store(pointers, tile, inside)


@triton.jit
def _addresses(matrix, row, column, rows, COLUMNS: tl.constexpr, M: tl.constexpr, N: tl.constexpr):
    down, across = row + tl.arange(0, M)[:, None], column + tl.arange(0, N)[None, :]
    inside = down < rows
    if COLUMNS % N != 0:
        inside = inside & (across < COLUMNS)
    return matrix + down.to(tl.int64) * COLUMNS + across, inside


@triton.jit
def dot(a, b, total):
    """`total + a @ b`, with float32 operands kept whole rather than cut to TF32."""
    return tl.dot(a, b, total, input_precision="ieee" if a.dtype == tl.float32 else None)


@triton.jit
def product(x, weight, row, column, rows, N: tl.constexpr, K: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, TMA: tl.constexpr):
    """One tile of `x @ weight.T`, in float32."""
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = load_tile(x, row, k, rows, K, BM, BK, TMA)
        total = dot(left, load_tile(weight, column, k, N, K, BN, BK, TMA).T, total)
    return total
