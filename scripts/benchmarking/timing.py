"""The benchmark's stopwatch: it times a function, picks the fastest of several, and finds how
many FLOP/s the device can sustain.
"""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn.functional import linear

Scores = NDArray[Any]
"""An array with one value, or one row of values, for each item."""
Scorer = Callable[[Sequence[Any]], Any]
"""A function that takes items, which are texts or pairs of texts, and returns their scores."""


def time_runs(function: Callable[[], object], runs: int) -> list[float]:
    """Call a function `runs` times, and return the seconds that each call took.

    Nothing here waits for the GPU, so the function must not return until its results are on
    the host.
    """
    durations = []
    for _ in range(runs):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return durations


def fastest_scorer(candidates: dict[str, Scorer], items: Sequence[Any]) -> tuple[str, Scorer]:
    """Return the name and the scorer of the candidate that scores the items soonest.

    Each candidate gets two runs, so that the first warms it up. One that runs out of memory loses.
    """

    def best_seconds(name: str) -> float:
        try:
            return min(time_runs(lambda: candidates[name](items), runs=2))
        except torch.OutOfMemoryError:
            return math.inf

    fastest = min(candidates, key=best_seconds)
    return fastest, candidates[fastest]


def matmul_flop_rate(device: str, *, onednn: bool = False) -> float:
    """Return the FLOP/s that large matrix products sustain for about a second.

    They are in float16 on "cuda", and in float32 on "cpu". `onednn` runs them through oneDNN,
    because PyTorch's usual CPU library, MKL, can be far slower on AMD cores.
    """
    on_gpu = device == "cuda"
    size = 8192 if on_gpu else 2048
    dtype = torch.float16 if on_gpu else torch.float32
    products_per_run = 100 if on_gpu else 2
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)

    def multiply() -> float:
        if onednn:
            onednn_left, onednn_right = left.to_mkldnn(), right.to_mkldnn()
            corners = [
                linear(onednn_left, onednn_right).to_dense()[0, 0] for _ in range(products_per_run)
            ]
        else:
            # Cloning one value lets the rest of each product be freed.
            corners = [(left @ right)[0, 0].clone() for _ in range(products_per_run)]
        return float(corners[-1])  # reading a value waits for the device

    if on_gpu:
        # A GPU slows as it warms, so its best run would overstate what it sustains.
        seconds = statistics.median(time_runs(multiply, runs=7))
    else:
        # A CPU is slow at first, so its best run is the fair one.
        seconds = min(time_runs(multiply, runs=20))
    return 2 * size**3 * products_per_run / seconds
