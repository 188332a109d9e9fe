"""What the clients take, give and raise."""

import asyncio
import inspect
import itertools
import multiprocessing
import pickle
import socket
import subprocess
import sys
import time
from collections import UserDict
from types import MappingProxyType

import numpy as np
import pandas as pd
import psutil
import pytest

import tiny
import wayra
from servers import wait_until
from wayra import AsyncWayraClient, InputError, UnavailableError, WayraClient

TEXTS = list(tiny.CORPUS)


@pytest.fixture
def client(remote):
    """The client of the real server. transport/test_in_process.py tests the other kind."""
    return remote


def test_the_public_names():
    assert set(wayra.__all__) == {
        *("WayraClient", "AsyncWayraClient", "Score", "Token", "Entailment", "Conflict"),
        *("Classification", "Rank", "BatchResult", "UnscorableError"),
        *("Grounding", "Claim", "Evidence", "ServerInfo", "ModelInfo", "Limits"),
        *("WayraError", "InputError", "AuthenticationError", "UnavailableError", "SetupError"),
        *("OverloadedError", "DeadlineError", "ModelMismatchError", "ServerError"),
    }
    errors = [getattr(wayra, name) for name in wayra.__all__ if name.endswith("Error")]
    assert all(issubclass(error, wayra.WayraError) for error in errors)
    assert pickle.loads(pickle.dumps(InputError("bad", 3))).index == 3


def test_both_clients_have_the_same_methods():
    def methods(kind):
        found = inspect.getmembers(kind, inspect.isroutine)
        return {
            name: inspect.signature(method).parameters for name, method in found if name[0] != "_"
        }

    assert methods(WayraClient) == methods(AsyncWayraClient)


def test_importing_the_client_is_light():
    code = "import sys, wayra.cli; from wayra import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {
        "torch",
        "transformers",
        "pyarrow",
        "wayra_server",
        "wayra_core",
        "tritonclient",
    }
    assert not heavy & set(loaded)


@pytest.mark.parametrize(
    "kind",
    [tuple, iter, np.array, lambda x: np.array(x, object), lambda x: pd.Series(x, range(9, 3, -1))],
)
def test_containers(client, kind):
    found = client.perplexity(kind(TEXTS))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, client.perplexity(TEXTS), rtol=1e-4)
    assert client.perplexity(kind(TEXTS)).flags.writeable


def test_one_or_none(client):
    assert type(client.perplexity("a")) is float
    assert client.perplexity([]).shape == (0,)
    assert client.score([]) == client.nli([]) == []
    assert len(client.nli(np.array([("a", "b"), ("c", "d")]))) == 2


@pytest.mark.parametrize(
    "bad",
    [None, 3, float("nan"), b"bytes", ["a"], "\ud800", "x" * (2**24 + 1)],
    ids=lambda x: repr(x)[:9],
)
@pytest.mark.parametrize("kind", [list, iter])
def test_what_is_not_a_text_is_named_by_its_index(client, bad, kind):
    with pytest.raises(InputError, match=r"^index 2: the text"):
        client.perplexity(kind(["a", "b", bad, "c"]))
    with pytest.raises(InputError, match=r"^index 1: the hypothesis"):
        client.nli(kind([("a", "b"), ("a", bad)]))


@pytest.mark.parametrize(
    "bad",
    [
        *("ab", ("a",), ("a", "b", "c"), None, iter("abc"), pd.DataFrame({"a": [], "b": []})),
        *(kind({"premise": "a", "hypothesis": "b"}) for kind in (dict, UserDict, MappingProxyType)),
    ],
)
def test_what_is_not_a_pair(client, bad):
    with pytest.raises(InputError, match=r"index 0: expected a \(premise, hypothesis\) pair"):
        client.nli([bad])


@pytest.mark.parametrize(
    "bad", [None, 3, b"text", {"a"}, {"text": "a"}, pd.DataFrame({"text": ["a"]})]
)
def test_what_is_not_a_list_of_texts(client, bad):
    with pytest.raises(InputError, match=r"^texts"):
        client.score(bad)


