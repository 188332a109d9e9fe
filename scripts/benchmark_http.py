"""Measures what the HTTP service adds to one NLI pair, against Wayra's client over gRPC.

    python scripts/benchmark_http.py localhost:8001 http://localhost:8000

The two kinds of call take turns, so that a change in the machine's load falls on both. With
`--worker PID`, it also gives that HTTP worker's CPU time for a call, which bounds its rate.
"""

import argparse
import http.client
import json
import os
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import numpy as np
import psutil

from wayra import WayraClient

PAIR = ("A dog is asleep on the porch.", "An animal is resting.")
WARM_UP_CALLS = 100


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grpc_url")
    parser.add_argument("http_url")
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--worker", type=int, metavar="PID", help="the only HTTP worker")
    args = parser.parse_args()

    client = WayraClient(args.grpc_url)
    connection = http.client.HTTPConnection(urlsplit(args.http_url).netloc)
    headers = {"Authorization": f"Bearer {os.environ.get('WAYRA_TOKEN', '')}"}

    def over_grpc() -> float:
        return client.nli(PAIR).entailment

    def over_http() -> float:
        connection.request("POST", "/v1/nli", json.dumps({"pairs": [PAIR]}).encode(), headers)
        return float(json.load(connection.getresponse())["results"][0]["entailment"])

    for _ in range(WARM_UP_CALLS):
        over_grpc()
        over_http()
    cpu_before = cpu_seconds(args.worker) if args.worker else 0.0
    times = [(milliseconds(over_grpc), milliseconds(over_http)) for _ in range(args.calls)]
    for name, (grpc_ms, http_ms) in (
        ("median", np.median(times, axis=0)),
        ("10th percentile", np.percentile(times, 10, axis=0)),
    ):
        print(f"{name}: gRPC {grpc_ms:.2f} ms, HTTP {http_ms:.2f} ms, {http_ms - grpc_ms:.2f} more")
    if args.worker:
        cpu_ms = 1000 * (cpu_seconds(args.worker) - cpu_before) / args.calls
        print(f"the worker's CPU time: {cpu_ms:.2f} ms a call")


if __name__ == "__main__":
    main()
