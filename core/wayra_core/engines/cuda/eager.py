"""The `cuda` engine for architectures that have no kernels: transformers' own modules."""

from collections.abc import Callable
from pathlib import Path

import torch

from wayra_core.arrays import Array, Tensors
from wayra_core.engines.rows import RowsEngine
from wayra_core.manifest import ModelSpec
from wayra_core.models import heads, loading

_BUDGET = 16_384
_LIKENESS = 0.5


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> RowsEngine:
    family = loading.load(folder, spec.head)
    module = heads.HEADS[spec.head](family, spec).in_dtype(dtype).to(device)

    @torch.inference_mode()
    def model(inputs: Tensors) -> Array:
        try:
            output: Array = (
                module(*(torch.from_numpy(x).to(device) for x in inputs.values())).cpu().numpy()
            )
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return output

    return RowsEngine(spec, model, _BUDGET, _LIKENESS, progress)
