"""Works out which engines Triton can serve on this machine.

An *engine* is a way to run a model: "tensorrt", "cuda" or "cpu". `ENGINES` lists them in order of
preference, and with `--engine auto`, `wayra serve` and `wayra build` take the first that is usable.
Each engine knows its own needs, such as a GPU. This module adds what depends on Triton.
"""

import ctypes
import re
import subprocess
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from wayra.protocol.constants import ENGINES
from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_core import engines, hardware
from wayra_core.manifest import Manifest
from wayra_server.triton import executable


def unavailable_reason(engine: str) -> str | None:
    """Say why Triton can't serve this engine here, or return None if it can."""
    # Only TensorRT needs anything of Triton, and the lack of a GPU is the reason to give first.
    if engine != "tensorrt" or hardware.gpu() is None:
        return engines.named(engine).unavailable_reason()
    backend = executable.find().tensorrt_backend
    if backend is None:
        return "this tritonserver has no TensorRT backend; NVIDIA's Triton container has one"
    if reason := engines.named(engine).unavailable_reason():
        return reason
    return version_mismatch(import_module("tensorrt").__version__, backend)


def require_available(engine: str) -> None:
    """Raise `SetupError` if Triton can't serve this engine here. "auto" always passes."""
    if engine != "auto" and (reason := unavailable_reason(engine)):
        raise SetupError(f"engine {engine} can't run here: {reason}")


def usable_engines() -> Iterator[str]:
    """Yield the engines that can run here, best first.

    It is usual to have no GPU, or a Triton without TensorRT, so neither is a warning. Any other
    reason to skip an engine is one, since the user may be able to mend it.
    """
    has_gpu = hardware.gpu() is not None
    for engine in ENGINES:
        reason = unavailable_reason(engine)
        if reason is None:
            if engine == "cpu" and not has_gpu:
                log.info(f"{hardware.NO_GPU}, so the models run on the CPU")
            yield engine
        elif has_gpu and (engine != "tensorrt" or executable.find().tensorrt_backend):
            log.warning(f"SKIPPING engine {engine}: {reason}")


def comparison_advice(served: Manifest) -> str | None:
    """Tell the user how to compare two GPU engines, if `--engine auto` had to choose between them.

    `served` describes the models being served, and names the engine that was chosen. The result is
    None if no other GPU engine could serve those models.
    """
    # An estimator is a ready-made graph that gives one perplexity for each text. TensorRT is the
    # only GPU engine that runs one.
    if any(spec.is_estimator for spec in served.models.values()):
        return None
    chosen = served.engine
    for other in ENGINES[ENGINES.index(chosen) + 1 :]:
        if other != "cpu" and not unavailable_reason(other):
            return (
                f"chose engine {chosen}; {other} can run here too, and may be faster. To compare "
                "them, run your own job without --url, such as `wayra score FILE --model MODEL`, "
                f"with `--sample 20000 --engine {chosen} -o {chosen}/`, and then with "
                f"`--sample 20000 --engine {other} -o {other}/`: each prints its rate"
            )
    return None


def version_mismatch(package_version: str, backend: Path) -> str | None:
    """Say how the tensorrt package differs from Triton's TensorRT, or return None if it does not.

    The package compiles a model into a plan, and Triton's `backend` library loads the plan. A plan
    loads only in the version that compiled it, so this asks the library that the backend links.
    """
    ldd = subprocess.run(["ldd", backend], capture_output=True, text=True, check=False)
    library_match = re.search(r"libnvinfer\.so\S* => (/.*) \(0x", ldd.stdout)
    if library_match is None:
        return f"{backend} finds no libnvinfer"
    number = ctypes.CDLL(library_match[1]).getInferLibVersion()  # 10.13.3 is 101303
    triton_version = f"{number // 10_000}.{number // 100 % 100}.{number % 100}"
    if package_version.split(".")[:3] == triton_version.split("."):
        return None
    return (
        f"Triton loads TensorRT {triton_version}, and the tensorrt package is {package_version}; "
        f"install tensorrt=={triton_version}.*"
    )
