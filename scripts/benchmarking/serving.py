"""Latency, load from many callers, GPU memory and the time to start."""

import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarking import callers
from benchmarking.timing import Row, seconds
from wayra import WayraClient
from wayra_core import hardware

_SINGLE_CALLS = 300
_LOAD_SECONDS = 5


def gpu_gigabytes() -> float:
    """In use on the first GPU, by anyone."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return float(subprocess.check_output(query)) * 2**20 / 1e9


def rows(
    repository: Path,
    texts: list[str],
    sentences: list[str],
    pairs: callers.Pairs,
    crowd: int,
    on_gpu: bool,
) -> Iterator[Row]:
    WayraClient.local(repository=repository).close()  # fills the caches
    before = gpu_gigabytes() if on_gpu else 0
    started: list[WayraClient] = []
    yield Row.of(
        "start, warm caches",
        "Wayra",
        "s",
        seconds(lambda: started.append(WayraClient.local(repository=repository))),
    )
    with started[0] as client:
        if sentences:
            yield from _latency(
                "one sentence", lambda n: client.perplexity(sentences[n % len(sentences)])
            )
            client.perplexity(texts)  # so that memory is measured after the largest batches
        if pairs:
            yield from _latency("one pair", lambda n: client.nli(pairs[n % len(pairs)]))
            client.nli(pairs)
            yield from _crowd(client, pairs, crowd)
        if on_gpu:
            yield Row.of("GPU memory after load", "Wayra", "GB", [gpu_gigabytes() - before])


def _latency(name: str, call: Callable[[int], object]) -> Iterator[Row]:
    call(0)
    numbers = iter(range(_SINGLE_CALLS))
    times = seconds(lambda: call(next(numbers)), _SINGLE_CALLS)
    yield Row.of(f"{name}, one caller", "Wayra", "ms", [1000 * each for each in times])


def _crowd(client: WayraClient, pairs: callers.Pairs, crowd: int) -> Iterator[Row]:
    found = callers.calls(client, pairs, crowd, max(hardware.cores() * 3 // 8, 1), _LOAD_SECONDS)
    ended, took, succeeded = np.array(found).T
    name = f"{crowd} callers, one pair each"
    each_second = np.bincount(ended[succeeded > 0].astype(int), minlength=_LOAD_SECONDS)[
        :_LOAD_SECONDS
    ]
    yield Row.of(name, "Wayra", "requests/s", each_second.tolist())
    yield Row.of(name, "Wayra", "ms at p99", [1000 * float(np.percentile(took, 99))])
    yield Row.of(name, "Wayra", "errors", [float((succeeded == 0).sum())])
