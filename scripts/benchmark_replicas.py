"""Measure how well one job fills several GPUs, on a machine that needs none.

    wayra build --engine cuda --nli cross-encoder/nli-MiniLM2-L6-H768 \\
        --perplexity none --grounding none --out BUILT
    python scripts/benchmark_replicas.py BUILT

The servers are real, and listen on loopback, but a timer stands in for each GPU. One call runs
against replicas behind a load balancer, then against replicas behind a DNS name, and then against
one server with as many GPUs. In the first two, the last replica is added halfway through.

Each line gives the pairs that were scored, as a share of what the timers had time for. The exit
status is 1 if a share is below 85%.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from simulation import names
from simulation.servers import simulated_server
from wayra import WayraClient, WayraError
from wayra.cli.options import positive_int

PAIR = (
    "A woman is reading a book in the park while a dog sleeps at her feet. " * 2,
    "The children play on the banks of the river.",
)
PARAMETERS = 1_200_000_000
"""A model of this size gets requests of 4,096 tokens, which two cores can tokenize fast enough."""
TARGET_SHARE = 0.85


def run_job(
    url: str, seconds: float, concurrency: int | None, halfway: Callable[[], None]
) -> tuple[int, float, float]:
    """Score pairs in one call. Return how many, and the seconds before and after `halfway` ran."""
    pairs = ((f"{number} {PAIR[0]}", PAIR[1]) for number in itertools.count())
    scored = 0
    halfway_at = None
    with WayraClient(url, concurrency=concurrency, timeout=60) as client:
        start = time.monotonic()
        for batch in client.iter_batches("nli", pairs):
            batch.raise_first_error()
            scored += batch.size
            now = time.monotonic()
            if halfway_at is None and now - start > seconds / 2:
                halfway()
                halfway_at = now
            if halfway_at is not None and now - start > seconds:
                return scored, halfway_at - start, now - halfway_at
    raise AssertionError("the pairs never end")


def measure_replicas(args: argparse.Namespace) -> dict[str, float]:
    """Return the share of the replicas' summed rate that a job reaches behind each kind of name."""
    hosts = [f"127.0.0.{number + 1}" for number in range(args.replicas)]
    shares = {}
    with ExitStack() as servers:
        port = 0
        for host in hosts:
            server = simulated_server(
                args.built, args.rate, parameters=PARAMETERS, host=host, port=port
            )
            port = servers.enter_context(server).port
        for kind, name in (("a load balancer", names.load_balancer), ("DNS", names.dns_name)):
            ready = hosts[:-1]
            with name(ready, port) as url:
                add_last = partial(ready.append, hosts[-1])
                scored, before, after = run_job(url, args.seconds, args.concurrency, add_last)
            possible = args.rate * (before * (len(hosts) - 1) + after * len(hosts))
            shares[f"{len(hosts)} replicas behind {kind}, one added halfway"] = scored / possible
    return shares


def measure_node(args: argparse.Namespace) -> dict[str, float]:
    """Return the share of its GPUs' summed rate that a job reaches on one server."""
    gpus = args.replicas
    with simulated_server(args.built, args.rate, gpus=gpus, parameters=PARAMETERS) as server:
        scored, *halves = run_job(server.url, args.seconds, args.concurrency, lambda: None)
    return {f"one server with {gpus} GPUs": scored / (args.rate * gpus * sum(halves))}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("built", type=Path, help="a folder with an NLI model for the cuda engine")
    parser.add_argument("--replicas", type=int, choices=range(2, 17), default=4, metavar="N")
    parser.add_argument("--rate", type=positive_int, default=1000, help="pairs a second, each GPU")
    parser.add_argument("--seconds", type=positive_int, default=120, help="for each job")
    parser.add_argument("--concurrency", type=positive_int, help="default: the client's own")
    args = parser.parse_args()

    shares = measure_replicas(args) | measure_node(args)
    for case, share in shares.items():
        print(f"{share:6.1%}  {case}")
    return int(min(shares.values()) < TARGET_SHARE)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
