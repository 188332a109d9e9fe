"""Stall a server's processes under load, and count the wrong answers, failed calls and hangs.

A stall suspends one process for a few seconds, as a starved or swapping machine would. The script
starts `wayra serve` on loopback, and stalls only that server's own processes: Triton, and the
Python stages that Triton runs. Meanwhile two kinds of caller keep sending texts whose right scores
are known. One uses Wayra's client, and the other Triton's stock client, which never retries.

A request takes one of three routes through the server, according to its size:

  direct    a small request, which one process handles from start to end
  ensemble  a usual request, which passes through the tokenize, forward and reduce stages
  sliced    a text too long for one forward pass, which is scored a slice at a time

The result is one JSON object. It has the counts for each kind of caller, how often Triton was
restarted, and the slowest call on each route.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import psutil
import tritonclient.grpc as triton

from wayra import WayraClient, WayraError

Call = tuple[str, str, list[str]]
"""A task ("perplexity" or "nli"), the route that the call is sized for, and its texts."""
Scorer = Callable[[Call], Any]
"""Sends a call, and returns each text's log perplexity or probability of entailment."""
KnownCall = tuple[Call, Any]
"""A call, and the array of scores that the server gave for it before any stall."""

_CLIENT_KINDS = ("wayra", "stock")
_CALLS_PER_ROUTE = {"direct": 10, "ensemble": 10, "sliced": 1}
_HANG_SECONDS = 30.0
_SECONDS_BETWEEN_CALLS = 0.02
_STALL_SECONDS = (0.7, 3)
_SECONDS_BETWEEN_STALLS = (0.2, 1.2)
_TOLERANCE = 1e-4
_HYPOTHESIS = "It rains."
_WORDS = "el río la casa o vento the mill runs de 1952 niños lago water opens tarde".split()  # noqa: SIM905


def score_with_wayra_client(client: WayraClient, call: Call) -> Any:
    """Score a call with Wayra's client, which chooses the route from the call's size."""
    task, _, texts = call
    if task == "perplexity":
        return np.log(client.perplexity(texts))
    results = client.nli([(text, _HYPOTHESIS) for text in texts])
    return [result.entailment for result in results]


def score_with_stock_client(client: Any, call: Call) -> Any:
    """Score a call with Triton's own client, with no request id and no retry.

    Only Wayra's client takes the direct route, so here those calls go to the ensemble.
    """
    task, route, texts = call
    if task == "perplexity":
        columns = {"text": texts}
    else:
        columns = {"premise": texts, "hypothesis": [_HYPOTHESIS] * len(texts)}
    inputs = []
    for name, values in columns.items():
        tensor = triton.InferInput(name, [len(values)], "BYTES")
        tensor.set_data_from_numpy(np.array(values, object))
        inputs.append(tensor)

    model = f"{task}_sliced" if route == "sliced" else task
    result = client.infer(model, inputs, client_timeout=_HANG_SECONDS)
    if task == "perplexity":
        return np.log(result.as_numpy("perplexity"))
    return result.as_numpy("probabilities")[:, 0]


def connect(kind: str, url: str) -> Scorer:
    """Return a scorer of one of `_CLIENT_KINDS`, with a connection of its own."""
    if kind == "wayra":
        return partial(score_with_wayra_client, WayraClient(url, timeout=_HANG_SECONDS))
    return partial(score_with_stock_client, triton.InferenceServerClient(url))


def record_calls(client: WayraClient, rng: random.Random) -> list[KnownCall]:
    """Make one caller's random calls, for every task and route, and record their right scores.

    All callers' calls have the same shapes. An answer that reaches the wrong caller therefore
    looks valid, and only its values give it away.
    """
    known_calls = []
    for task, model in client.info().models.items():
        # The client takes the sliced route for what is over twice a usual request, `batch_bytes`.
        long_text_words = model.batch_bytes // (2 if task == "perplexity" else 20)
        word_counts = {"direct": [6, 6], "ensemble": [8] * 24, "sliced": [long_text_words]}
        for route, call_count in _CALLS_PER_ROUTE.items():
            for _ in range(call_count):
                texts = [" ".join(rng.choices(_WORDS, k=count)) for count in word_counts[route]]
                call = (task, route, texts)
                known_calls.append((call, np.array(score_with_wayra_client(client, call))))
    return known_calls


