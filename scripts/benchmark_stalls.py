"""Stall a server's processes under load, and count the wrong answers, failed calls and hangs.

It starts `wayra serve` on loopback, and stops and continues only that server's own processes.
"""

import argparse
import itertools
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

_HANG_SECONDS = 30.0
_TOLERANCE = 1e-4
_WORDS = "el río la casa o vento the mill runs de 1952 niños lago water opens tarde".split()  # noqa: SIM905
_ROUTES = ("direct",) * 10 + ("ensemble",) * 10 + ("sliced",)
Call = tuple[str, str, list[str]]
"""A task, a route and texts. Every caller's have the same shapes, so a wrong answer looks right."""


def ours(client: WayraClient, call: Call) -> Any:
    task, _, texts = call
    if task == "perplexity":
        return np.log(client.perplexity(texts))
    return [each.entailment for each in client.nli([(text, "It rains.") for text in texts])]


def stock(client: Any, call: Call) -> Any:
    """With no request id and no retry."""
    task, route, texts = call
    columns = {"premise": texts, "hypothesis": ["It rains."] * len(texts)}
    inputs = []
    for name, values in ({"text": texts} if task == "perplexity" else columns).items():
        inputs.append(triton.InferInput(name, [len(values)], "BYTES"))
        inputs[-1].set_data_from_numpy(np.array(values, object))
    model = task + "_sliced" * (route == "sliced")
    result = client.infer(model, inputs, client_timeout=_HANG_SECONDS)
    if task == "perplexity":
        return np.log(result.as_numpy("perplexity"))
    return result.as_numpy("probabilities")[:, 0]


def calls_of(chance: random.Random, client: WayraClient) -> Iterator[Call]:
    def text(words: int) -> str:
        return " ".join(chance.choices(_WORDS, k=words))

    for (task, model), route in itertools.product(client.info().models.items(), _ROUTES):
        # The client sends the sliced model what is over twice a usual request.
        large = model.batch_bytes // (2 if task == "perplexity" else 20)
        sizes = {"direct": [6, 6], "ensemble": [8] * 24, "sliced": [large]}[route]
        yield task, route, [text(words) for words in sizes]


@contextmanager
def serving(repository: str) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "wayra", "serve", f"--repository={repository}"]
    command += ["--port=0", "--http-port=0", "--metrics-port=0"]
    environment = os.environ | {"WAYRA_DIRECT": "1", "WAYRA_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout is not None
            ready = re.match(r"ready: gRPC (\S+),", process.stdout.readline())
            yield ready[1] if ready else sys.exit(1), psutil.Process(process.pid)
        finally:
            process.kill()


def stall(launcher: psutil.Process, count: int, chance: random.Random) -> int:
    """Triton and each of its stages in turn. Returns how often Triton was restarted."""
    seen: set[int] = set()
    waiting: list[psutil.Process] = []
    while count and launcher.status() != psutil.STATUS_ZOMBIE:
        time.sleep(chance.uniform(0.2, 1.2))
        with suppress(psutil.NoSuchProcess, StopIteration):
            server = next(each for each in launcher.children() if each.name() == "tritonserver")
            seen.add(server.pid)
            if not waiting:
                waiting = [server, *server.children()]
                chance.shuffle(waiting)
            (victim := waiting.pop()).suspend()
            count -= 1
            time.sleep(chance.uniform(0.7, 3))
            victim.resume()
    return len(seen) - 1


def measure(url: str, launcher: psutil.Process, stalls: int, callers: int) -> dict[str, Any]:
    chance, over, calm = random.Random(0), threading.Event(), WayraClient(url)
    slowest = dict.fromkeys(_ROUTES, 0.0)

    def keep_calling(ask: Callable[[Call], Any], known: list[tuple[Call, Any]]) -> Counter[str]:
        tally: Counter[str] = Counter()
        while not over.is_set():
            (call, expected), began = chance.choice(known), time.monotonic()
            try:
                found = np.array(ask(call))
                same = found.shape == expected.shape and np.abs(found - expected).max() < _TOLERANCE
                tally["right" if same else "wrong"] += 1
            except (WayraError, triton.InferenceServerException, TypeError, ValueError) as error:
                print(f"{call[0]}, {call[1]}: {error}", file=sys.stderr)
                tally["failed"] += 1
            took = time.monotonic() - began
            tally["hung"] += took >= _HANG_SECONDS
            slowest[call[1]] = max(slowest[call[1]], round(took, 1))
            time.sleep(0.02)
        return tally

    kinds: dict[str, Callable[[], Callable[[Call], Any]]] = {
        "wayra": lambda: partial(ours, WayraClient(url, timeout=_HANG_SECONDS)),
        "stock": lambda: partial(stock, triton.InferenceServerClient(url)),
    }
    work = [
        (kind, [(call, np.array(ours(calm, call))) for call in calls_of(chance, calm)])
        for kind in kinds
        for _ in range(callers)
    ]
    with ThreadPoolExecutor(len(work)) as pool:
        running = [(kind, pool.submit(keep_calling, kinds[kind](), known)) for kind, known in work]
        try:
            restarts = stall(launcher, stalls, random.Random(1))
        finally:
            over.set()
    totals = {kind: Counter(right=0, wrong=0, failed=0) for kind in kinds}
    for kind, future in running:
        totals[kind].update(future.result())
    return {"stalls": stalls, "restarts": restarts, **totals, "slowest_seconds": slowest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="made by `wayra build`, in float32, with both tasks")
    parser.add_argument("--stalls", type=int, default=300, help="of 0.7 to 3 s each")
    parser.add_argument("--callers", type=int, default=8, help="of Wayra's, and of stock clients")
    args = parser.parse_args()
    with serving(args.repository) as (url, launcher):
        print(json.dumps(measure(url, launcher, args.stalls, args.callers)))


if __name__ == "__main__":
    main()
