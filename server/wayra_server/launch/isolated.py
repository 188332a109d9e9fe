"""Running a build in a child process: PyTorch's memory and a GPU's go back when it ends."""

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

from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log
from wayra_server.supervision.janitor import Janitor

T = TypeVar("T")


def run(janitor: Janitor, function: Callable[..., T], *args: Any) -> T:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    janitor.watch(child.pid)
    assert child.stdin and child.stdout
    try:
        with child.stdin:
            pickle.dump((function, args), child.stdin)
        with child.stdout:
            while isinstance(result := pickle.load(child.stdout), logging.LogRecord):
                log.log(result.levelno, result.getMessage())
    except (EOFError, pickle.UnpicklingError, BrokenPipeError):
        killed = child.wait() == -signal.SIGKILL
        how = "was killed; is there enough memory?" if killed else "crashed; see above"
        result = SetupError(f"the build {how}")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        janitor.watch(None)
    if isinstance(result, Exception):
        raise result
    return cast(T, result)


def _main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0) as pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        send = partial(pickle.dump, file=pipe)
        log.addHandler(QueueHandler(SimpleNamespace(put_nowait=send)))
        function, args = pickle.load(sys.stdin.buffer)
        try:
            send(function(*args))
        except (WayraError, OSError, ModuleNotFoundError) as error:
            send(error)


if __name__ == "__main__":
    _main()
