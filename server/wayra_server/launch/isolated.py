"""Running a build in a child process: PyTorch's memory and a GPU's go back when it ends."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from wayra.protocol.errors import SetupError, WayraError
from wayra_server.launch.janitor import Janitor

T = TypeVar("T")


def run(janitor: Janitor, function: Callable[..., T], *args: Any) -> T:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    janitor.watch(child.pid)
    try:
        answer, _ = child.communicate(pickle.dumps((function, args)))
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        janitor.watch(None)
    if not answer:
        killed = child.returncode == -signal.SIGKILL
        raise SetupError(
            "the build was killed; is there enough memory?"
            if killed
            else "the build crashed; see above"
        )
    result: T | Exception = pickle.loads(answer)
    if isinstance(result, Exception):
        raise result
    return result


def _main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as answer:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        function, args = pickle.load(sys.stdin.buffer)
        try:
            result = function(*args)
        except (WayraError, OSError, ModuleNotFoundError) as error:
            result = error
        pickle.dump(result, answer)


if __name__ == "__main__":
    _main()
