"""Measures a server as its callers see it: the time to start, the latency of one call, the rate
under many callers, and the GPU memory in use.

`suite.py` calls `measure`, which yields a `Row` of results for each figure. It also uses the two
latency functions on an in-process client.
"""

import itertools
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarking import callers
from benchmarking.inputs import Pair
from benchmarking.report import WAYRA, Row
from benchmarking.timing import time_runs
from wayra import WayraClient
from wayra.private_server import PrivateServer
from wayra.protocol.cores import cores

_LATENCY_CALLS = 300
_LOAD_SECONDS = 5


def measure(
    repository: Path,
    *,
    texts: list[str],
    sentences: list[str],
    pairs: list[Pair],
    caller_count: int,
    on_gpu: bool,
) -> Iterator[Row]:
    """Start a private server of a built repository, and measure it on whichever inputs exist."""
    WayraClient.local(repository=repository).close()  # fills the caches for the timed start
    idle_gigabytes = _gpu_gigabytes_in_use() if on_gpu else 0

    start = time.perf_counter()
    with (
        running_server(f"--repository={repository}") as server,
        WayraClient(server.url, token=server.token) as client,
    ):
        yield Row.from_runs("start, warm caches", WAYRA, "s", [time.perf_counter() - start])
        # The two bulk calls are there so that memory is measured after the largest batches.
        if sentences:
            yield sentence_latency(client, sentences, WAYRA)
            client.perplexity(texts)
        if pairs:
            yield pair_latency(client, pairs, WAYRA)
            client.nli(pairs)
            yield from _measure_many_callers(server, pairs, caller_count)
        if on_gpu:
            gigabytes = _gpu_gigabytes_in_use() - idle_gigabytes
            yield Row.from_runs("GPU memory after load", WAYRA, "GB", [gigabytes])


def sentence_latency(client: WayraClient, sentences: list[str], system: str) -> Row:
    """Time calls that each ask for one sentence's perplexity. `system` labels the row."""
    return _latency("one sentence, one caller", system, client.perplexity, sentences)


def pair_latency(client: WayraClient, pairs: list[Pair], system: str) -> Row:
    """Time NLI calls of one pair each. `system` labels the row."""
    return _latency("one pair, one caller", system, client.nli, pairs)


@contextmanager
def running_server(*flags: str) -> Iterator[PrivateServer]:
    """Run a server as `WayraClient.local` would, but with any flags, and for many clients."""
    server = PrivateServer(list(flags))
    try:
        yield server
    finally:
        server.stop()


def _latency(
    workload: str, system: str, call: Callable[[Any], object], items: Sequence[Any]
) -> Row:
    call(items[0])  # to warm up
    rotation = itertools.cycle(items)
    durations = time_runs(lambda: call(next(rotation)), _LATENCY_CALLS)
    return Row.from_runs(workload, system, "ms", [1000 * seconds for seconds in durations])


def _measure_many_callers(
    server: PrivateServer, pairs: list[Pair], caller_count: int
) -> Iterator[Row]:
    """Yield the request rate, the p99 latency and the errors when many call the server at once."""
    process_count = max(cores() * 3 // 8, 1)  # the other cores are left to the server
    calls = callers.generate_load(
        server.url,
        server.token,
        pairs,
        caller_count=caller_count,
        process_count=process_count,
        seconds=_LOAD_SECONDS,
    )
    end_times, durations, succeeded = np.array(calls).T

    # Each second counts as a run. Calls that ended after the last second belong to none.
    success_seconds = end_times[succeeded == 1].astype(int)
    successes_per_second = np.bincount(success_seconds, minlength=_LOAD_SECONDS)[:_LOAD_SECONDS]
    p99_seconds = float(np.percentile(durations, 99))
    error_count = float((succeeded == 0).sum())

    workload = f"{caller_count} callers, one pair each"
    yield Row.from_runs(workload, WAYRA, "requests/s", successes_per_second.tolist())
    yield Row.from_runs(workload, WAYRA, "ms at p99", [1000 * p99_seconds])
    yield Row.from_runs(workload, WAYRA, "errors", [error_count])


def _gpu_gigabytes_in_use() -> float:
    """Return the memory that all processes together use on the first GPU."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    mebibytes = float(subprocess.check_output(query))
    return mebibytes * 2**20 / 1e9