def test_many_requests_keep_their_order(client):
    order = np.random.default_rng(0).integers(len(TEXTS), size=3000)
    np.testing.assert_allclose(
        client.perplexity([TEXTS[i] for i in order]), client.perplexity(TEXTS)[order], rtol=1e-4
    )


def test_the_lazy_form_reads_a_bounded_way_ahead(client):
    read = itertools.count()
    scores = client.iter_score(TEXTS[next(read) % 6] for _ in itertools.repeat(None))
    found = [score.perplexity for score in itertools.islice(scores, 6)]
    np.testing.assert_allclose(found, client.perplexity(TEXTS), rtol=1e-4)
    assert next(read) < 2000


def test_a_failing_iterable_loses_no_earlier_result(client):
    def texts():
        yield from TEXTS
        raise OSError("the disk went away")

    seen = []
    with pytest.raises(OSError, match="disk"):
        seen.extend(client.iter_score(texts()))
    assert len(seen) == len(TEXTS)


def test_the_async_client_agrees(client):
    many = TEXTS * 200

    async def use(other):
        calls = (
            other.perplexity(many),
            other.nli(("a", "b")),
            other.zero_shot("a", ["x"]),
            other.grounding("b", "a"),
        )
        return *await asyncio.gather(*calls), [
            each.n_tokens async for each in other.iter_score(many)
        ]

    other = AsyncWayraClient(client.url)
    asyncio.run(other.info())  # a client outlives an event loop
    perplexities, verdict, labels, grounding, counts = asyncio.run(use(other))
    np.testing.assert_allclose(perplexities, client.perplexity(many), rtol=1e-4)
    assert verdict.entailment == pytest.approx(client.nli(("a", "b")).entailment, abs=1e-4)
    assert labels == pytest.approx(client.zero_shot("a", ["x"]), abs=1e-4)
    assert grounding.score == pytest.approx(verdict.entailment, abs=1e-4)
    assert counts == [each.n_tokens for each in client.score(many)]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "run", [asyncio.run, lambda call: asyncio.new_event_loop().run_until_complete(call)]
)
def test_the_async_client_keeps_no_connection_of_an_ended_loop(client, run):
    def connections():
        port = int(client.url.rpartition(":")[2])
        found = psutil.Process().net_connections()
        return sum(each.raddr[1:2] == (port,) for each in found)

    other, before = AsyncWayraClient(client.url), connections()
    for _ in range(12):
        run(other.info())
    wait_until(lambda: connections() <= before + 1)
    asyncio.run(other.close())
    wait_until(lambda: connections() <= before)


def test_a_used_client_survives_pickling_and_forking(client):
    expected = client.perplexity("a")
    assert pickle.loads(pickle.dumps(client)).perplexity("a") == pytest.approx(expected)
    context = multiprocessing.get_context("fork")
    found = context.Value("d")
    child = context.Process(
        target=lambda: setattr(found, "value", client.perplexity("a")), daemon=True
    )
    child.start()
    child.join(30)
    assert found.value == pytest.approx(expected)


def test_info_and_the_url_variable(server, monkeypatch):
    monkeypatch.setenv("WAYRA_URL", f"http://{server.url}/")
    info = WayraClient().info()
    assert (info.engine, info.dtype, info.limits.queue_length) == ("cpu", "float32", 64)
    assert (info.models["perplexity"].architecture, info.models["nli"].window) == (
        "llama",
        tiny.WINDOW,
    )


def test_no_server_there_says_how_to_start_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        began = time.monotonic()
        with pytest.raises(UnavailableError, match="wayra serve"):
            WayraClient(f"127.0.0.1:{unused.getsockname()[1]}").perplexity("a")
    assert time.monotonic() - began < 5


@pytest.mark.parametrize(
    "options",
    [{"url": "host:port"}, {"url": []}, {"timeout": 0}, {"token": "a\nb"}, {"tls": "absent.pem"}],
)
def test_bad_settings(options):
    with pytest.raises(InputError):
        WayraClient(**options)
