"""Activations, applied to a matrix product's tile while it is still in registers."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

REFERENCES: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
GATED = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}
"""The function of each even column that multiplies the odd one beside it."""

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def pairs(tile):
    """The even and the odd columns. Neighbours share a thread, so this moves no data."""
    return tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))


@triton.jit
def _tanh(x, FAST: tl.constexpr):
    if FAST:
        # One instruction, as exact as float16.
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 1 - 2 / (1 + tl.exp2(tl.minimum(x, 20.0) * (2 * LOG2_E)))


@triton.jit
def activate(x, NAME: tl.constexpr, HALF: tl.constexpr, FAST: tl.constexpr):
    # On a GPU these two turn an overflow into a number. Times zero, it stays NaN.
    if NAME == "relu":
        x = tl.maximum(x, 0.0) + x * 0.0
    elif NAME == "tanh":
        x = _tanh(x, False) + x * 0.0
    elif NAME == "silu":
        half = 0.5 * x
        x = half + half * _tanh(half, FAST)
    elif NAME == "gelu_tanh":
        half = 0.5 * x
        x = half + half * _tanh(x * (0.7978845608 + 0.0356774081 * x * x), FAST)
    elif NAME == "gelu":
        half = 0.5 * x
        if HALF:
            # erf would cost as much as the product itself. This fit is within 3e-5 of GELU.
            square = tl.minimum(x * x, 50.0)
            x = half + half * _tanh(
                x * (0.797507884 + square * (0.0370056460 - 0.000351516789 * square)), FAST
            )
        else:
            x = half + half * tl.erf(x * 0.7071067811865476)
    return x
