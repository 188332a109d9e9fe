"""Starting, calling and stopping the process that runs `worker.py`.

One such process serves all of this process's conditions. It is started at the first call, and
killed at exit or when a call is interrupted.

That worker has DuckDB evaluate the SQL of `--where` and `--field`. It is a process of its own so
that its memory can be limited, and so that it can be stopped at any time.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from wayra.protocol.errors import InputError, WayraError

MEMORY_LIMIT_BYTES = 1 << 30
OUT_OF_MEMORY = (
    f"needs more than its limit of {MEMORY_LIMIT_BYTES >> 30} GB of memory; "
    "build shorter texts and lists in it"
)


class QueryError(WayraError):
    """DuckDB could not evaluate a clause on some of the rows that it was given."""


class _WorkerProcess:
    """The handle of the worker, which sends it one pickled call at a time through a pipe."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self._kill)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """Leave the worker to the parent. Forks that shared it would get each other's answers."""
        self._process = None
        self._lock = threading.Lock()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of `worker.Worker`, and return its result or raise its error."""
        with self._lock:
            if self._process is None:
                self._process = _start()
            assert self._process.stdin and self._process.stdout
            try:
                pickle.dump((method, arguments), self._process.stdin)
                self._process.stdin.flush()
                answer = pickle.load(self._process.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                self._discard()
                raise WayraError("DuckDB crashed on the SQL, perhaps for lack of memory") from None
            except BaseException:  # after Ctrl-C, the query may still be running
                self._discard()
                raise
        if isinstance(answer, InputError | QueryError):
            raise answer
        return answer

    def cancel(self) -> None:
        """Stop the query that another thread is waiting for, if there is one."""
        if self._lock.locked():
            self._kill()

    def _discard(self) -> None:
        """End the process, so that the next call starts another."""
        assert self._process is not None
        with suppress(OSError), self._process:  # this closes its pipes
            self._kill()
        self._process = None

    def _kill(self) -> None:
        # This takes no lock, since at exit a job's thread may still be waiting for an answer.
        if process := self._process:
            process.kill()
            process.wait()


def _start() -> subprocess.Popen[bytes]:
    """Start the worker with this process's module path, and out of the reach of Ctrl-C."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
    )


_WORKER = _WorkerProcess()
call = _WORKER.call
cancel = _WORKER.cancel
