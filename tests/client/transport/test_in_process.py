"""A client in process gives what a server gives, and lives in its caller's process politely."""

import asyncio
import itertools
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import asdict, is_dataclass

import numpy as np
import pytest
import torch

import tiny
from servers import wait_until
from wayra import (
    AsyncWayraClient,
    InputError,
    ModelMismatchError,
    ServerError,
    SetupError,
    UnscorableError,
    WayraClient,
    WayraError,
)
from wayra.protocol import SCHEMAS
from wayra_core.engines import cpu, cuda
from wayra_core.local import engine_model

TEXTS = list(tiny.CORPUS)
BOOK = " ".join(TEXTS) * 40
SOURCES = [{"id": 1, "text": "🌬 " + TEXTS[0]}, {"wifi": False}]
CALLS = {
    "perplexity": lambda c: c.perplexity([*TEXTS, "", BOOK]).tolist(),
    "named": lambda c: c.score(TEXTS, model="gpt-2_sliced", stride=7, max_tokens=30),
    "detail": lambda c: c.score(TEXTS, contexts=TEXTS[0], tokens=True, unrepeated=True),
    "nli": lambda c: c.nli([(TEXTS[0], "El río."), (BOOK[:900], "A mill.")]),
    "zero_shot": lambda c: c.zero_shot(TEXTS, ["a", "b"], "{}.", model="es"),
    "classify": lambda c: c.classify([*TEXTS, BOOK], max_tokens=20),
    "rerank": lambda c: c.classify("a query", TEXTS, model="rank"),
    "grounding": lambda c: c.grounding("In 1952. A mill.", SOURCES, threshold=0.3, utf16=True),
    "grounding by name": lambda c: c.grounding("In 1952.", SOURCES, model="es"),
    "errors in place": lambda c: c.grounding_many([(None, "a"), ("b", "a")], return_errors=True),
    "info": lambda c: c.info(),
    "model_info": lambda c: c.model_info("grounding", "es"),
}
FAILING_CALLS = {
    "not a text": lambda c: c.perplexity(iter(["a", None])),
    "too large": lambda c: c.perplexity(["a", "x" * (2**24 + 1)]),
    "bad option": lambda c: c.perplexity("a", stride=10**6),
    "long hypothesis": lambda c: c.nli([("a", "b"), ("a", BOOK[:900])]),
    "long answer": lambda c: c.grounding("a" * 250_001, "b"),
}


def flattened(value):
    """Every leaf of a result, in order, so that floats can be compared within rounding."""
    if isinstance(value, WayraError):
        return [type(value), str(value)]
    if is_dataclass(value):
        value = asdict(value)
    if isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in flattened(part)]
    return [value]


@pytest.fixture(scope="module")
def own(several_built):
    """The very folder that `several_remote` is served from."""
    with WayraClient.in_process(repository=several_built) as client:
        yield client


