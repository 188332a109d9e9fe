"""Noticing that this process was not run for a while: stopped, swapped out or starved.

Triton gives up on a request if its stage shows no life for 0.7 to 1 s. Should the stage then
answer after all, Triton hands that answer to the next request, which may be another caller's.
"""

import math
import threading
import time

_TICK_SECONDS = 0.05
_STALL_SECONDS = 0.65
_IDLE_CPU_SECONDS = 0.07  # a tick's worth, which may have been used before the stall began
_WAKING_SECONDS = 0.3


class Stalls:
    """Made by the thread that does the stage's work."""

    def __init__(self) -> None:
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
        self._seen = time.monotonic(), time.clock_gettime(self._clock)
        self._last_ended = -math.inf
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._tick, daemon=True)
        self._thread.start()

    def touched(self, began: float) -> bool:
        """Whether one fell on the work that began then, or on its wait to begin."""
        self._look()
        return self._last_ended > began - _WAKING_SECONDS

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _tick(self) -> None:
        while not self._stop.wait(_TICK_SECONDS):
            self._look()

    def _look(self) -> None:
        with self._lock:
            (then, used_then), now = self._seen, time.monotonic()
            used = time.clock_gettime(self._clock)
            # Work that holds the GIL delays a tick too, but uses the CPU meanwhile.
            if now - then > _STALL_SECONDS and used - used_then < _IDLE_CPU_SECONDS:
                self._last_ended = now
            self._seen = now, used
