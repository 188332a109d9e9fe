"""Callers that keep a server busy while one of its processes is stopped."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import psutil
import tritonclient.grpc as triton

import benchmark_stalls
from wayra import WayraError


@contextmanager
def calling(
    url,
    client=lambda url: partial(
        benchmark_stalls.score_with_stock_client, triton.InferenceServerClient(url)
    ),
):
    """Three callers with texts of one length. The tally is whole once the block has ended."""
    calls = [("perplexity", "ensemble", [f"{number} " * 20]) for number in range(3)]
    ask, over, tally = client(url), threading.Event(), Counter()
    expected = [ask(call)[0] for call in calls]

    def keep_calling(call, value):
        while not over.is_set():
            try:
                tally["right" if abs(ask(call)[0] - value) < 1e-4 else "wrong"] += 1
            except (WayraError, triton.InferenceServerException, TypeError, ValueError) as error:
                tally[f"failed with {error!r}"] += 1
                time.sleep(0.05)

    with ThreadPoolExecutor(len(calls)) as callers:
        done = callers.map(keep_calling, calls, expected)
        try:
            yield tally
            time.sleep(0.5)
        finally:
            over.set()
    list(done)


def stall(process, seconds=2.3):
    process.suspend()
    time.sleep(seconds)
    with suppress(psutil.NoSuchProcess):
        process.resume()
