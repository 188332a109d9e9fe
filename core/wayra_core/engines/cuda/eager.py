"""The eager engine, which runs transformers' own modules in PyTorch, on a GPU or a CPU.

The `cuda` engine falls back on it for architectures that have no kernels. It needs neither
Triton-lang nor ONNX Runtime, and must import neither, so that it works wherever PyTorch does.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import nn

from wayra_core.arrays import Array, Tensors
from wayra_core.engines.rows import RowsEngine
from wayra_core.manifest import ModelSpec
from wayra_core.models import heads, loading

_MAX_TOKENS_PER_CALL = 16_384
_MIN_LENGTH_RATIO = 0.5
"""Sequences share a call of the model if the shortest is at least this share of the longest."""


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> RowsEngine:
    """Load the transformers checkpoint in `folder` onto `device`, in `dtype`.

    The engine calls `progress` after each call of the model. Any thread may use it, whatever that
    thread's current device, grad mode and autocast are.
    """
    with (
        loading.quiet_transformers(),
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),  # the first token's scores are computed here
    ):
        family = loading.load(folder, spec.head)
        module = heads.HEADS[spec.head](family, spec).in_dtype(dtype).to(device)
    # The weights' device has an index, where a bare "cuda" would follow the calling thread.
    model = partial(_run, module, next(module.parameters()).device)
    return RowsEngine(spec, model, _MAX_TOKENS_PER_CALL, _MIN_LENGTH_RATIO, progress)


def _run(module: nn.Module, device: torch.device, inputs: Tensors) -> Array:
    """Call `module` on `[rows, width]` arrays, which are in the order of its arguments."""
    try:
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            arguments = [torch.from_numpy(array).to(device) for array in inputs.values()]
            output: Array = module(*arguments).cpu().numpy()
    except torch.OutOfMemoryError:
        raise MemoryError from None
    return output
