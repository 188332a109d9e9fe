"""The HTTP service's limits, its passing on of Triton's routes, and its life under faults."""

import gzip
import http.client
import json
import re
import socket
import time
import urllib.request
import zlib
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from servers import Server, wait_until, with_forward
from wayra import AuthenticationError, DeadlineError, ModelMismatchError, UnavailableError
from wayra.protocol.errors import RestartingError
from wayra_server.http import errors, limits
from wayra_server.http.passthrough import strict_json


def connect(server):
    return closing(http.client.HTTPConnection(urlsplit(server.http).netloc, timeout=30))


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    for path in ("/v1/perplexity", "/v2/models/perplexity/infer"):
        with connect(server) as connection:
            connection.request("POST", path, headers={"Content-Length": limits.BODY_BYTES + 1})
            answer = connection.getresponse()
            assert (answer.status, json.load(answer)["code"]) == (413, "body_too_large")


def test_a_model_that_is_not_served_is_refused_without_the_internal_address(server):
    status, answer = server.request("/v1/perplexity", {"texts": "a", "model": "x"})
    assert status == 404 and "give one of: perplexity, " in answer["error"]
    status, answer = server.request("/v1/classify", {"texts": "a"})
    assert status == 404
    assert answer["error"] == (
        "this server has no classify model; start it with --classify MODEL, or give that to "
        "`wayra build`"
    )


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (UnavailableError, "unavailable"),
        (RestartingError, "restarting"),
        (DeadlineError, "deadline_exceeded"),
        (AuthenticationError, "internal"),
        (ModelMismatchError, "internal"),
    ],
)
def test_no_error_of_the_grpc_client_shows_its_address(kind, code):
    error = errors.without_address(kind("127.0.0.1:8001 failed"), "127.0.0.1:8001")
    assert error.code == code and "127.0.0.1" not in str(error)


