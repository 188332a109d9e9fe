"""Makes Triton-lang's interpreter, which runs the kernels on a CPU, behave as a GPU does."""

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter


@pytest.fixture(autouse=True)
def _interpret_bfloat16_products(monkeypatch):
    """numpy has no bfloat16, and Triton-lang's interpreter multiplies the bit patterns."""
    multiply = interpreter.InterpreterBuilder.create_dot

    def widened(tile):
        if tile.dtype != tl.bfloat16:
            return tile
        return interpreter.TensorHandle(
            (tile.data.astype(np.uint32) << 16).view(np.float32), tl.float32
        )

    monkeypatch.setattr(
        interpreter.InterpreterBuilder,
        "create_dot",
        lambda self, a, b, *rest: multiply(self, widened(a), widened(b), *rest),
    )


@pytest.fixture(autouse=True)
def _drop_nan_as_a_gpu_does(monkeypatch):
    """The minimum or maximum of NaN and a number is the number, which can hide an overflow."""
    for name, function in (("create_minnumf", np.fmin), ("create_maxnumf", np.fmax)):
        monkeypatch.setattr(
            interpreter.InterpreterBuilder,
            name,
            lambda self, a, b, function=function: self.binary_op(a, b, function),
        )


@pytest.fixture(autouse=True)
def _round_to_float8_as_a_gpu_does(monkeypatch):
    """The interpreter loses a carry when it rounds to float8, and has no NaN there."""
    convert = interpreter._convert_float

    def convert_exactly(values, source, target, rounding):
        if target == tl.float8e4nv:
            rounded = torch.tensor(values).clamp(-448, 448).to(torch.float8_e4m3fn)
            return rounded.view(torch.uint8).numpy()
        if source == tl.float8e4nv:
            widened = torch.tensor(values).view(torch.float8_e4m3fn).float().numpy()
            return widened.astype(f"float{target.primitive_bitwidth}")
        return convert(values, source, target, rounding)

    monkeypatch.setattr(interpreter, "_convert_float", convert_exactly)
