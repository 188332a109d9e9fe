"""Adds Wayra's own counters to the Prometheus metrics that Triton serves.

Each *stage*, which is one of Wayra's Python models inside Triton, has one `Metrics`. The counter
that is called "texts" here appears as `wayra_texts_total{model="..."}`, and so on.
"""

import threading
from collections import Counter
from typing import Any, TypeAlias

import triton_python_backend_utils as triton

_COUNTER_DESCRIPTIONS = {
    "texts": "Texts or pairs scored",
    "tokens": "Tokens sent to the forward model",
    "slots": "Slots of the rows sent to the forward model: tokens and padding",
    "errors": "Requests that a stage failed, by kind",
    "item_errors": "Single texts, pairs or answers that could not be scored, by kind",
    "grounding_verdicts": "Answers checked against their sources, by verdict",
}
_KIND_LABELS = {"grounding_verdicts": "verdict"}
"""The name of a counter's second label, where that is not "kind"."""
_REPORT_INTERVAL_SECONDS = 0.5

_Series: TypeAlias = tuple[str, str]
"""A time series is a counter's name and its `kind` label, which is empty if it has none."""


class Metrics:
    """Counts in this process, and reports the counts to Triton from a background thread.

    Each report is a round trip to Triton's process, which is too slow to make for every request.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self._families = {
            name: triton.MetricFamily(
                f"wayra_{name}_total", description, triton.MetricFamily.COUNTER
            )
            for name, description in _COUNTER_DESCRIPTIONS.items()
        }
        self._triton_metrics: dict[_Series, Any] = {}
        self._totals: Counter[_Series] = Counter()
        self._totals_lock = threading.Lock()
        self._closing = threading.Event()
        self._reporter = threading.Thread(target=self._report_until_closed, daemon=True)
        self._reporter.start()

    def add(self, name: str, amount: int, kind: str = "") -> None:
        """Add to the counter `name`, with `kind` as a label if given. Any thread may call this."""
        with self._totals_lock:
            self._totals[name, kind] += amount

    def close(self) -> None:
        """Stop reporting. The counts since the last report are dropped."""
        self._closing.set()
        self._reporter.join()
        self._triton_metrics.clear()  # Triton requires that metrics go before their families

    def _report_until_closed(self) -> None:
        reported: Counter[_Series] = Counter()
        while not self._closing.wait(_REPORT_INTERVAL_SECONDS):
            with self._totals_lock:
                totals = self._totals.copy()
            for (name, kind), increase in (totals - reported).items():
                self._triton_metric(name, kind).increment(increase)
            reported = totals

    def _triton_metric(self, name: str, kind: str) -> Any:
        """Return Triton's object for one time series, and create it on its first use."""
        if (name, kind) not in self._triton_metrics:
            labels = {"model": self._model}
            if kind:
                labels[_KIND_LABELS.get(name, "kind")] = kind
            self._triton_metrics[name, kind] = self._families[name].Metric(labels=labels)
        return self._triton_metrics[name, kind]