def test_a_chunked_body_is_refused_at_the_limit(server):
    chunks = (b" " * 2**20 for _ in range(limits.BODY_BYTES // 2**20 + 1))
    with connect(server) as connection:
        connection.request("POST", "/v1/perplexity", chunks)
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_inflated_within_the_limit(server, encoding, compress):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a b"]}
    headers = {"Content-Encoding": encoding}
    too_large = compress(b" " * (limits.BODY_BYTES + 1), 1)
    for path, body in [
        ("/v1/perplexity", {"texts": "a b"}),
        ("/v2/models/perplexity/infer", {"inputs": [tensor]}),
    ]:
        whole = compress(json.dumps(body).encode())
        assert server.request(path, whole, **headers) == (200, server.post(path, **body))
        assert server.request(path, too_large, **headers)[0] == 413
        for damaged in (whole[:-6], whole + whole, b"{}"):
            status, answer = server.request(path, damaged, **headers)
            assert status == 400 and f"whole stream of {encoding}" in answer["error"]
        status, answer = server.request(path, whole, **{"Content-Encoding": "br"})
        assert status == 400 and "gzip or deflate" in answer["error"]


def test_wrong_paths_and_methods_get_json(server):
    assert server.request("/v1/perplexities", {})[1]["code"] == "not_found"
    assert server.request("/v2/rerank")[0] == 405
    status, answer = server.request("/rerank", {"query": "a", "texts": ["b"]})
    assert status == 424 and "--classify MODEL" in answer["error"]
    assert server.request("/info")[0] == 200


def test_the_docs_load_nothing_from_elsewhere(server):
    with urllib.request.urlopen(f"{server.http}/docs") as page:
        links = re.findall(r'(?:src|href)="([^"]*)"', page.read().decode())
    assert len(links) >= 2
    for link in links:
        assert link.startswith("/docs/")
        with urllib.request.urlopen(server.http + link) as asset:
            assert asset.read()


def test_binary_tensors_pass_unchanged_beside_mended_json(server, client):
    texts = b"".join(len(text).to_bytes(4, "little") + text for text in (b"", b"NaN"))
    parameters = {"binary_data_size": len(texts)}
    request = {
        "id": 'a "NaN"',
        "inputs": [{"name": "text", "datatype": "BYTES", "shape": [2], "parameters": parameters}],
        "outputs": [
            {"name": "bits_per_byte"},
            {"name": "perplexity", "parameters": {"binary_data": True}},
        ],
    }
    header = json.dumps(request).encode()
    with connect(server) as connection:
        headers = {"Inference-Header-Content-Length": len(header), "Accept-Encoding": "gzip"}
        connection.request("POST", "/v2/models/perplexity/infer", header + texts, headers)
        answer = connection.getresponse()
        body = answer.read()
    length = int(answer.headers["Inference-Header-Content-Length"])
    found = json.loads(body[:length])
    outputs = {output["name"]: output for output in found["outputs"]}
    assert found["id"] == request["id"] and outputs["bits_per_byte"]["data"][0] is None
    expected = client.perplexity(["", "NaN"])
    np.testing.assert_allclose(np.frombuffer(body[length:]), expected, rtol=1e-4)


def test_only_numbers_are_made_null():
    text = rb'[NaN,-Infinity,Infinity,-1,"NaN","\\",NaN,"\"Infinity"]'
    assert strict_json(text) == rb'[null,null,null,-1,"NaN","\\",null,"\"Infinity"]'


def test_a_caller_that_hangs_up_cancels_its_work(server):
    def passes():
        return server.metric("nv_inference_request_success", model="perplexity_forward")

    def given_up():
        return server.metric("wayra_errors_total", model="perplexity", kind="unavailable")

    passes_before, given_up_before = passes(), given_up()
    with connect(server) as connection:
        connection.request("POST", "/v1/perplexity", json.dumps({"texts": ["1" * 1_000_000]}))
        wait_until(lambda: passes() > passes_before)
    wait_until(lambda: given_up() > given_up_before)
    assert server.metric("wayra_http_request_duration_seconds_count", status=499) == 1


@pytest.fixture(scope="module")
def hold(tmp_path_factory):
    """While this file exists, the forward stage of `strained` finishes nothing."""
    return tmp_path_factory.mktemp("flags") / "hold"


@pytest.fixture(scope="module")
def strained(built, hold):
    """A server with short queues and two workers. Its last test stops it."""
    folder = with_forward(
        built,
        hold.parent,
        "    def respond(self, requests):\n"
        f"        while os.path.exists({str(hold)!r}): sum(range(10**5))\n"
        "        return super().respond(requests)\n",
    )
    with Server("--repository", folder, "--queue-length=1", "--http-workers=2") as running:
        yield running


def score(server):
    return server.request("/v1/perplexity", {"texts": ["a"]})


@pytest.mark.slow
def test_a_full_queue_is_a_429_at_once(strained, hold):
    hold.touch()
    with ThreadPoolExecutor(24) as callers:
        try:
            calls = []
            while not any(call.done() for call in calls) and len(calls) < 24:
                calls.append(callers.submit(score, strained))
                time.sleep(0.1)
            status, answer = next(as_completed(calls, timeout=2)).result()
            assert (status, answer["code"]) == (429, "overloaded")
            assert strained.url not in answer["error"]
            assert strained.request("/health")[0] == 200  # a busy server is not a broken one
        finally:
            hold.unlink()
    assert {call.result()[0] for call in calls} == {200, 429}


@pytest.mark.slow
def test_a_dead_worker_is_replaced_and_no_connection_is_refused(strained):
    def requests_counted():
        return strained.metric("wayra_http_request_duration_seconds_count", route="/v1/perplexity")

    before, workers = requests_counted(), strained.http_workers()
    assert len(workers) == 2
    for worker in workers:
        worker.kill()
    wait_until(lambda: strained.log.count("an HTTP worker ended") == 2)
    assert [score(strained)[0] for _ in range(20)] == [200] * 20
    wait_until(lambda: requests_counted() == before + 20)


@pytest.mark.slow
def test_health_fails_while_a_stage_is_down(strained):
    strained.stage("perplexity_forward").suspend()
    status, answer = strained.request("/health")
    assert (status, answer["error_type"]) == (503, "Unhealthy")
    assert strained.metric("wayra_triton_up") == 1
    strained.triton().kill()
    assert strained.metric("wayra_triton_up") == 0
    assert strained.metric("wayra_http_request_duration_seconds_count", status=503) >= 1
    strained.wait_ready(60)
    assert strained.request("/health")[0] == 200 and score(strained)[0] == 200


@pytest.mark.slow
def test_sigterm_fails_health_and_finishes_the_calls_in_flight(strained, hold):
    def tokenized():
        return strained.metric("nv_inference_request_success", model="perplexity_tokenize")

    before, workers = tokenized(), strained.http_workers()
    hold.touch()
    with ThreadPoolExecutor() as caller:
        try:
            call = caller.submit(score, strained)
            wait_until(lambda: tokenized() > before)
            strained.process.terminate()
            wait_until(lambda: strained.request("/health")[0] == 503)
        finally:
            hold.unlink()
    assert call.result()[0] == 200
    assert strained.process.wait(20) == 0 and not any(each.is_running() for each in workers)
    address = urlsplit(strained.http)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))