@pytest.fixture
def gpt2(checkpoints):
    with WayraClient.in_process(perplexity=checkpoints("gpt2"), engine="cpu") as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_results_equal_a_servers(own, several_remote, name):
    expected = [
        pytest.approx(leaf, rel=1e-4, abs=1e-4, nan_ok=True) if isinstance(leaf, float) else leaf
        for leaf in flattened(CALLS[name](several_remote))
    ]
    assert flattened(CALLS[name](own)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", FAILING_CALLS)
def test_errors_equal_a_servers(own, several_remote, name):
    errors = []
    for client in (own, several_remote):
        with pytest.raises(InputError) as raised:
            FAILING_CALLS[name](client)
        errors.append((type(raised.value), raised.value.code, str(raised.value)))
    assert errors[0] == errors[1]


def test_an_overflow_is_blamed_on_its_own_text(several):
    texts = ["a mill", "~", "a river"]
    outcomes = list(several.iter_classify(texts, model="fragile", return_errors=True))
    assert isinstance(outcomes[1], UnscorableError) and outcomes[1].index == 1
    assert outcomes[2].score == pytest.approx(several.classify(texts[2], model="fragile").score)


def test_a_wrong_name_lists_the_right_ones(several, gpt2):
    with pytest.raises(ServerError, match=r"no nli model named 'pt'; its names are: es \("):
        several.nli(("a", "b"), model="pt")
    with pytest.raises(ServerError, match="serves no classify model"):
        gpt2.classify("a")
    with pytest.raises(ServerError, match="no task 'perplexty'; the tasks are perplexity, nli"):
        gpt2.model_info("perplexty")


def test_it_starts_no_process_opens_no_port_and_loads_no_unused_model(checkpoints, built, tmp_path):
    built("gpt2")
    code = """
import sys, psutil
from wayra import WayraClient
sys.modules["tritonclient"] = sys.modules["wayra_server"] = None
with WayraClient.in_process(perplexity=sys.argv[1], engine="cpu") as client:
    assert client.perplexity("a") > 0 and list(client.info().models) == ["perplexity"]
    assert not psutil.Process().children() and not psutil.Process().net_connections()
"""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    environment = os.environ | offline
    subprocess.run([sys.executable, "-c", code, checkpoints("gpt2")], env=environment, check=True)


def test_a_usual_model_is_loaded_when_it_is_first_used(checkpoints, monkeypatch):
    monkeypatch.setattr(SCHEMAS["nli"], "default_model", str(checkpoints("bert")))
    client = WayraClient.in_process(
        perplexity=checkpoints("gpt2"), nli=str(checkpoints("bert")), engine="cpu"
    )
    assert list(client.info().models) == ["perplexity"]
    assert 0 < client.nli(("A mill.", "A river.")).entailment < 1
    assert list(client.info().models) == ["perplexity", "nli"]


@pytest.mark.parametrize(
    ("arguments", "error", "reason"),
    [
        ({"perplexity": "/no/such/folder"}, SetupError, "there is no model folder"),
        ({"engine": "tensorrt"}, InputError, "needs a server"),
        ({"engine": "gpu"}, InputError, "only the engines cuda and cpu"),
        (dict.fromkeys(["perplexity", "nli", "grounding"], "none"), InputError, "every model is"),
        ({"nli": {"Big": "a/b"}}, InputError, "a NAME may hold"),
        ({"grounding": "a/b", "grounding_format": "judge"}, InputError, "is not one of marker"),
        ({"repository": "/no/such/folder"}, SetupError, "is not a finished build"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, error, reason):
    with pytest.raises(error, match=reason):
        WayraClient.in_process(**arguments)


def test_a_model_that_fails_its_self_check_is_refused(repository, tmp_path):
    folder = shutil.copytree(repository, tmp_path / "copy")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["models"]["perplexity"]["probes"][1]["expected"] += 0.01
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SetupError, match="from its float32 reference"):
        WayraClient.in_process(repository=folder)


@pytest.mark.slow
def test_the_cuda_engine_gives_the_same_scores_and_fingerprint(gpt2, checkpoints, monkeypatch):
    if not torch.cuda.is_available():  # the kernels then run in Triton-lang's interpreter
        monkeypatch.setattr(cuda, "unavailable_reason", lambda: None)
        monkeypatch.setitem(engine_model._DEVICES, "cuda", "cpu")
    with WayraClient.in_process(perplexity=checkpoints("gpt2")) as on_gpu:
        assert on_gpu.info().engine == "cuda"
        assert (
            on_gpu.model_info("perplexity").fingerprint == gpt2.model_info("perplexity").fingerprint
        )
        np.testing.assert_allclose(on_gpu.perplexity(TEXTS), gpt2.perplexity(TEXTS), rtol=1e-2)


@pytest.mark.parametrize(("task", "kind"), [("perplexity", "llama"), ("nli", "bert")])
def test_the_cpu_engine_without_onnx_runtime(
    client, checkpoints, tmp_path, monkeypatch, task, kind
):
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path))
    monkeypatch.setattr(cpu, "find_spec", lambda name: None)
    items = TEXTS if task == "perplexity" else [(text, "A mill.") for text in TEXTS]
    with WayraClient.in_process(**{task: checkpoints(kind)}, engine="cpu") as plain:
        assert plain.model_info(task).fingerprint == client.model_info(task).fingerprint
        [found], [expected] = (each.iter_batches(task, items) for each in (plain, client))
    assert not list(tmp_path.rglob("*.onnx"))
    measure = SCHEMAS[task].measure
    np.testing.assert_allclose(measure(found.outputs), measure(expected.outputs), atol=1e-4)


def test_threads_and_asyncio_get_their_own_results(gpt2, checkpoints):
    expected = gpt2.perplexity(TEXTS)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(gpt2.perplexity, TEXTS * 10))
    np.testing.assert_allclose(found, np.tile(expected, 10), rtol=1e-4)

    async def use():
        async with AsyncWayraClient.in_process(
            perplexity=checkpoints("gpt2"), engine="cpu"
        ) as client:
            lazy = [score.perplexity async for score in copy(client).iter_score(TEXTS * 200)]
            return lazy, await asyncio.gather(*map(client.perplexity, TEXTS))

    lazy, gathered = asyncio.run(use())
    np.testing.assert_allclose(lazy, np.tile(expected, 200), rtol=1e-4)
    np.testing.assert_allclose(gathered, expected, rtol=1e-4)


def test_an_abandoned_call_leaves_no_thread_at_work(gpt2):
    scores = gpt2.iter_score(itertools.chain(["a"] * 3000, itertools.repeat(BOOK * 300)))
    assert next(scores).perplexity > 0
    list(itertools.islice(scores, 2999))
    scores.close()
    wait_until(lambda: not any(each.name.startswith("wayra") for each in threading.enumerate()), 5)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_load_the_model_again(gpt2, method):
    expected = gpt2.perplexity(TEXTS)
    assert len(pickle.dumps(gpt2)) < 2000
    with multiprocessing.get_context(method).Pool(1) as pool:
        found = pool.apply_async(gpt2.perplexity, [TEXTS]).get(60)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_copy_finds_a_relative_folder_and_refuses_a_changed_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.checkpoint("gpt2", tmp_path / "model")
    monkeypatch.setattr(cpu, "find_spec", lambda name: None)  # which is quicker to build
    client = WayraClient.in_process(perplexity="model", engine="cpu")
    pickled = pickle.dumps(client)
    monkeypatch.chdir("/")
    assert pickle.loads(pickled).perplexity("a") == pytest.approx(client.perplexity("a"))
    tiny.checkpoint("gpt2", tmp_path / "model", seed=1)
    with pytest.raises(ModelMismatchError):
        pickle.loads(pickled).perplexity("a")


def test_batches_keep_each_bad_item_apart(gpt2):
    items = [("a", "b"), ("a", None), ("c", "b")]
    [batch] = gpt2.iter_batches("perplexity", items, inputs=("text", "context"), max_tokens=4)
    assert (batch.start, batch.size, list(batch.errors)) == (0, 3, [1])
    np.testing.assert_allclose(
        batch.outputs["perplexity"], gpt2.perplexity(["a", "c"], contexts="b")
    )
    for task, options in (("rank", {}), ("nli", {"stride": 2}), ("nli", {"inputs": ["premise"]})):
        with pytest.raises(InputError):
            gpt2.iter_batches(task, items, **options)
