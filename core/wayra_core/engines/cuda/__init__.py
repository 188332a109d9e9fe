"""The `cuda` engine, which runs a model on an NVIDIA GPU from Python.

A build chooses one of two runtimes for each model, and records it in the model's spec:

- "kernels" are Wayra's own fused kernels. `weights.py` stores the model, `folding.py` prepares its
  weights, `model.py` is the forward pass, and `engine.py` feeds it batches.
- "transformers" is the fallback for an architecture that the kernels can't compute: `eager.py`.

Those modules are imported only when they are used, since they import PyTorch.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_core import hardware
from wayra_core.engines import shapes
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel

_AMPERE_COMPUTE_CAPABILITY = 8


def unavailable_reason() -> str | None:
    """Return why this machine can't run the engine, or None if it can."""
    gpu = hardware.gpu()
    if gpu is None:
        return hardware.NO_GPU
    if gpu.major < _AMPERE_COMPUTE_CAPABILITY:
        return f"its kernels need an Ampere GPU or later, and this is {gpu.name}"
    if not find_spec("triton"):  # Triton-lang comes with PyTorch's builds for CUDA
        return "PyTorch is a CPU build; install one with CUDA"
    return None


def save(model: "PackedModel", dtype: str, folder: Path) -> ModelSpec:
    """Write the model's weights into `folder`, and return its spec with the runtime and shapes.

    This needs no GPU. The files are the same for every `dtype`, since loading casts the weights.
    """
    from wayra_core.engines.cuda import weights

    if weights.save(model, folder):
        spec = replace(model.spec, runtime="kernels")
    elif dtype == "float8":
        raise SetupError(f"{model.spec.name} has no fused kernels, which --dtype float8 needs")
    else:
        from wayra_core.models.loading import quiet_transformers

        log.info(f"{model.spec.name} has no fused kernels, and will run through transformers")
        with quiet_transformers():
            model.family.model.save_pretrained(folder)
        spec = replace(model.spec, runtime="transformers")
    return replace(spec, **asdict(shapes.ragged(spec)))


def load(
    folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
) -> Engine:
    """Load what `save` wrote onto `device`. Only the eager engine is slow enough for `progress`."""
    if dtype == "float8" and spec.head != "next_token":  # as `BuildJob.model_dtype` has it
        dtype = "float16"
    if spec.runtime == "kernels":
        from wayra_core.engines.cuda.engine import KernelEngine

        return KernelEngine.load(folder, spec, dtype, device)
    from wayra_core.engines.cuda import eager

    return eager.load(folder, spec, dtype, device, progress)
