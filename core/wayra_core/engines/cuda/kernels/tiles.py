"""Chooses the tile sizes and launch options of each kernel.

A *tile* is the block of a matrix that one program of a kernel works on. The best size depends on
the kernel, the number of rows (tokens) in the batch, the dtype and the GPU. Sizes come from a table
that was measured on Hopper, and not from autotuning, so that a start is quick and no later batch
stalls to compile. `choose` looks a size up, and shrinks it where it would not fit.
"""

import functools
from bisect import bisect_left
from dataclasses import dataclass, replace

import torch
import triton

SIZE_CLASSES = (256, 2048)
"""The most rows of a small batch and of a medium one. Any batch with more is large.

Smaller batches get smaller tiles, so that they still spread over the whole GPU.
"""


@dataclass(frozen=True)
class TileConfig:
    """How one kernel is launched."""

    block_m: int
    """The rows of a tile. For attention, these are queries."""
    block_n: int
    """The columns of a tile. For attention, these are keys."""
    block_k: int
    """The depth of each step of a matrix product. Attention takes whole heads, and has 0."""
    num_warps: int
    num_stages: int
    tma: bool = False
    """Whether Hopper's copy engine, the Tensor Memory Accelerator, moves the tiles."""
    persistent: bool = False
    """Whether just one program runs on each multiprocessor (SM), and loops over the tiles."""
    group_m: int = 1
    """This many tiles of rows take each tile of the weights in turn, while it is in L2."""
    num_sms: int = 0
    """The GPU's number of multiprocessors, which `choose` fills in for persistent kernels."""

    @property
    def is_attention(self) -> bool:
        return self.block_k == 0

    def grid(self, num_tiles: int) -> tuple[int]:
        """Return the launch grid of a kernel that loops over `num_tiles` tiles."""
        return (min(num_tiles, self.num_sms) if self.persistent else num_tiles,)


# The numbers are block_m, block_n, block_k, num_warps and num_stages.
_SMALL = TileConfig(64, 64, 128, 4, 3)
_NARROW = TileConfig(64, 32, 128, 4, 4)
_MEDIUM = TileConfig(64, 128, 64, 4, 4)
_PERSISTENT = TileConfig(128, 128, 64, 8, 4, tma=True, persistent=True)
_PERSISTENT_WIDE = TileConfig(128, 256, 64, 8, 3, tma=True, persistent=True)
_FEW_QUERIES = TileConfig(16, 64, 0, 4, 2)
_SMALL_SQUARE = TileConfig(16, 16, 0, 1, 2)
_LARGE_SQUARE = TileConfig(64, 64, 0, 4, 2)

_HOPPER_CONFIGS = {
    "linear": (_SMALL, _MEDIUM, replace(_PERSISTENT_WIDE, group_m=16)),
    "classifier": (_SMALL, _SMALL, _SMALL),
    "add_linear": (_NARROW, _MEDIUM, _PERSISTENT),
    "add_linear_wide": (_NARROW, _MEDIUM, _PERSISTENT_WIDE),
    "long_attention": (
        _FEW_QUERIES,
        TileConfig(64, 64, 0, 4, 2),
        TileConfig(64, 64, 0, 4, 2, tma=True),
    ),
    "short_attention": (
        _FEW_QUERIES,
        TileConfig(64, 32, 0, 4, 3),
        TileConfig(64, 32, 0, 4, 3, tma=True),
    ),
    "relative_long_attention": (_LARGE_SQUARE, _LARGE_SQUARE, replace(_LARGE_SQUARE, tma=True)),
    "relative_short_attention": (_LARGE_SQUARE, _LARGE_SQUARE, replace(_SMALL_SQUARE, tma=True)),
    "head": (
        _MEDIUM,
        TileConfig(128, 128, 64, 4, 3),
        TileConfig(128, 256, 64, 8, 4, tma=True, group_m=32),
    ),
}
"""For each use of a kernel, the fastest configs for a small, a medium and a large batch."""
_LARGE_PRODUCT_WITHOUT_HOPPER = TileConfig(128, 128, 32, 8, 4)
"""Other GPUs use this for a large product, since some have only 99 KB of shared memory."""
_USUAL_HEAD_BYTES = 128
_WHOLE_ROW_TILE_ELEMENTS = 4096
_FLOAT32_BYTES = 4
_FLOAT8_BYTES = 1


