"""Runs builds in a child process, so that the memory which they use is given back.

`wayra serve` exports and compiles models before it starts Triton, and then lives on for as long as
the server does. PyTorch and TensorRT hold on to main and GPU memory until their process ends, so
that work is done in a `Child`.

The parent writes each call to the child's stdin, as a pickled `(function, args)`. The child writes
pickles to its stdout: any number of log records, and then the call's result or its exception.

`concurrent.futures.ProcessPoolExecutor` does not serve here, for these reasons:

- Before Python 3.14 it can't kill a busy worker, and a build must stop at once on Ctrl-C.
- It does not tell a worker's id, or start a worker in a session of its own. The janitor, which
  cleans up if `wayra serve` is killed, needs both from the child's first moment.
- It does not say how a worker died, so a lack of memory could not be told from a crash.
- It has no channel for log records, and it starts a further process that outlives the builds.
"""

import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import IO, Any, TypeVar, cast

import psutil

from wayra.protocol.errors import SetupError, WayraError
from wayra.protocol.log import log
from wayra_server.triton.supervision.janitor import Janitor

T = TypeVar("T")

_MAX_IDLE_CHILD_BYTES = 3 * 2**30
"""A child that is left larger than this is ended. PyTorch's exporter keeps the last weights."""


class Child:
    """A child process that runs functions for this one, one at a time.

    The process starts at the first call, so it costs nothing if every build is cached. It serves
    the later calls too, because its imports take as long as a build.
    """

    def __init__(self, janitor: Janitor) -> None:
        self._janitor = janitor
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, function: Callable[..., T], *args: Any) -> T:
        """Call `function(*args)` in the child, and return its result. All must be picklable.

        What the function logs is logged here. A `WayraError`, `OSError` or `ModuleNotFoundError`
        that it raises is raised here. Any other exception is a bug, and crashes the child.

        Raises:
            SetupError: The child crashed or was killed.
        """
        process = self._process or self._start()
        try:
            outcome = _call(process, function, args)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            if process.wait() == -signal.SIGKILL:
                raise SetupError("the build was killed; is there enough memory?") from None
            raise SetupError("the build crashed; see above") from None
        except BaseException:
            # On an interrupt, the child must stop before the caller removes what it is writing.
            self.close()
            raise
        if isinstance(outcome, Exception):
            raise outcome
        if psutil.Process(process.pid).memory_info().rss > _MAX_IDLE_CHILD_BYTES:
            self.close()
        return cast(T, outcome)

    def close(self) -> None:
        """Kill the child and any process that it started. A later `run` starts another child."""
        process = self._process
        if process is None:
            return
        self._process = None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        assert process.stdin and process.stdout
        process.stdout.close()
        with contextlib.suppress(BrokenPipeError):  # closing flushes any half-written call
            process.stdin.close()
        process.wait()
        self._janitor.watch(None)

    def _start(self) -> subprocess.Popen[bytes]:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],  # -P: import nothing from the working folder
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._janitor.watch(self._process.pid)
        return self._process


def _call(
    process: subprocess.Popen[bytes], function: Callable[..., object], args: tuple[Any, ...]
) -> object:
    """Send one call to the child, relay its log, and return its result or its exception."""
    assert process.stdin and process.stdout
    pickle.dump((function, args), process.stdin)
    process.stdin.flush()
    while True:
        message = pickle.load(process.stdout)
        if not isinstance(message, logging.LogRecord):
            return message
        log.log(message.levelno, message.getMessage())


class _LogToParent(logging.Handler):
    """Sends the child's log to the parent, as records that hold only a level and a text."""

    def __init__(self, replies: IO[bytes]) -> None:
        super().__init__()
        self._replies = replies

    def emit(self, record: logging.LogRecord) -> None:
        # The original record may refer to arguments or a traceback that can't be pickled.
        plain = logging.makeLogRecord({"levelno": record.levelno, "msg": self.format(record)})
        pickle.dump(plain, self._replies)


def _serve_calls() -> None:
    """Run calls until the parent closes the pipe. This is the child's main function."""
    stdin, stdout = sys.stdin.fileno(), sys.stdout.fileno()
    with (
        os.fdopen(os.dup(stdin), "rb") as calls,
        os.fdopen(os.dup(stdout), "wb", buffering=0) as replies,
    ):
        # The pipes are now private. What a library prints must not get among the replies, and a
        # library that asks a question must not wait for the next call as its answer.
        os.dup2(sys.stderr.fileno(), stdout)
        os.dup2(os.open(os.devnull, os.O_RDONLY), stdin)
        log.addHandler(_LogToParent(replies))
        while calls.peek():
            function, args = pickle.load(calls)
            try:
                outcome = function(*args)
            except (WayraError, OSError, ModuleNotFoundError) as error:
                outcome = error
            pickle.dump(outcome, replies)


if __name__ == "__main__":
    _serve_calls()
