"""Tests that a real server recovers from faults and withstands overload.

`WAYRA_FULL_LOAD=1` runs the long forms of the tests, and `-s` shows their figures.
"""

import itertools
import os
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pytest

import tiny
from servers import Server, wait_until, with_forward
from wayra import DeadlineError, ModelMismatchError, OverloadedError, UnavailableError, WayraClient
from wayra.transport import wire
from wayra.transport.endpoint import Endpoint
from wayra.transport.retry import deliver

FULL = bool(os.environ.get("WAYRA_FULL_LOAD"))
WORDS = " ".join(tiny.CORPUS).split()


def corpus(count):
    """Return short texts of random words, the same on every run."""
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, size)) for size in rng.integers(1, 30, count)]


@pytest.mark.slow
def test_every_score_comes_back_once_through_kills_and_freezes(built):
    texts, repository = corpus(100_000 if FULL else 3000), built("llama")
    faults = [
        ("kill", "forward"),
        ("suspend", "server"),
        ("suspend", "tokenize"),
        ("kill", "server"),
    ]
    if FULL:
        faults = [
            *itertools.product(
                ["kill", "suspend"], ["tokenize", "forward", "reduce", "sliced", "server"]
            )
        ] * 2
    with Server("--repository", repository) as one, Server("--repository", repository) as two:
        client = WayraClient([one.url, two.url])
        expected = client.perplexity(texts)
        assert all(
            replica.metric("nv_inference_request_success", model="perplexity") > 5
            for replica in (one, two)
        )
        progress, recoveries = threading.Semaphore(0), []

        def inject_faults():
            try:
                for server, (action, stage) in zip(itertools.cycle([one, two]), faults):
                    victim = (
                        server.triton()
                        if stage == "server"
                        else server.stage(f"perplexity_{stage}")
                    )
                    progress.release()
                    time.sleep(0.02)  # the next share of the texts is now in flight
                    getattr(victim, action)()
                    began = time.monotonic()
                    server.wait_ready(15)
                    recoveries.append(time.monotonic() - began)
            finally:
                progress.release(len(faults))

        def paced_texts():
            """Release one share of the texts for each fault, so that every fault hits some."""
            for share in np.array_split(np.arange(len(texts)), len(faults)):
                progress.acquire()
                yield from (texts[index] for index in share)

        with ThreadPoolExecutor() as pool:
            injector = pool.submit(inject_faults)
            scores = [score.perplexity for score in client.iter_score(paced_texts())]
        injector.result()
    np.testing.assert_allclose(np.log(scores), np.log(expected), rtol=0, atol=1e-4)
    print(
        f"\n{len(scores)} scores, {len(recoveries)} faults; recovery: median "
        f"{np.median(recoveries):.1f} s, most {max(recoveries):.1f} s"
    )


@pytest.mark.slow
def test_health_a_hang_and_a_crash_loop(built, tmp_path):
    folder = shutil.copytree(built("llama"), tmp_path / "copy")
    (folder / "perplexity_reduce/1/model.py").write_text(
        "import pathlib, threading\nfrom wayra_server.backend import Reduce\n"
        "class TritonPythonModel(Reduce):\n    def handle(self, request):\n"
        f"        if (flag := pathlib.Path({str(tmp_path / 'hang')!r})).exists():\n"
        "            flag.unlink(); threading.Event().wait()\n        return "
        "super().handle(request)\n"
    )
    with Server("--repository", folder) as server, WayraClient(server.url) as client:
        expected = client.perplexity("a")
        (tmp_path / "hang").touch()
        began = time.monotonic()
        assert client.perplexity("a") == pytest.approx(expected)
        server.wait_ready(15)
        assert time.monotonic() - began < 15 and "perplexity_reduce hangs" in server.log

        server.stage("perplexity_forward").suspend()
        with pytest.raises(UnavailableError, match="a stage is down: perplexity_forward"):
            WayraClient(server.url, timeout=0.5).info()
        (folder / "perplexity_forward/1/model.onnx").write_text("damaged")
        assert server.process.wait(90) == 1
        assert "keeps failing" in server.log.splitlines()[-1]


@pytest.mark.slow
def test_replicas_with_different_models_are_noticed(server, built):
    with (
        Server("--repository", built("gpt2")) as other,
        pytest.raises(ModelMismatchError, match="same model"),
    ):
        WayraClient([server.url, other.url]).perplexity(corpus(5000))


