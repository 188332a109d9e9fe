"""The `tensorrt` engine, in which Triton's own TensorRT backend runs the model.

A build only exports an ONNX graph. `compiler.py` later compiles that into a *plan*, TensorRT's
executable for one kind of GPU. No Python code runs the plan, so this engine has no `load`.
"""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from wayra_core import hardware
from wayra_core.manifest import ModelSpec

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel


def save(model: "PackedModel", dtype: str, folder: Path) -> ModelSpec:
    """Write the model's graph into `folder`, and return its spec with the runtime and shapes."""
    from wayra_core.engines.export import export  # imported late, since it imports PyTorch

    return replace(export(model, dtype, folder), runtime="plan")


def unavailable_reason() -> str | None:
    """Return why this machine can't compile a plan, or None if it can."""
    if hardware.gpu() is None:
        return hardware.NO_GPU
    try:
        import_module("tensorrt")
    except ImportError as error:
        return f"the tensorrt package does not load ({error}); install wayra[tensorrt]"
    return None
