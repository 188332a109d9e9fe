"""Timing a way of scoring, and the machine's own arithmetic."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import linear

Scores = NDArray[Any]
Scorer = Callable[[Sequence[Any]], Any]


@dataclass
class Row:
    workload: str
    system: str
    unit: str
    median: float
    least: float
    most: float
    share_of_limit: float | None = None
    median_difference: float | None = None
    largest_difference: float | None = None
    """From float32 transformers: in log perplexity, or in probability."""

    @classmethod
    def of(cls, workload: str, system: str, unit: str, values: Sequence[float]) -> "Row":
        return cls(workload, system, unit, statistics.median(values), min(values), max(values))


def seconds(run: Callable[[], object], runs: int = 1) -> list[float]:
    """`run` must return only when its results are on the host."""
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return times


def fastest(candidates: dict[str, Scorer], items: Sequence[Any]) -> tuple[str, Scorer]:
    """The best of several settings, each warmed up first."""

    def trial(name: str) -> float:
        try:
            return min(seconds(lambda: candidates[name](items), 2))
        except torch.OutOfMemoryError:
            return np.inf

    name = min(candidates, key=trial)
    return name, candidates[name]


def matrix_rate(device: str, *, onednn: bool = False) -> float:
    """FLOP/s of a large product, kept up for a second: float16 on a GPU, float32 on a CPU.

    PyTorch's usual library, MKL, can be far slower than its other one, oneDNN, on AMD cores.
    """
    size, dtype, count = (
        (8192, torch.float16, 100) if device == "cuda" else (2048, torch.float32, 2)
    )
    a, b = torch.randn(2, size, size, device=device, dtype=dtype)

    def products() -> float:
        if onednn:
            left, right = a.to_mkldnn(), b.to_mkldnn()
            return float([linear(left, right).to_dense()[0, 0] for _ in range(count)][-1])
        return float([(a @ b)[0, 0].clone() for _ in range(count)][-1])

    # A GPU slows as it warms, and a CPU is slow at first.
    took = (
        statistics.median(seconds(products, 7)) if device == "cuda" else min(seconds(products, 20))
    )
    return 2 * size**3 * count / took
