"""Launching a kernel, or only compiling it, so that a model's kernels compile side by side."""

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

from wayra_core import hardware

_PARSES_IN_THREADS = sys.version_info >= (3, 11, 9)
"""Earlier, threads that call `ast.parse` at once can fail with a "recursion depth mismatch"."""
_asked: ContextVar[list[Any] | None] = ContextVar("asked", default=None)


def launch(kernel: Any, grid: tuple[int, ...]) -> Callable[..., object]:
    """As `kernel[grid]`, unless within `compiling`."""
    if (asked := _asked.get()) is None:
        return kernel[grid]  # type: ignore[no-any-return]
    return lambda *args, **options: asked.append(kernel.warmup(*args, grid=grid, **options))


class _OnceEach(triton.AsyncCompileMode):  # type: ignore[misc]
    """A model's processes start together. One compiles a kernel; the rest find it in the cache."""

    def submit(self, key: str, build: Callable[[], Any], *rest: Any) -> Any:
        lock = Path(triton.knobs.cache.dir, f"{hashlib.sha256(key.encode()).hexdigest()}.lock")

        def in_turn() -> Any:
            with ExitStack() as stack:
                with suppress(OSError):  # a cache that can't be written may already be whole
                    stack.enter_context(FileLock(lock))
                return build()

        return super().submit(key, in_turn, *rest)


@contextmanager
def compiling() -> Iterator[list[Any]]:
    """No kernel runs within it, so none writes its output. The list has them once it has ended."""
    asked: list[Any] = []
    compiled: list[Any] = []
    with ThreadPoolExecutor(hardware.cores()) as pool:
        token = _asked.set(asked)
        try:
            with _OnceEach(pool) if _PARSES_IN_THREADS else nullcontext():
                yield compiled
        finally:
            _asked.reset(token)
        compiled += {
            each.result() if isinstance(each, triton.FutureKernel) else each for each in asked
        }
        # Before Triton-lang 3.7, each signature has a launcher in C to be built as well.
        launcher = triton.runtime.driver.active.launcher_cls
        list(pool.map(lambda each: launcher(each.src, each.metadata), compiled))
