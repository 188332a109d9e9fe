"""Activation functions, which a kernel applies to a product's tile while it is still in registers.

Nothing here is launched by itself: `linear.py` calls `activate` on float32 tiles. A *gated*
activation multiplies the activation of a gate by a second value. Its matrix is arranged so that
each gate is in an even column, with its value in the odd column beside it.
"""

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
"""PyTorch's version of each function that `activate` computes."""
GATED = {"swiglu": "silu", "geglu": "gelu", "geglu_tanh": "gelu_tanh"}
"""For each gated activation, the function that is applied to its gate."""

LOG2_E = tl.constexpr(1.4426950408889634)
"""The GPU's exponential is in base 2, so kernels compute `exp(x)` as `exp2(x * LOG2_E)`."""


@triton.jit
def split_even_odd(tile):
    """Return the even and the odd columns. Neighbours share a thread, so this moves no data."""
    return tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))


@triton.jit
def _tanh(x, FAST_TANH: tl.constexpr):
    if FAST_TANH:
        # This is one instruction, and is about as exact as float16.
        return tl.inline_asm_elementwise(
            "tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1
        )
    else:
        return 1 - 2 / (1 + tl.exp2(tl.minimum(x, 20.0) * (2 * LOG2_E)))


@triton.jit
def activate(x, NAME: tl.constexpr, HALF_PRECISION: tl.constexpr, FAST_TANH: tl.constexpr):
    """Apply the function `NAME` to `x`, or return `x` as it is if `NAME` is None.

    `HALF_PRECISION` says that the result will be rounded to 16 bits, which allows a cheaper GELU.
    `FAST_TANH` allows the GPU's approximate tanh, which Triton-lang's interpreter does not have.
    """
    # A GPU's maximum and minimum drop NaN, so relu and tanh would turn an overflow into a plausible
    # number. Adding `x * 0.0` keeps it NaN.
    if NAME == "relu":
        x = tl.maximum(x, 0.0) + x * 0.0
    elif NAME == "tanh":
        x = _tanh(x, False) + x * 0.0
    elif NAME == "silu":
        # x * sigmoid(x) equals x / 2 * (1 + tanh(x / 2)).
        half_x = 0.5 * x
        x = half_x + half_x * _tanh(half_x, FAST_TANH)
    elif NAME == "gelu_tanh":
        half_x = 0.5 * x
        x = half_x + half_x * _tanh(x * (0.7978845608 + 0.0356774081 * x * x), FAST_TANH)
    elif NAME == "gelu":
        half_x = 0.5 * x
        if HALF_PRECISION:
            # erf would cost as much as the product itself. This fit is within 3e-5 of GELU.
            square = tl.minimum(x * x, 50.0)
            inner = x * (0.797507884 + square * (0.0370056460 - 0.000351516789 * square))
            x = half_x + half_x * _tanh(inner, FAST_TANH)
        else:
            x = half_x + half_x * tl.erf(x * 0.7071067811865476)
    return x
