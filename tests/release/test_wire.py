"""Clients and servers are upgraded apart, so each release's client must suit the other's server."""

import json
import re
import urllib.request

import numpy as np
import pytest

from release.programs.calls import PAIRS, TEXTS
from release.releases import TODAY, assert_kept
from servers import wait_until

TASKS = ("perplexity", "nli")
PUBLIC = (*TASKS, *(f"{task}_sliced" for task in TASKS))
DIRECT = tuple(f"{task}_direct" for task in TASKS)


def fetch(url, body=None):
    with urllib.request.urlopen(url, body and json.dumps(body).encode()) as page:
        return page.read().decode()


def calls(release, server, models):
    """The results of a release's client, whose calls must reach each of `models`."""

    def served():
        return np.array([server.metric("nv_inference_request_success", model=m) for m in models])

    before = served()
    results = release.ask("calls", server.url)
    wait_until(lambda: all(served() > before))
    return results


@pytest.fixture(scope="module")
def expected(release_1, old_server):
    """What release 1's client gets from release 1's server."""
    return calls(release_1, old_server, PUBLIC + DIRECT)


@pytest.fixture(scope="module")
def direct_server(repository):
    with TODAY.serve(repository, WAYRA_DIRECT="1") as running:
        yield running


def test_what_the_others_must_equal_is_right(expected, language_model, classifier):
    assert_kept([language_model.perplexity(text) for text in TEXTS], expected["perplexity"])
    for pair, found in zip(PAIRS, expected["nli"], strict=True):
        labels = ("entailment", "neutral", "contradiction")
        assert_kept(dict(zip(labels, classifier.nli(*pair), strict=True)), found)
    assert (expected["small refusal"]["index"], expected["refusal"]["index"]) == (2, 1)
    assert len(expected["grounding"]["claims"]) == 2


def test_the_old_client_with_todays_server(release_1, server, expected):
    assert_kept(expected, calls(release_1, server, PUBLIC))


def test_the_old_client_with_todays_direct_models(release_1, direct_server, expected):
    assert_kept(expected, calls(release_1, direct_server, PUBLIC + DIRECT))


def test_todays_client_with_the_old_server(old_server, expected):
    assert_kept(expected, calls(TODAY, old_server, PUBLIC + DIRECT))


def test_todays_client_with_replicas_of_both_releases(old_server, direct_server, expected):
    """Whichever it meets first, so twice."""
    for servers in ((old_server, direct_server), (direct_server, old_server)):
        assert_kept(expected, TODAY.ask("calls", ",".join(each.url for each in servers)))


def test_each_verifies_the_others_server(release_1, old_server, direct_server):
    for release, server in ((release_1, direct_server), (TODAY, old_server)):
        said = release.wayra("verify", "--url", server.url).stdout
        assert all(task in said for task in TASKS)


@pytest.mark.parametrize("model", [*PUBLIC, "info"])
def test_tensors(old_server, server, model):
    def tensors(running):
        config = json.loads(fetch(f"{running.http}/v2/models/{model}/config"))
        found = {
            f"{side} {each['name']}": [each["data_type"], each["dims"], each.get("optional")]
            for side in ("input", "output")
            for each in config[side]
        }
        required = sorted(each["name"] for each in config["input"] if not each["optional"])
        return found | {"required": required, "has a batch axis": config["max_batch_size"] > 0}

    old = tensors(old_server)
    assert any(name.startswith("output ") for name in old)
    assert_kept(old, tensors(server), model)


def test_info(release_1, old_server, server):
    def kinds(value):
        if isinstance(value, dict):
            return {key: kinds(each) for key, each in value.items()}
        return type(value).__name__

    # The fields that its client knows are the public ones.
    old = json.loads(release_1.wayra("info", "--url", old_server.url).stdout)
    request = {"inputs": [], "outputs": [{"name": "info"}]}
    answer = json.loads(fetch(f"{server.http}/v2/models/info/infer", request))
    for task in TASKS:
        del old["models"][task]["batch_bytes"]  # advice, which may be tuned
    for new in (
        json.loads(answer["outputs"][0]["data"][0]),
        json.loads(release_1.wayra("info", "--url", server.url).stdout),
    ):
        assert_kept(kinds(old), kinds(new), "info")
        assert_kept(old["models"], new["models"], "models")
        assert all(type(new["models"][task]["batch_bytes"]) is int for task in TASKS)
    found = json.loads(TODAY.wayra("info", "--url", old_server.url).stdout)
    assert_kept(old, found, "info")


@pytest.mark.usefixtures("expected")
def test_metrics(release_1, old_server, server):
    def page(running):
        return fetch(f"http://127.0.0.1:{running.metrics_port}/metrics")

    def types(running):
        return dict(re.findall(r"^# TYPE (wayra_\w+) (\w+)$", page(running), re.MULTILINE))

    release_1.ask("calls", server.url)
    # Stages report twice a second, and a refusal is the last thing that they count.
    wait_until(lambda: old_server.metric("wayra_errors_total", kind="invalid"))
    series = [
        (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)))
        for name, labels in re.findall(r"^(wayra_\w+)\{(.*)\}", page(old_server), re.MULTILINE)
    ]
    assert {name for name, _ in series} == types(old_server).keys()
    for name, labels in series:
        if labels.get("kind") != "unavailable":  # only a caller that comes too early causes one
            wait_until(lambda name=name, labels=labels: server.metric(name, **labels))
    assert_kept(types(old_server), types(server), "the metrics")
