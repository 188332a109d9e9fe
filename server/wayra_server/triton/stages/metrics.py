"""Wayra's counters among Triton's metrics."""

import threading
from collections import Counter
from typing import Any

import triton_python_backend_utils as triton

_COUNTERS = {
    "texts": "Texts or pairs scored",
    "tokens": "Tokens sent to the forward model",
    "slots": "Slots of the rows sent to the forward model: tokens and padding",
    "errors": "Requests that a stage failed, by kind",
}
_REPORT_SECONDS = 0.5


class Metrics:
    """Counts locally and reports twice a second: each report is a round trip to the server."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._families = {
            name: triton.MetricFamily(f"wayra_{name}_total", text, triton.MetricFamily.COUNTER)
            for name, text in _COUNTERS.items()
        }
        self._metrics: dict[tuple[str, str], Any] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self._stop, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._report, daemon=True)
        self._thread.start()

    def add(self, name: str, amount: int, kind: str = "") -> None:
        with self._lock:
            self._totals[name, kind] += amount

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._metrics.clear()  # before their families, as Triton requires

    def _report(self) -> None:
        reported: Counter[tuple[str, str]] = Counter()
        while not self._stop.wait(_REPORT_SECONDS):
            totals = self._totals.copy()
            for (name, kind), amount in (totals - reported).items():
                if (name, kind) not in self._metrics:
                    labels = {"model": self._model, **({"kind": kind} if kind else {})}
                    self._metrics[name, kind] = self._families[name].Metric(labels=labels)
                self._metrics[name, kind].increment(amount)
            reported = totals
