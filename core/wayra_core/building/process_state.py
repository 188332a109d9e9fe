"""Changes process-wide settings of other libraries for a while, and then puts them back.

A build wants those libraries quiet, and PyTorch on fewer threads. It may run inside a user's own
program, though, which must find its logging, its threads and its random numbers as it left them.

Each function imports its own library, because finding a model must not wait for PyTorch.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from wayra.protocol.cores import cores

_THREADS_ALWAYS_ALLOWED = 4


@contextmanager
def only_errors_logged(library: str) -> Iterator[None]:
    """Silence a library's warnings. Import the library first, as that may set its log level."""
    logger = logging.getLogger(library)
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(previous_level)


@contextmanager
def fewer_torch_threads() -> Iterator[None]:
    """Keep PyTorch to half of the cores of a large machine.

    Each of PyTorch's operations waits for all its threads. With a thread on every core, one core
    that is busy with something else would stall every operation.
    """
    import torch

    previous_threads = torch.get_num_threads()
    allowed_threads = max(cores() // 2, _THREADS_ALWAYS_ALLOWED)
    torch.set_num_threads(min(previous_threads, allowed_threads))
    try:
        yield
    finally:
        torch.set_num_threads(previous_threads)


@contextmanager
def torch_random_state_kept() -> Iterator[None]:
    """Restore PyTorch's random generator on the CPU, which making a module draws from."""
    import torch

    previous_state = torch.get_rng_state()
    try:
        yield
    finally:
        torch.set_rng_state(previous_state)
