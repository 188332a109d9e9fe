"""A pool of worker processes that leaves nothing behind when its own process is killed.

A job stops its processes by killing them, and each of those may have such a pool. The queues of
`ProcessPoolExecutor` have named semaphores, which would then outlive their owner, and Python would
warn of the leak. Here each worker has only a pipe, at which one thread of the pool waits.
"""

import multiprocessing
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from wayra.corpus.run import processes
from wayra.protocol.errors import WayraError

T = TypeVar("T")


class WorkerPool:
    """Runs functions in up to `size` processes, which start only when there is work for them."""

    def __init__(self, size: int) -> None:
        self._threads = ThreadPoolExecutor(size)
        self._of_thread = threading.local()
        self._workers: list[BaseProcess] = []

    def submit(self, task: Callable[[], T]) -> Future[T]:
        """Run a function that can be pickled. If its worker dies, the result is a `WayraError`."""
        return self._threads.submit(self._run_in_worker, task)

    def close(self) -> None:
        """Drop the tasks that have not begun, wait for the others, and end the workers."""
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.kill()
            worker.join()

    def _run_in_worker(self, task: Callable[[], T]) -> T:
        if not hasattr(self._of_thread, "pipe"):
            self._of_thread.pipe = self._start_worker()
        try:
            self._of_thread.pipe.send(task)
            outcome: T | Exception = self._of_thread.pipe.recv()
        except (EOFError, OSError):
            raise WayraError(processes.CRASH_MESSAGE) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _start_worker(self) -> Any:
        """Start a worker, and return the pipe to it."""
        if hasattr(signal, "pthread_sigmask"):
            # The worker inherits this thread's mask, so Ctrl-C can't interrupt its imports.
            # Starting the tracker clears the mask, and so must come first.
            resource_tracker.ensure_running()
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        context = multiprocessing.get_context("spawn")
        pool_end, worker_end = context.Pipe()
        worker = context.Process(target=_serve, args=(worker_end,), daemon=True)
        worker.start()
        worker_end.close()  # The worker's death now closes the pipe.
        self._workers.append(worker)
        return pool_end


def _serve(pipe: Any) -> None:
    """Run in a worker: answer each task with its result or its error, until the pool is gone."""
    processes.follow_parent()
    with suppress(EOFError, OSError):
        while True:
            task = pipe.recv()
            try:
                outcome = task()
            except Exception as error:
                outcome = error
            pipe.send(outcome)
