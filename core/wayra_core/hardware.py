"""Finds this machine's NVIDIA GPU through the driver's C library, without importing PyTorch.

Importing PyTorch takes seconds, and the GPU must be known earlier, to choose an engine and to size
the server. On macOS and Windows the library is not found, and so neither is a GPU.
"""

import ctypes
import functools
from typing import NamedTuple

NO_GPU = "no NVIDIA GPU was found"
_DRIVER = "libcuda.so.1"
_FIRST_DEVICE = 0
# These are values of the driver's enum CUdevice_attribute.
_COMPUTE_CAPABILITY_MAJOR = 75
_COMPUTE_CAPABILITY_MINOR = 76


class Gpu(NamedTuple):
    """What the driver reports of one GPU."""

    name: str
    """The model and its compute capability, such as "NVIDIA H200 (sm_90)"."""
    major: int
    """The major compute capability: 8 for Ampere and Ada, 9 for Hopper."""
    memory: int
    """The total memory, in bytes."""


@functools.cache
def gpu() -> Gpu | None:
    """Return the first GPU that this process can see, or None if there is none or no driver.

    This initializes the driver, so a process that is forked afterwards can't use CUDA.
    """
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    # The driver's functions return 0 on success.
    if driver.cuInit(0) != 0 or driver.cuDeviceGetName(name, len(name), _FIRST_DEVICE) != 0:
        return None
    major = _device_attribute(driver, _COMPUTE_CAPABILITY_MAJOR)
    minor = _device_attribute(driver, _COMPUTE_CAPABILITY_MINOR)
    memory = ctypes.c_size_t()
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), _FIRST_DEVICE)
    return Gpu(f"{name.value.decode()} (sm_{major}{minor})", major, memory.value)


def gpu_count() -> int:
    """Count the GPUs that this process can see. Like `gpu`, this initializes the driver."""
    if gpu() is None:
        return 0
    count = ctypes.c_int()
    ctypes.CDLL(_DRIVER).cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _device_attribute(driver: ctypes.CDLL, attribute: int) -> int:
    value = ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, _FIRST_DEVICE)
    return value.value
