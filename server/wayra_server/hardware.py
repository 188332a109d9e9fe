"""Which engines this machine can run, found without importing PyTorch."""

import ctypes
import functools
import math
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from wayra_server.building.order import say
from wayra_server.launch import executable

_COMPUTE_CAPABILITY = (75, 76)  # the driver's attribute numbers for major and minor
_AMPERE = 8


@functools.cache
def _first_gpu() -> tuple[str, int, int] | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    return name.value.decode(), major.value, minor.value


def gpu() -> str | None:
    found = _first_gpu()
    return f"{found[0]} (sm_{found[1]}{found[2]})" if found else None


def cores() -> int:
    """Those that this process may use, which in a container is fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0))
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "1")
    return allowed if quota == "max" else min(allowed, math.ceil(int(quota) / int(period)))


def usable_engines(wanted: Sequence[str]) -> Iterator[str]:
    for engine in wanted:
        if reason := obstacle(engine):
            say(f"SKIPPING engine {engine}: {reason}")
        else:
            yield engine


def obstacle(engine: str) -> str | None:
    """Why an engine can't be served here, if that can be told before trying."""
    if engine == "cpu":
        return None
    if (found := _first_gpu()) is None:
        return "no NVIDIA GPU was found"
    if engine == "cuda":
        if found[1] < _AMPERE:
            return f"its kernels need an Ampere GPU or later, and this is {gpu()}"
        return None if find_spec("triton") else "PyTorch is a CPU build; install one with CUDA"
    backend = executable.find().tensorrt_backend
    if backend is None:
        return "this tritonserver has no TensorRT backend; NVIDIA's Triton container has one"
    return obstacle_to_plans() or version_mismatch(import_module("tensorrt").__version__, backend)


def obstacle_to_plans() -> str | None:
    if gpu() is None:
        return "no NVIDIA GPU was found"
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
