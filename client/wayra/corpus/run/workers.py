"""A pool of worker processes that all run one function, and that can be stopped at any moment.

`ProcessPoolExecutor` can't stop a running task before Python 3.14, and does not say when a worker
has started. Its queues also pass every message through one thread, and have named semaphores, which
outlive a killed job. Here each worker has only a pair of sockets.
"""

import multiprocessing
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from wayra.corpus.run.channel import Channel
from wayra.corpus.run.worker_lifetime import CRASH_MESSAGE, ctrl_c_deferred, follow_parent
from wayra.protocol.errors import WayraError

Task = TypeVar("Task")
Result = TypeVar("Result")


class WorkerPool(Generic[Task, Result]):
    """Runs `function` on tasks in `size` processes. Each gets its own pickled copy of it."""

    def __init__(self, function: Callable[[Task], Result], size: int) -> None:
        self._function = function
        self._size = size
        self._threads = ThreadPoolExecutor(2 * size)  # They start the workers, and wait for them.
        self._idle: SimpleQueue[Channel] = SimpleQueue()
        self._workers: dict[BaseProcess, Channel] = {}
        self._starts: list[Future[None]] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, first_task: Task) -> None:
        """Start the workers in the background, unless that was done before.

        Each runs `first_task`, whose result is dropped, to load whatever the function needs.
        """
        if not self._starts:
            self._starts = [self._threads.submit(self._join, first_task) for _ in range(self._size)]

    def is_ready(self) -> bool:
        """Return whether any worker has started. If one failed to start, raise its error."""
        finished = [start for start in self._starts if start.done()]
        for start in finished:
            start.result()
        return bool(finished)

    def submit(self, task: Task) -> Future[Result]:
        """Give a task to the next idle worker. If that dies, the result is a `WayraError`."""
        return self._threads.submit(self._run, task)

    def close(self) -> None:
        """Kill the workers, and drop the tasks that are unfinished."""
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker, channel in self._workers.items():
            worker.join()
            channel.close()

    def _join(self, first_task: Task) -> None:
        """Start one worker, and add it to the idle ones once it has run the first task."""
        with self._lock:
            if self._is_closed:
                return
            worker, channel = _start_worker()
            self._workers[worker] = channel
        _ask(channel, self._function, first_task)
        self._idle.put(channel)

    def _run(self, task: Task) -> Result:
        channel = self._idle.get()
        try:
            result: Result = _ask(channel, task)
            return result
        finally:
            self._idle.put(channel)  # even a dead worker's, so that no thread waits for ever


def _ask(channel: Channel, *messages: object) -> Any:
    """Send messages to a worker, and return its answer."""
    try:
        for message in messages:
            channel.send(message)
        return channel.receive()
    except OSError:
        raise WayraError(CRASH_MESSAGE) from None


def _start_worker() -> tuple[BaseProcess, Channel]:
    pool_end, worker_end = socket.socketpair()
    with worker_end:  # Once this copy is closed, the worker's death closes the channel.
        context = multiprocessing.get_context("spawn")
        worker = context.Process(target=_serve, args=(worker_end,), daemon=True)
        with ctrl_c_deferred():
            worker.start()
    return worker, Channel(pool_end)


def _serve(end: socket.socket) -> None:
    """Run in a worker: receive the function, and answer each task, until the pool is gone."""
    follow_parent()
    channel = Channel(end)
    with suppress(ConnectionError):
        function = channel.receive()
        while True:
            channel.send(function(channel.receive()))