@dataclass(frozen=True)
class Device:
    """What the choice of tiles needs to know about a GPU."""

    num_sms: int
    hopper: bool
    interpreted: bool = False
    """Whether this is no GPU but Triton-lang's interpreter, in which tests run on a CPU."""


@functools.cache
def describe(device: torch.device) -> Device:
    if device.type != "cuda":
        return Device(num_sms=1, hopper=True, interpreted=True)
    properties = torch.cuda.get_device_properties(device)
    return Device(properties.multi_processor_count, hopper=properties.major == 9)


def choose(kernel: str, x: torch.Tensor, head_size: int = 0) -> TileConfig:
    """Return the config for a key of the table above, when the kernel's input is `x`.

    Give `head_size` if each tile must hold whole attention heads.
    """
    config = _HOPPER_CONFIGS[kernel][bisect_left(SIZE_CLASSES, x.shape[0])]
    return _adapt(config, describe(x.device), x.element_size(), head_size)


def choose_relative(kernel: str, x: torch.Tensor, head_size: int) -> TileConfig:
    """Return the config of an attention kernel that also adds DeBERTa's relative scores.

    It keeps ten tiles in shared memory, so large ones fit only on Hopper, and for usual heads.
    """
    device = describe(x.device)
    if device.hopper and head_size * x.element_size() <= _USUAL_HEAD_BYTES:
        return choose(f"relative_{kernel}", x, head_size)
    return _adapt(_SMALL_SQUARE, device, x.element_size(), head_size)


@functools.cache  # this runs for every launch
def _adapt(config: TileConfig, device: Device, element_size: int, head_size: int) -> TileConfig:
    config = _fit_device(config, device, element_size)
    config = _fit_head(config, device, element_size, head_size)
    if element_size == _FLOAT8_BYTES:  # Twice the depth takes the same shared memory.
        return replace(config, block_k=2 * config.block_k)
    return config


def _fit_device(config: TileConfig, device: Device, element_size: int) -> TileConfig:
    """Adapt a config that was measured in half precision on Hopper to this dtype and GPU."""
    if element_size == _FLOAT32_BYTES:
        # Exact float32 can't use the tensor cores, and large tiles would only spill registers.
        return TileConfig(
            block_m=min(config.block_m, 32),
            block_n=min(config.block_n, 32) if config.is_attention else 64,
            block_k=min(config.block_k, 32),
            num_warps=4,
            num_stages=min(config.num_stages, 2),
        )
    if device.hopper:
        return replace(config, num_sms=device.num_sms)
    if config.tma and not config.is_attention:
        return _LARGE_PRODUCT_WITHOUT_HOPPER
    return replace(config, block_k=min(config.block_k, 64), tma=False)


def _fit_head(config: TileConfig, device: Device, element_size: int, head_size: int) -> TileConfig:
    """Make room for whole heads in a tile, within the GPU's shared memory."""
    if config.is_attention:
        if head_size > 128 and (not device.hopper or element_size == _FLOAT32_BYTES):
            limit = 64 // element_size
            return replace(
                config, block_m=min(config.block_m, limit), block_n=min(config.block_n, limit)
            )
    elif head_size > config.block_n:
        # The memory that the wider tile takes is saved in depth and in stages.
        block_k = config.block_k if head_size <= 128 else 32
        return replace(config, block_n=head_size, block_k=block_k, num_stages=3)
    return config


def whole_row_tile(width: int) -> tuple[int, int]:
    """Return `(block_m, block_n)` for a kernel that needs all `width` columns of a row at once."""
    block_n = triton.next_power_of_2(width)
    return max(_WHOLE_ROW_TILE_ELEMENTS // block_n, 1), block_n