@pytest.mark.slow
def test_overload_is_refused_quickly_and_passes(built):
    texts = [text.encode() for text in corpus(150)]
    request = wire.encode("perplexity", {"text": texts}, ["perplexity"])
    with (
        Server("--repository", built("llama"), "--queue-length=8") as server,
        grpc.insecure_channel(server.url) as channel,
    ):
        infer, client, outcomes = wire.infer_method(channel), WayraClient(server.url), []
        began = time.monotonic()
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(infer, [request] * 24))
        capacity, seconds = 24 / (time.monotonic() - began), 60 if FULL else 6
        expected = client.perplexity("a")

        def memory_megabytes():
            shared = sum(
                path.stat().st_blocks * 512
                for path in Path("/dev/shm").glob(f"{server.shared_memory()}*")
            )
            return (
                sum(process.memory_info().rss for process in server.descendants()) + shared
            ) / 1e6

        def record(sent, call):
            outcomes.append((call.details() or "", time.monotonic() - sent))

        def flood():
            """Send requests at five times the rate that the server can take."""
            start, futures = time.monotonic(), []
            for number in range(int(5 * capacity * seconds)):
                time.sleep(max(start + number / (5 * capacity) - time.monotonic(), 0))
                futures.append(infer.future(request))
                futures[-1].add_done_callback(partial(record, time.monotonic()))
            wait_until(lambda: len(outcomes) == len(futures))

        with ThreadPoolExecutor() as pool:
            flooding, sizes, waits = pool.submit(flood), [], []
            while not flooding.done():
                began = time.monotonic()
                assert client.perplexity("a") == pytest.approx(expected, rel=1e-4)
                waits.append(time.monotonic() - began)
                sizes.append(memory_megabytes())
                time.sleep(0.3)
        flooding.result()
        refused = [took for message, took in outcomes if "maximum queue size" in message]
        served = [took for message, took in outcomes if not message]
        assert len(refused) + len(served) == len(outcomes) and len(refused) > len(outcomes) / 2
        assert np.median(refused) < np.median(served) and max(refused) < 2
        assert np.median(waits) < np.median(served)  # small calls pass the queue
        assert sizes[-1] < 1.15 * sizes[len(sizes) // 3]
        assert infer(request) and "restarting" not in server.log
        print(
            f"\ncapacity {capacity:.0f}/s; {len(refused)} of {len(outcomes)} refused, median "
            f"{np.median(refused):.3f} s, most {max(refused):.2f} s; "
            f"served {np.median(served):.2f} s; "
            f"small calls {np.median(waits):.2f} s; memory {sizes[len(sizes) // 3]:.0f} to "
            f"{sizes[-1]:.0f} MB"
        )

        # Books keep the sliced model busy, and fill its queue for their size.
        book = wire.encode("perplexity_sliced", {"text": [b"1" * 1_000_000]}, ["perplexity"])
        with pytest.raises(DeadlineError):
            WayraClient(server.url, timeout=0.5).perplexity("1" * 1_000_000)
        # Wait until the server drops that call, or it would free a place in the queue later on.
        wait_until(lambda: server.metric("wayra_errors_total", kind="unavailable"), 60)
        held = [infer.future(book) for _ in range(14)]
        wait_until(lambda: any(call.done() for call in held))
        with pytest.raises(OverloadedError):
            WayraClient(server.url, timeout=0.5).perplexity("1" * 900_000)
        assert client.perplexity("1" * 60_000) > 0
        server.process.kill()


@pytest.mark.slow
def test_a_cancelled_request_stops_waiting_for_a_full_queue(built, tmp_path):
    folder = with_forward(
        built,
        tmp_path,
        "    def respond(self, requests):\n"
        "        while (flags / 'hold').exists(): sum(range(10**5))\n"
        "        return super().respond(requests)\n",
    )
    with (
        Server("--repository", folder, "--queue-length=1") as server,
        grpc.insecure_channel(server.url) as channel,
    ):
        infer = wire.infer_method(channel)
        (tmp_path / "hold").touch()
        held = []
        while not any(call.done() for call in held):
            held.append(infer.future(wire.encode("perplexity", {"text": [b"a"]}, ["perplexity"])))
            time.sleep(0.2)
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            infer(wire.encode("perplexity_sliced", {"text": [b"a"]}, ["perplexity"]), 1)
        wait_until(lambda: server.metric("wayra_errors_total", kind="unavailable"))
        (tmp_path / "hold").unlink()


@pytest.mark.parametrize(("refused_for", "error"), [(0, DeadlineError), (0.6, OverloadedError)])
def test_a_deadline_is_blamed_on_what_took_the_time(refused_for, error):
    def failure(code, details):
        return grpc.aio.AioRpcError(code, None, None, details)

    exchange = deliver(
        wire.encode("info", {}, []), Endpoint.parse("localhost:1", None, False), 1, 1
    )
    next(exchange)
    time.sleep(refused_for)
    exchange.send(failure(grpc.StatusCode.UNAVAILABLE, "Exceeds maximum queue size"))
    time.sleep(1 - refused_for)
    with pytest.raises(error):
        exchange.send(failure(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded"))


@pytest.mark.slow
def test_a_forward_model_without_a_heartbeat_is_probed_and_drained(built, tmp_path):
    """This stage has no heartbeat, like a TensorRT plan, and is slow or fails on request."""
    folder = with_forward(
        built,
        tmp_path,
        "    def execute(self, requests):\n"
        "        self.heartbeat.beat = lambda **_: None\n"
        "        if (flags / 'fail').exists(): (flags / 'fail').unlink(); raise OSError\n"
        "        if (flags / 'slow').exists(): (flags / 'slow').unlink(); time.sleep(3)\n"
        "        return self.respond(requests)\n",
    )
    code = (
        "from wayra_server.triton.supervision import supervisor\n"
        "supervisor.PROBE_INTERVAL_SECONDS['cpu'] = 2\n"
        "from wayra.cli import main; main()"
    )
    with Server("--repository", folder, program=[sys.executable, "-c", code]) as server:
        (tmp_path / "fail").touch()
        server.wait_ready(20)
        assert "a probe text failed" in server.log
        (tmp_path / "slow").touch()
        with ThreadPoolExecutor() as caller:
            call = caller.submit(WayraClient(server.url, timeout=8).perplexity, "a")
            wait_until(lambda: not (tmp_path / "slow").exists())
            server.process.terminate()
        assert call.result() > 0
