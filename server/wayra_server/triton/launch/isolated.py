"""Running builds in a child process: PyTorch's memory and a GPU's go back when it ends."""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from logging.handlers import QueueHandler
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import psutil

from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log
from wayra_server.triton.supervision.janitor import Janitor

T = TypeVar("T")

_KEPT_BYTES = 3 << 30


class Child:
    """It starts at the first call, and serves the next too: imports take as long as a build."""

    def __init__(self, janitor: Janitor) -> None:
        self._janitor = janitor
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, function: Callable[..., T], *args: Any) -> T:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            self._janitor.watch(self._process.pid)
        child = self._process
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, args), child.stdin)
            child.stdin.flush()
            while isinstance(result := pickle.load(child.stdout), logging.LogRecord):
                log.log(result.levelno, result.getMessage())
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            killed = child.wait() == -signal.SIGKILL
            how = "was killed; is there enough memory?" if killed else "crashed; see above"
            result = SetupError(f"the build {how}")
        except BaseException:
            self.close()  # before the caller removes what it is writing
            raise
        if isinstance(result, Exception):
            raise result
        if psutil.Process(child.pid).memory_info().rss > _KEPT_BYTES:
            self.close()  # PyTorch's exporter holds on to the last model's weights
        return cast(T, result)

    def close(self) -> None:
        if child := self._process:
            self._process = None
            with (
                contextlib.suppress(BrokenPipeError),
                child,
                contextlib.suppress(ProcessLookupError),
            ):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            self._janitor.watch(None)


def _main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0) as pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        send = partial(pickle.dump, file=pipe)
        log.addHandler(QueueHandler(SimpleNamespace(put_nowait=send)))
        # A library that asks a question must not wait for the next call as its answer.
        with os.fdopen(os.dup(sys.stdin.fileno()), "rb") as calls:
            os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
            while calls.peek():
                function, args = pickle.load(calls)
                try:
                    send(function(*args))
                except (WayraError, OSError, ModuleNotFoundError) as error:
                    send(error)


if __name__ == "__main__":
    _main()
