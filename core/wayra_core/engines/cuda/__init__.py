"""The `cuda` engine: Wayra's own kernels, or transformers' modules where those don't apply."""

from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wayra.protocol.log import log
from wayra_core import hardware
from wayra_core.engines import shapes
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine
from wayra_core.students.format import BLOCK

if TYPE_CHECKING:
    from wayra_core.models import Model

_AMPERE = 8


def unavailable_reason() -> str | None:
    if (gpu := hardware.gpu()) is None:
        return hardware.NO_GPU
    if gpu.major < _AMPERE:
        return f"its kernels need an Ampere GPU or later, and this is {gpu.name}"
    return None if find_spec("triton") else "PyTorch is a CPU build; install one with CUDA"


def save(model: "Model", dtype: str, folder: Path) -> ModelSpec:
    from wayra_core.engines.cuda import weights
    from wayra_core.students.network import PackedStudent

    if isinstance(model, PackedStudent):
        model.student.save(folder)
        spec = replace(model.spec, runtime="kernels", input_type="uint8", token_width=BLOCK)
        return replace(spec, **asdict(shapes.ragged(spec)))
    spec = replace(model.spec, **asdict(shapes.ragged(model.spec)))
    if weights.save(model, folder):
        return replace(spec, runtime="kernels")
    log.info(f"{spec.name} has no fused kernels, and will run through transformers")
    model.family.model.save_pretrained(folder)
    return replace(spec, runtime="transformers")


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> Engine:
    if spec.head == "block":
        from wayra_core.engines.cuda.student import StudentEngine

        return StudentEngine(folder, dtype, device)
    if spec.runtime == "kernels":
        from wayra_core.engines.cuda.engine import KernelEngine

        return KernelEngine.load(folder, spec, dtype, device)
    from wayra_core.engines.cuda import eager

    return eager.load(folder, spec, dtype, device, progress)
