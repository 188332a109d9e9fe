"""The `tensorrt` engine: Triton's own backend runs a plan, compiled from the exported graph."""

import ctypes
import re
import subprocess
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from wayra_server import executable, hardware
from wayra_server.manifest import ModelSpec

if TYPE_CHECKING:
    from wayra_server.models import Model


def save(model: "Model", dtype: str, folder: Path) -> ModelSpec:
    from wayra_server.engines.export import export

    return replace(export(model, dtype, folder), runtime="plan")


def obstacle() -> str | None:
    if hardware.gpu() is None:
        return hardware.NO_GPU
    backend = executable.find().tensorrt_backend
    if backend is None:
        return "this tritonserver has no TensorRT backend; NVIDIA's Triton container has one"
    return obstacle_to_plans() or version_mismatch(import_module("tensorrt").__version__, backend)


def obstacle_to_plans() -> str | None:
    if hardware.gpu() is None:
        return hardware.NO_GPU
    try:
        import_module("tensorrt")
    except ImportError as error:
        return f"the tensorrt package does not load ({error}); install wayra[tensorrt]"
    return None


def version_mismatch(bindings: str, backend: Path) -> str | None:
    """A plan loads only in the TensorRT that built it, so ask the library that Triton links."""
    linked = subprocess.run(["ldd", backend], capture_output=True, text=True, check=False).stdout
    found = re.search(r"libnvinfer\.so\S* => (/.*) \(0x", linked)
    if found is None:
        return f"{backend} finds no libnvinfer"
    number = ctypes.CDLL(found[1]).getInferLibVersion()
    loaded = f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
    if bindings.split(".")[:3] == loaded.split("."):
        return None
    return (
        f"Triton loads TensorRT {loaded}, and the tensorrt package is {bindings}; "
        f"install tensorrt=={loaded}.*"
    )
