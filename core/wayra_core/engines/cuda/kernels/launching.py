"""Launches a kernel, or only compiles it, so that all of a model's kernels can compile in parallel.

Triton-lang compiles a kernel when it is first launched, one kernel after another. Every kernel here
is launched through `launch`. So an engine can run its model once inside `compile_only`, where each
launch is turned into a job for a pool of threads, and have them all compiled before it serves.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import triton
from filelock import FileLock

from wayra.protocol.cores import cores

_CAN_COMPILE_IN_THREADS = sys.version_info >= (3, 11, 9)
"""In earlier Pythons, concurrent calls of `ast.parse` can fail with "recursion depth mismatch"."""
_requested_kernels: ContextVar[list[Any] | None] = ContextVar("requested_kernels", default=None)
"""Inside `compile_only`, this collects the kernels or their futures. Other threads see None."""


def launch(kernel: Any, grid: tuple[int, ...]) -> Callable[..., object]:
    """Return `kernel[grid]`, or inside `compile_only`, a function that only has it compiled."""
    requested = _requested_kernels.get()
    if requested is None:
        return kernel[grid]  # type: ignore[no-any-return]
    return lambda *args, **options: requested.append(kernel.warmup(*args, grid=grid, **options))


class _LockingCompileMode(triton.AsyncCompileMode):  # type: ignore[misc]
    """Compiles in a pool of threads, holding a file lock for each kernel.

    A server's processes start together and need the same kernels. With the lock, one of them
    compiles each kernel, and the others then find it in Triton-lang's cache on disk.
    """

    def submit(self, key: str, compile_kernel: Callable[[], Any], *rest: Any) -> Any:
        lock_name = f"{hashlib.sha256(key.encode()).hexdigest()}.lock"
        lock_path = Path(triton.knobs.cache.dir, lock_name)

        def compile_under_lock() -> Any:
            with ExitStack() as stack:
                with suppress(OSError):  # a cache that can't be written may already be complete
                    stack.enter_context(FileLock(lock_path))
                return compile_kernel()

        return super().submit(key, compile_under_lock, *rest)


@contextmanager
def compile_only() -> Iterator[list[Any]]:
    """Compile the kernels that this thread launches within the block, and run none of them.

    Their outputs are therefore left unwritten. The list that is yielded stays empty until the block
    ends, and then holds the compiled kernels.
    """
    requested: list[Any] = []
    compiled: list[Any] = []
    with ThreadPoolExecutor(cores()) as pool:
        token = _requested_kernels.set(requested)
        try:
            with _LockingCompileMode(pool) if _CAN_COMPILE_IN_THREADS else nullcontext():
                yield compiled
        finally:
            _requested_kernels.reset(token)
        compiled.extend({_wait_for(kernel) for kernel in requested})
        # Before Triton-lang 3.7, each kernel's signature also needs a launcher built from C.
        build_launcher = triton.runtime.driver.active.launcher_cls
        list(pool.map(lambda kernel: build_launcher(kernel.src, kernel.metadata), compiled))


def _wait_for(kernel: Any) -> Any:
    return kernel.result() if isinstance(kernel, triton.FutureKernel) else kernel
