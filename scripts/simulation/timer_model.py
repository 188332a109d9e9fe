"""The `model.py` of a simulated forward stage: Wayra's own stage, with a timer for its engine."""

import threading
import time
from collections.abc import Callable

import numpy as np

from wayra_core.arrays import Array
from wayra_core.packed import Engine, Packed
from wayra_server.backend import Forward


class TimerEngine:
    """Gives zeros at a fixed rate. Like the `cuda` engine, it takes two batches at a time."""

    def __init__(self, sequences_per_second: float, value_shape: tuple[int, ...]) -> None:
        self._rate = sequences_per_second
        self._value_shape = value_shape
        self._busy_until = 0.0
        self._free_buffers = threading.Semaphore(2)

    def start(self, batch: Packed) -> Callable[[], Array]:
        self._free_buffers.acquire()
        done_at = max(self._busy_until, time.monotonic()) + len(batch.starts) / self._rate
        self._busy_until = done_at
        outputs = np.zeros((np.count_nonzero(batch.has_output), *self._value_shape), np.float32)

        def wait() -> Array:
            time.sleep(max(done_at - time.monotonic(), 0))
            self._free_buffers.release()
            return outputs

        return wait


class TritonPythonModel(Forward):
    def load_engine(self, args: dict[str, str]) -> Engine:
        rate = float(self.config["parameters"]["sequences_per_second"]["string_value"])
        return TimerEngine(rate, tuple(self.spec.value_shape))
