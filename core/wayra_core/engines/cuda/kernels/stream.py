"""The residual stream. No kernel applies a norm by itself.

Whichever kernel writes the stream also writes each row's sum and sum of squares, a part for each
tile, and whichever reads it scales its own result by them.
"""

from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Norm:
    centered: bool
    eps: float


@dataclass(frozen=True, slots=True)
class Stream:
    values: Tensor
    sums: Tensor
    """float32 `[parts, rows, 2]`. RMSNorm needs only the second, and leaves the first unwritten."""
    norm: Norm

    @classmethod
    def empty(cls, like: Tensor, rows: int, parts: int, norm: Norm) -> Self:
        sums = torch.empty(parts, rows, 2, dtype=torch.float32, device=like.device)
        return cls(like.new_empty(rows, like.shape[1]), sums, norm)

    @property
    def description(self) -> tuple[int, bool, float]:
        """What `moments` needs to know when it is compiled."""
        return self.sums.shape[0], self.norm.centered, self.norm.eps

    def take(self, rows: Tensor) -> Self:
        return type(self)(
            self.values.index_select(0, rows), self.sums.index_select(1, rows), self.norm
        )


def moments_reference(values: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    mean = values.mean(dim=1, keepdim=True) * norm.centered
    return mean, ((values - mean).square().mean(dim=1, keepdim=True) + norm.eps).rsqrt()


@triton.jit
def moments(sums, down, rows, WIDTH: tl.constexpr, NORM: tl.constexpr):
    """The mean and the reciprocal deviation of the rows `down`."""
    PARTS: tl.constexpr = NORM[0]
    CENTERED: tl.constexpr = NORM[1]
    EPS: tl.constexpr = NORM[2]
    pointers = sums + 2 * tl.minimum(down, rows - 1)
    mean, square = tl.zeros(down.shape, tl.float32), tl.zeros(down.shape, tl.float32)
    for part in tl.static_range(PARTS):
        if CENTERED:
            mean += tl.load(pointers + 2 * part * rows)
        square += tl.load(pointers + 2 * part * rows + 1)
    mean *= 1 / WIDTH
    return mean, tl.rsqrt(tl.maximum(square * (1 / WIDTH) - mean * mean, 0.0) + EPS)


@triton.jit
def store_sums(sums, part, down, rows, total, squares, CENTERED: tl.constexpr):
    pointers = sums + 2 * (part * rows + down)
    if CENTERED:
        tl.store(pointers, total, down < rows)
    tl.store(pointers + 1, squares, down < rows)
