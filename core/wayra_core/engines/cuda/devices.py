"""Lets the `cuda` engine share a process with a user's own PyTorch code.

PyTorch keeps a current CUDA device and an inference mode for each thread, and Triton-lang launches
on the current device, wherever a kernel's tensors are. So an engine selects its own device each
time that it is entered, and leaves the thread as it found it. The device may also be the CPU, on
which tests run the kernels in Triton-lang's interpreter.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from wayra.protocol.errors import SetupError

_ALLOCATOR_VARIABLE = "PYTORCH_ALLOC_CONF"
_ADA_COMPUTE_CAPABILITY = (8, 9)
_LOADING_LOCK = threading.Lock()


def selected(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which `device` is this thread's current one."""
    return torch.cuda.device(device.index) if device.type == "cuda" else nullcontext()


def require_float8(device: torch.device) -> None:
    """Raise `SetupError` if this is a GPU that can't multiply 8-bit floats."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < _ADA_COMPUTE_CAPABILITY:
        raise SetupError(
            "float8 needs an Ada or a Hopper GPU, or a later one, and this is "
            f"{torch.cuda.get_device_name(device)}; drop --dtype float8"
        )


@contextmanager
def loading_on(name: str) -> Iterator[torch.device]:
    """Prepare this thread to load an engine, and yield the device, with its index if it is a GPU.

    Engines load one at a time, since one must not empty PyTorch's cache while another captures a
    CUDA graph. Inference mode is off, since buffers and graphs that are made in it can't be reused
    outside it.
    """
    device = torch.device(name)
    with _LOADING_LOCK, torch.inference_mode(False):
        if device.type != "cuda":
            yield device
            return
        with _prefer_expandable_segments():
            if device.index is None:
                device = torch.device("cuda", torch.cuda.current_device())
            with selected(device):
                yield device


@contextmanager
def _prefer_expandable_segments() -> Iterator[None]:
    """Ask for expandable segments, in case PyTorch's CUDA allocator starts within the block.

    Batches come in every size, and would otherwise leave the allocator's cache full of odd blocks.
    PyTorch reads the variable only once, so a process that has used CUDA keeps its own setting. The
    variable is removed afterwards, so that child processes don't inherit it.
    """
    if _ALLOCATOR_VARIABLE in os.environ:
        yield
        return
    os.environ[_ALLOCATOR_VARIABLE] = "expandable_segments:True"
    try:
        yield
    finally:
        os.environ.pop(_ALLOCATOR_VARIABLE, None)