class Load:
    """The state that the calling threads share."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.stopped = threading.Event()
        self.slowest_seconds = dict.fromkeys(_CALLS_PER_ROUTE, 0.0)

    def keep_calling(self, score: Scorer, known_calls: list[KnownCall]) -> Counter[str]:
        """Send calls until `stopped` is set, and count them as right, wrong or failed.

        A call that takes `_HANG_SECONDS` or more is counted as hung too.
        """
        outcomes = Counter(right=0, wrong=0, failed=0, hung=0)
        while not self.stopped.is_set():
            call, expected = self._rng.choice(known_calls)
            start = time.monotonic()
            outcomes[outcome_of(score, call, expected)] += 1
            seconds = time.monotonic() - start
            if seconds >= _HANG_SECONDS:
                outcomes["hung"] += 1
            _, route, _ = call
            self.slowest_seconds[route] = max(self.slowest_seconds[route], round(seconds, 1))
            time.sleep(_SECONDS_BETWEEN_CALLS)
        return outcomes


def outcome_of(score: Scorer, call: Call, expected: Any) -> str:
    """Send one call, and return "right", "wrong" or "failed"."""
    try:
        scores = np.array(score(call))
        is_right = scores.shape == expected.shape and np.abs(scores - expected).max() < _TOLERANCE
    except (WayraError, triton.InferenceServerException, TypeError, ValueError) as error:
        task, route, _ = call
        print(f"{task}, {route}: {error}", file=sys.stderr)
        return "failed"
    return "right" if is_right else "wrong"


@contextmanager
def running_server(repository: str) -> Iterator[tuple[str, psutil.Process]]:
    """Run `wayra serve` on free ports. Yield its URL, and its process, which launches Triton."""
    command = [sys.executable, "-m", "wayra", "serve", f"--repository={repository}"]
    command += ["--port=0", "--http-port=0", "--metrics-port=0"]
    # The direct route is turned on whatever the engine, and the callers need no token.
    environment = os.environ | {"WAYRA_DIRECT": "1", "WAYRA_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            ready = re.match(r"ready: gRPC (\S+),", process.stdout.readline())
            if not ready:
                sys.exit(1)  # the server has printed the reason
            yield ready[1], psutil.Process(process.pid)
        finally:
            process.kill()


def stall_processes(launcher: psutil.Process, stall_count: int, rng: random.Random) -> int:
    """Stall Triton and each of its stages in turn, in shuffled rounds, until the count is reached.

    Returns how often the launcher restarted Triton in that time.
    """
    triton_pids: set[int] = set()
    left_in_round: list[psutil.Process] = []
    stalls_left = stall_count
    while stalls_left and launcher.status() != psutil.STATUS_ZOMBIE:
        time.sleep(rng.uniform(*_SECONDS_BETWEEN_STALLS))
        with suppress(psutil.NoSuchProcess):  # a restart may end any of them at any moment
            server = find_triton(launcher)
            if server is None:
                continue
            triton_pids.add(server.pid)
            if not left_in_round:
                left_in_round = [server, *server.children()]
                rng.shuffle(left_in_round)
            process = left_in_round.pop()
            process.suspend()
            stalls_left -= 1
            time.sleep(rng.uniform(*_STALL_SECONDS))
            process.resume()
    return len(triton_pids) - 1


def find_triton(launcher: psutil.Process) -> psutil.Process | None:
    """Return the launcher's Triton process, or None in the middle of a restart."""
    for child in launcher.children():
        if child.name() == "tritonserver":
            return child
    return None


def measure(
    url: str, launcher: psutil.Process, stall_count: int, callers_per_kind: int
) -> dict[str, Any]:
    """Run a thread for each caller while this one stalls the server, and return the figures."""
    rng = random.Random(0)
    callers = []
    with WayraClient(url) as client:
        for kind in _CLIENT_KINDS:
            for _ in range(callers_per_kind):
                callers.append((kind, record_calls(client, rng)))

    load = Load(rng)
    with ThreadPoolExecutor(len(callers)) as pool:
        futures = [
            (kind, pool.submit(load.keep_calling, connect(kind, url), known_calls))
            for kind, known_calls in callers
        ]
        try:
            restarts = stall_processes(launcher, stall_count, random.Random(1))
        finally:
            load.stopped.set()

    outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in _CLIENT_KINDS}
    for kind, future in futures:
        outcomes[kind].update(future.result())
    return {
        "stalls": stall_count,
        "restarts": restarts,
        **outcomes,
        "slowest_seconds": load.slowest_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "repository", help="a folder made by `wayra build`, in float32, with perplexity and NLI"
    )
    parser.add_argument("--stalls", type=int, default=300, help="how many, of 0.7 to 3 s each")
    parser.add_argument("--callers", type=int, default=8, help="how many of each kind")
    args = parser.parse_args()
    with running_server(args.repository) as (url, launcher):
        print(json.dumps(measure(url, launcher, args.stalls, args.callers)))


if __name__ == "__main__":
    main()
