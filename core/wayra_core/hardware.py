"""This machine's cores and GPU, found without importing PyTorch."""

import ctypes
import functools
from typing import NamedTuple

from wayra.protocol.cores import cores as cores

NO_GPU = "no NVIDIA GPU was found"
_COMPUTE_CAPABILITY = (75, 76)  # the driver's attribute numbers for major and minor


class Gpu(NamedTuple):
    name: str
    major: int
    memory: int
    """In bytes."""


@functools.cache
def gpu() -> Gpu | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0):
        return None
    for value, attribute in zip((major, minor), _COMPUTE_CAPABILITY, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, 0)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory := ctypes.c_size_t()), 0)
    return Gpu(f"{name.value.decode()} (sm_{major.value}{minor.value})", major.value, memory.value)
