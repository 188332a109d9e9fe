"""The base of the stages that work on several requests of any size at once, in threads.

Requests are sorted into classes by size, and wait only for others of their own class. So no number
of books holds up an article.

A *stage* is one of Wayra's Python models inside Triton. Its `heartbeat` tells `wayra serve` whether
it is at work.
"""

import math
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from wayra.protocol.errors import OverloadedError, UnavailableError
from wayra_core.arrays import Tensors
from wayra_server.triton.stages.stage import Request, Stage, send

TRITON_QUEUE_FULL = "maximum queue size"
"""Triton's phrase for a full queue. These stages use it too, so that stock clients see one form."""
_SIZE_CLASS_RATIO = 4
"""The largest request of a size class is this many times the work of the smallest."""


class ThreadedStage(Stage):
    """A subclass calls `start_threads` as it loads, and overrides `estimate_work` and `score`."""

    def start_threads(self, threads_per_class: int) -> None:
        """Set up the threads, of which each size class gets its own as it needs them."""
        # A thread that needs the GIL often waits a whole switch interval, 5 ms by default.
        sys.setswitchinterval(0.001)
        queue_policy = self.config.get("dynamic_batching", {}).get("default_queue_policy", {})
        self._max_per_class = threads_per_class + (queue_policy.get("max_queue_size") or math.inf)
        self._workers: defaultdict[int, ThreadPoolExecutor] = defaultdict(
            partial(ThreadPoolExecutor, threads_per_class)
        )
        self._requests_in_class: Counter[int] = Counter()
        self._lock = threading.Lock()

    def estimate_work(self, inputs: Tensors) -> float:
        """Estimate a request's work, in bytes of text."""
        raise NotImplementedError

    def score(self, inputs: Tensors, require_caller: Callable[[], None]) -> Tensors:
        """Return one request's results. `require_caller` raises once the caller has cancelled."""
        raise NotImplementedError

    def count_requests(self) -> int:
        """Count the requests that are waiting or in progress."""
        with self._lock:
            return self._requests_in_class.total()

    def respond(self, requests: list[Request]) -> None:
        """Queue each request in its size class. Its worker thread will send the response."""
        for request in requests:
            request_id = request.request_id()
            sender = request.get_response_sender()
            try:
                # The inputs are copied, so that a waiting request holds no shared memory.
                inputs = {name: array.copy() for name, array in self.admit(request).items()}
                size_class = int(math.log(self.estimate_work(inputs) + 1, _SIZE_CLASS_RATIO))
                with self._lock:
                    if self._requests_in_class[size_class] >= self._max_per_class:
                        raise OverloadedError(f"Exceeds {TRITON_QUEUE_FULL}")
                    self._requests_in_class[size_class] += 1
                self.heartbeat.begin()
                self._workers[size_class].submit(self._work, size_class, request_id, inputs, sender)
            except Exception as error:
                send(sender, self.failure(request_id, error))

    def finalize(self) -> None:
        """Wait for the requests that are in progress. Triton calls this to unload the stage."""
        for executor in self._workers.values():
            executor.shutdown()
        super().finalize()

    def _work(self, size_class: int, request_id: str, inputs: Tensors, sender: Any) -> None:
        """Score one request in a worker thread, and send its response."""
        try:
            _require_caller(sender)
            response = self.answer(request_id, self.score(inputs, partial(_require_caller, sender)))
        except Exception as error:
            response = self.failure(request_id, error)
        with self._lock:
            self._requests_in_class[size_class] -= 1
        try:
            send(sender, response)
        finally:
            self.heartbeat.end()


def _require_caller(sender: Any) -> None:
    """Give up a request that its caller has cancelled."""
    if sender.is_cancelled():
        raise UnavailableError("the caller has gone")
