"""Folders that release 1 built are served as they are, and equal models keep their fingerprints."""

from importlib.metadata import version

import numpy as np
import pytest
import torch
from tritonclient.grpc import InferenceServerClient

import tiny
from in_process import Stages
from plain_triton import plain_triton
from release.recipes import EXTERNAL_WEIGHTS, FAMILIES, fingerprints, task_of
from release.releases import TODAY, main
from stalls import calling, stall
from wayra import WayraClient

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
TEXTS = [tiny.CORPUS[0], " ".join(tiny.CORPUS[2:5]), "", tiny.CORPUS[5] + " 🌬️"]
PAIRS = [(tiny.CORPUS[0], "A mill."), ("", ""), (tiny.CORPUS[2], "Los niños juegan.")]


def assert_served_today(client, folder):
    info = client.info()
    assert info.version == version("wayra")
    assert {task: model.fingerprint for task, model in info.models.items()} == fingerprints(folder)


@pytest.mark.parametrize(
    "start",
    [lambda folder: TODAY.serve(folder, WAYRA_DIRECT="1"), plain_triton],
    ids=["wayra serve", "tritonserver"],
)
def test_a_cpu_folder(old_folders, language_model, classifier, start):
    """Its `model.py` files import every class of `wayra_server.backend` that a folder can name."""
    with start(old_folders["cpu"]) as server, WayraClient(server.url) as client:
        assert_served_today(client, old_folders["cpu"])
        for copies in (1, 20):  # a call that a direct model would take, and one that it would not
            expected = [language_model.perplexity(text) for text in TEXTS] * copies
            np.testing.assert_allclose(client.perplexity(TEXTS * copies), expected, rtol=1e-4)
            results = client.nli(PAIRS * copies)
            found = [[each.entailment, each.neutral, each.contradiction] for each in results]
            expected = [classifier.nli(*pair) for pair in PAIRS] * copies
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)

        # Each of these is work enough for the sliced model.
        text = " ".join(tiny.CORPUS * 2)
        expected = language_model.perplexity(text, stride=1)
        assert client.perplexity(text, stride=1) == pytest.approx(expected, rel=1e-4)
        premise = " ".join(f"Mill {n} has {n * n} dogs in the old park." for n in range(130))
        found = client.nli((premise, "A mill."))
        expected = classifier.nli(premise[slice(*found.span)], "A mill.")
        assert found.entailment == pytest.approx(expected[0], abs=1e-4)


def test_wayra_serve_protects_the_callers_of_an_old_folder(old_folders):
    with TODAY.serve(old_folders["cpu"]) as server, calling(server.url) as tally:
        stall(server.stage("perplexity_reduce"))
        model = InferenceServerClient(server.url).get_model_metadata("perplexity")
    assert set(tally) == {"right"} and "request_id" in {each.name for each in model.outputs}


def test_an_estimators_folder(old_folders, tmp_path):
    _, estimate = tiny.estimator(tmp_path)
    tokenizer, texts = tiny.tokenizer("bert"), [*tiny.CORPUS, "a b " * 900]
    tokenizer.enable_truncation(512)
    expected = [estimate(tokenizer.encode(text).ids) for text in texts]
    with TODAY.serve(old_folders["estimator"]) as server, WayraClient(server.url) as client:
        assert_served_today(client, old_folders["estimator"])
        for copies in (1, 5):  # through the ensemble, and grouped by length
            found = client.perplexity(texts * copies)
            np.testing.assert_allclose(found, expected * copies, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "bert", "deberta-v3"])
def test_a_cuda_folder(old_folders, checkpoints, kind):
    stages = Stages(old_folders[kind], task_of(kind), "float32", DEVICE)
    reference = tiny.Reference(checkpoints(kind))
    if task_of(kind) == "perplexity":
        texts = [tiny.CORPUS[0], "", "Não 🌬️"]  # short, since the interpreter is slow
        results = stages(text=texts)
        found = np.log(results["perplexity"])
        expected = np.log([reference.perplexity(text) for text in texts])
    else:
        premises, hypotheses = zip(*PAIRS, strict=True)
        results = stages(premise=premises, hypothesis=hypotheses)
        found = results["probabilities"]
        expected = [reference.nli(*pair) for pair in PAIRS]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    assert {task_of(kind): bytes(results["fingerprint"]).hex()} == fingerprints(old_folders[kind])


def test_a_tensorrt_folder_opens(old_folders):
    spec = Stages(old_folders["tensorrt"], "perplexity").spec
    assert {"perplexity": spec.fingerprint} == fingerprints(old_folders["estimator"])


@pytest.mark.parametrize("name", [*FAMILIES, "window", "labels", "estimator", *EXTERNAL_WEIGHTS])
def test_an_equal_model_has_an_equal_fingerprint(old_folders, recipes, tmp_path, name):
    assert main(["build", f"--out={tmp_path / 'built'}", *recipes[name]]) == 0
    assert fingerprints(tmp_path / "built") == fingerprints(old_folders[name])


def test_the_options_above_change_a_fingerprint(old_folders):
    for name, plain in (("window", "llama"), ("labels", "bert")):
        assert fingerprints(old_folders[name]) != fingerprints(old_folders[plain])
