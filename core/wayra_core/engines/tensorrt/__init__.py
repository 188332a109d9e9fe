"""The `tensorrt` engine: Triton's own backend runs a plan, compiled from the exported graph."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from wayra_core import hardware
from wayra_core.manifest import ModelSpec

if TYPE_CHECKING:
    from wayra_core.models import Model


def save(model: "Model", dtype: str, folder: Path) -> ModelSpec:
    from wayra_core.engines.export import export

    return replace(export(model, dtype, folder), runtime="plan")


def unavailable_reason() -> str | None:
    if hardware.gpu() is None:
        return hardware.NO_GPU
    try:
        import_module("tensorrt")
    except ImportError as error:
        return f"the tensorrt package does not load ({error}); install wayra[tensorrt]"
    return None
