"""One call against several GPUs or replicas. The servers are real, with timers for their GPUs."""

import asyncio
import itertools
import socket
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import grpc
import pytest

from simulation import names
from simulation.servers import simulated_server
from wayra import AsyncWayraClient, WayraClient
from wayra.protocol import SCHEMAS
from wayra.transport import wire
from wayra.transport.batching import Job
from wayra.transport.connections import Connections
from wayra.transport.endpoint import Endpoint
from wayra.transport.remote import GrpcTransport
from wayra.transport.session import Session
from wayra_server.triton.launch import network

pytestmark = pytest.mark.slow

HOSTS = ["127.0.0.1", "127.0.0.2", "127.0.0.3"]
GPUS = 2
PAIRS_PER_SECOND = 2000
CONNECTION_SECONDS = 0.5


@pytest.fixture(scope="module")
def port(built):
    """The port of a server on each host. They retire connections far sooner than is usual."""
    shared = 0
    with ExitStack() as servers:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(network, "CONNECTION_SECONDS", CONNECTION_SECONDS)
            for host in HOSTS:
                server = simulated_server(
                    built("bert", engine="cuda"),
                    PAIRS_PER_SECOND,
                    gpus=GPUS,
                    parameters=10**10,
                    host=host,
                    port=shared,
                )
                shared = servers.enter_context(server).port
        yield shared


@pytest.fixture
def traffic(monkeypatch):
    """Watch the attempts: how many are in flight at most, and who answers them or fails."""

    class Traffic:
        def __init__(self):
            self.in_flight = set()
            self.peak = 0
            self.answers = Counter()
            self.errors = []

    seen = Traffic()
    take, give_back = Connections.take, Connections.give_back

    def watched_take(self, attempt):
        seen.in_flight.add(id(attempt))
        seen.peak = max(seen.peak, len(seen.in_flight))
        return take(self, attempt)

    def watched_give_back(self, connection, attempt, outcome):
        seen.in_flight.discard(id(attempt))
        if isinstance(outcome, grpc.RpcError):
            seen.errors.append(outcome)
        elif outcome is not None and wire.asks_for_replica(attempt.request):
            seen.answers[wire.replica_of(outcome)] += 1
        give_back(self, connection, attempt, outcome)

    monkeypatch.setattr(Connections, "take", watched_take)
    monkeypatch.setattr(Connections, "give_back", watched_give_back)
    return seen


def premise(number):
    return "The river runs past the old mill" + "." * (number % 11)


def pairs_until(is_done):
    deadline = time.monotonic() + 60
    for number in itertools.count():
        assert time.monotonic() < deadline, "the call never reached its goal"
        if is_done():
            return
        yield premise(number), "The children play on its banks."


def score(url, pairs):
    with WayraClient(url) as client:
        return list(client.iter_nli(pairs))


def score_under_asyncio(url, pairs):
    async def run():
        async with AsyncWayraClient(url) as client:
            return [result async for result in client.iter_nli(pairs)]

    return asyncio.run(run())


def assert_in_order(results):
    assert [each.span[1] for each in results] == [len(premise(n)) for n in range(len(results))]


@pytest.mark.parametrize(
    ("name", "run"), [(names.load_balancer, score), (names.dns_name, score_under_asyncio)]
)
def test_a_running_call_finds_a_new_replica_and_fills_all(port, traffic, name, run):
    ready = HOSTS[:-1]

    def add_the_last_and_see_it_work():
        if len(traffic.answers) == len(ready) < len(HOSTS):
            ready.append(HOSTS[-1])
        is_full = traffic.peak > 16 * GPUS * (len(HOSTS) - 1)
        return is_full and len(traffic.answers) == len(HOSTS) and min(traffic.answers.values()) > 40

    with name(ready, port) as url:
        assert_in_order(run(url, pairs_until(add_the_last_and_see_it_work)))
    assert traffic.peak <= 16 * GPUS * len(HOSTS) + 1  # the last answer may not be noted yet
    assert traffic.errors == []


def test_a_request_outlives_its_connection(port):
    count = int(4 * CONNECTION_SECONDS * PAIRS_PER_SECOND)
    request = wire.encode(
        "nli_sliced", dict.fromkeys(["premise", "hypothesis"], [b"a"] * count), []
    )
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:  # it has none of Wayra's retries
        start = time.monotonic()
        outputs = wire.decode(wire.infer_method(channel)(request, 60))
    assert time.monotonic() - start > 2 * CONNECTION_SECONDS
    assert len(outputs["probabilities"]) == count


def test_a_replica_that_refuses_is_passed_over(port, traffic):
    with socket.socket() as down, names.load_balancer(["127.0.0.9", *HOSTS[:2]], port) as url:
        down.bind(("127.0.0.9", port))  # it does not listen, so the balancer hangs up
        results = score(url, pairs_until(lambda: traffic.answers.total() > 150))
    assert_in_order(results)
    assert len(traffic.answers) == 2 and 0 < len(traffic.errors) < traffic.answers.total() / 2


def test_the_command_takes_a_concurrency(port, traffic, command, tmp_path):
    line = '{"premise": "The river runs past the old mill.", "hypothesis": "It is wet."}\n'
    (tmp_path / "in.jsonl").write_text(line * 3000)
    ran = command("nli", "in.jsonl", f"--url=127.0.0.1:{port}", "--concurrency=2")
    assert len(ran.rows) == 3000 and 2 <= traffic.peak <= 3


def test_a_cpu_server_gets_three_requests_at_a_time(server, traffic):
    score(server.url, pairs_until(lambda: traffic.answers.total() > 12))
    assert len(traffic.answers) == 1 and 3 <= traffic.peak <= 4


@pytest.mark.parametrize(
    ("engine", "task", "gpus", "queue_length", "given", "expected"),
    [
        ("cpu", "nli", 1, 64, None, 6),
        ("cpu", "grounding", 1, 64, None, 6),
        ("cuda", "nli", 1, 512, None, 32),
        ("cuda", "nli", 8, 512, None, 256),
        ("cuda", "nli", 8, 20, None, 40),
        ("tensorrt", "grounding", 1, 512, None, 128),
        ("cuda", "grounding", 8, 512, 5, 5),
    ],
)
def test_requests_in_flight_to_two_replicas(
    server, engine, task, gpus, queue_length, given, expected
):
    session = Session(Endpoint.parse(server.url, None, False), None, given)
    transport = GrpcTransport(session)
    catalog = transport.complete(session.handshake())
    transport.close()
    limits = replace(catalog.info.limits, queue_length=queue_length)
    catalog = replace(
        catalog,
        info=replace(catalog.info, engine=engine, limits=limits),
        served={task: catalog.served["nli"]},
        gpus={task: gpus},
    )
    assert session.concurrency(catalog, Job(SCHEMAS[task], [], {}), 2) == expected
