"""Which engines Triton can serve on this machine, and which one `--engine auto` takes."""

import ctypes
import re
import subprocess
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from wayra.protocol.constants import ENGINES
from wayra.protocol.log import log
from wayra_core import engines, hardware
from wayra_core.manifest import Manifest
from wayra_server.triton import executable


def unavailable_reason(engine: str) -> str | None:
    """Say why Triton can't serve this engine here, or return None if it can."""
    if engine != "tensorrt" or hardware.gpu() is None:
        return engines.named(engine).unavailable_reason()
    backend = executable.find().tensorrt_backend
    if backend is None:
        return "this tritonserver has no TensorRT backend; NVIDIA's Triton container has one"
    if reason := engines.named(engine).unavailable_reason():
        return reason
    return version_mismatch(import_module("tensorrt").__version__, backend)


def usable() -> Iterator[str]:
    for engine in ENGINES:
        if reason := unavailable_reason(engine):
            log.warning(f"SKIPPING engine {engine}: {reason}")
        else:
            yield engine


def choice(served: Manifest) -> str | None:
    """What to tell a user for whom `auto` chose between two GPU engines."""
    chosen = served.engine
    if any(each.padded for each in served.models.values()):  # only one runs an estimator
        return None
    later = ENGINES[ENGINES.index(chosen) + 1 :]
    other = next((each for each in later if each != "cpu" and not unavailable_reason(each)), None)
    return other and (
        f"chose engine {chosen}; {other} can run here too, and may be faster. To compare them, run "
        "your own job without --url, such as `wayra score FILE --model MODEL`, "
        f"with `--sample 20000 --engine {chosen} -o {chosen}/`, and then with "
        f"`--sample 20000 --engine {other} -o {other}/`: each prints its rate"
    )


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
