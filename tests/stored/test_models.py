"""Built folders, students and checkers of earlier releases give the scores that they gave then.

Equal models also keep their fingerprints, since stored jobs and cut-offs name a model by those.
"""

import json
import urllib.request

import numpy as np
import pytest
import torch
from tritonclient.grpc import InferenceServerClient, InferInput

from plain_triton import plain_triton
from servers import Server, wait_until
from stages import Stages
from stalls import calling, stall
from stored.stored_files import (
    RELEASES,
    STORED,
    assert_kept,
    assert_same_scores,
    cases,
    copy_built_folder,
    expected_calls,
    read_json,
    run_wayra,
)
from wayra import ServerError, SetupError, WayraClient, __version__

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def fingerprints_of(built_folder):
    models = read_json(built_folder / "manifest.json")["models"]
    return {key: model["fingerprint"] for key, model in models.items()}


def infer(url, model, output, **columns):
    """Call one Triton model with the stock client, on columns of texts, and return one output."""
    inputs = []
    for name, texts in columns.items():
        tensor = InferInput(name, [len(texts)], "BYTES")
        tensor.set_data_from_numpy(np.array([text.encode() for text in texts], object))
        inputs.append(tensor)
    with InferenceServerClient(url) as client:
        return client.infer(model, inputs).as_numpy(output)


def assert_public_triton_models_give_stored_scores(url, release):
    """Check the ensembles and the sliced models of a `cpu` folder, each by its own name.

    Wayra's client would choose between them by the size of a call, and large calls are slow.
    """
    calls = expected_calls(release, "folders/cpu")
    calls_by_method = {call["method"]: call for call in calls}

    (texts,) = calls_by_method["score"]["args"]
    expected = [score["perplexity"] for score in calls_by_method["score"]["result"]]
    for model in ("perplexity", "perplexity_sliced"):
        assert_kept(expected, infer(url, model, "perplexity", text=texts).tolist(), model)

    (pairs,) = calls_by_method["nli"]["args"]
    premises, hypotheses = zip(*pairs, strict=True)
    expected = [
        [result["entailment"], result["neutral"], result["contradiction"]]
        for result in calls_by_method["nli"]["result"]
    ]
    for model in ("nli", "nli_sliced"):
        actual = infer(url, model, "probabilities", premise=premises, hypothesis=hypotheses)
        assert_kept(expected, actual.tolist(), model)


@pytest.fixture(scope="class", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="class")
def old_folder_server(release, tmp_path_factory):
    """Serve a release's `cpu` folder, in which a user has set one instance count."""
    folder = copy_built_folder(release, "cpu", tmp_path_factory.mktemp(release) / "built")
    config = folder / "nli_reduce/config.pbtxt"
    config.write_text(config.read_text().replace("kind: KIND_CPU", "kind: KIND_CPU count: 2"))
    with Server("--repository", folder, env={"WAYRA_DIRECT": "1"}) as server:
        yield server


@pytest.mark.slow
class TestWayraServe:
    def test_every_route_gives_the_stored_scores(self, old_folder_server, release):
        with WayraClient(old_folder_server.url) as client:
            assert client.info().version == __version__
            assert_same_scores(client, release, "folders/cpu")
        assert_public_triton_models_give_stored_scores(old_folder_server.url, release)

        def direct_model_has_answered():
            metric = "nv_inference_request_success"
            return old_folder_server.metric(metric, model="perplexity_direct")

        wait_until(direct_model_has_answered)

    def test_a_count_that_the_user_wrote_is_kept(self, old_folder_server):
        def instance_count(model):
            url = f"{old_folder_server.http}/v2/models/{model}/config"
            with urllib.request.urlopen(url) as response:
                return sum(group["count"] for group in json.load(response)["instance_group"])

        assert instance_count("nli_reduce") == 2
        assert instance_count("perplexity_reduce") == 1

    def test_a_stall_crosses_no_answers(self, old_folder_server):
        """The configs of release 1 lack the tensors that guard against this, so they are added."""
        with calling(old_folder_server.url) as tally:
            stall(old_folder_server.stage("perplexity_reduce"))
        assert set(tally) == {"right"}
        metadata = InferenceServerClient(old_folder_server.url).get_model_metadata("perplexity")
        assert "request_id" in {output.name for output in metadata.outputs}


@pytest.mark.slow
def test_a_folder_of_release_2_under_a_plain_tritonserver(tmp_path):
    """Triton then reads the stored configs as they are, and imports what each model.py names."""
    folder = copy_built_folder("release_2", "cpu", tmp_path / "built")
    with plain_triton(folder) as server, WayraClient(server.url) as client:
        assert_same_scores(client, "release_2", "folders/cpu")
        assert_public_triton_models_give_stored_scores(server.url, "release_2")


@pytest.mark.slow
def test_a_folder_of_release_1_under_a_plain_tritonserver(tmp_path):
    """Its answers carry no request id, so Wayra's client refuses them. Stock clients are served."""
    folder = copy_built_folder("release_1", "cpu", tmp_path / "built")
    with plain_triton(folder) as server, WayraClient(server.url) as client:
        assert_public_triton_models_give_stored_scores(server.url, "release_1")
        with pytest.raises(ServerError, match="`wayra serve`, or build its folder again"):
            client.perplexity("A mill.")


@pytest.mark.slow
def test_an_estimators_folder_of_format_1(tmp_path):
    folder = copy_built_folder("release_1", "estimator", tmp_path / "built")
    (call,) = read_json(STORED / "release_1/scores.json")["folders/estimator"]["calls"]
    (texts,) = call["args"]
    with WayraClient.local(repository=folder) as client:
        assert_same_scores(client, "release_1", "folders/estimator")
        # More texts are grouped by length, and so take another route.
        np.testing.assert_allclose(client.perplexity(texts * 5), call["result"] * 5, rtol=1e-4)


@pytest.mark.parametrize(
    ("release", "name"),
    [
        ("release_1", "cpu"),
        ("release_1", "estimator"),
        ("release_2", "cpu"),
        ("release_2", "cpu_trained"),
    ],
)
def test_a_cpu_folder_in_process(release, name):
    with WayraClient.in_process(repository=STORED / release / "folders" / name) as client:
        assert_same_scores(client, release, f"folders/{name}")


@pytest.mark.slow
def test_students_and_a_checker_as_they_were_trained():
    with WayraClient.in_process(
        perplexity=STORED / "release_2/student",
        classify=STORED / "release_2/field_student",
        grounding=STORED / "release_2/checker",
        nli=None,
        engine="cpu",
    ) as client:
        assert_same_scores(client, "release_2", "trained models")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [case for case in cases("cuda_scores.json") if case[1] != "cuda_student"],  # test_students.py
)
def test_a_cuda_folder(release, name):
    """No client opens one without a GPU, so its stages run in Triton-lang's interpreter."""
    stored = read_json(STORED / release / "cuda_scores.json")[name]
    stages = Stages(STORED / release / "folders" / name, stored["task"], "float32", DEVICE)
    outputs = stages(**stored["inputs"])
    assert_kept(stored["values"], outputs[stored["output"]].tolist())
    assert bytes(outputs["fingerprint"]).hex() == stored["fingerprint"]


def test_a_tensorrt_folder_opens():
    spec = Stages(STORED / "release_1/folders/tensorrt", "perplexity").spec
    assert {"perplexity": spec.fingerprint} == fingerprints_of(
        STORED / "release_1/folders/estimator"
    )


def test_a_folder_of_a_future_format_is_refused(tmp_path):
    folder = copy_built_folder("release_2", "cpu", tmp_path / "built")
    manifest = read_json(folder / "manifest.json") | {"format": 99, "wayra": "9.0.0"}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SetupError, match=r"format 99, from Wayra 9\.0\.0.*upgrade"):
        WayraClient.in_process(repository=folder)


@pytest.mark.parametrize(("release", "name"), cases("fingerprints.json"))
def test_a_fresh_build_gets_the_stored_fingerprint(release, name, tmp_path, monkeypatch):
    stored = read_json(STORED / release / "fingerprints.json")[name]
    monkeypatch.chdir(STORED)  # the options name checkpoints by relative paths
    options = stored["options"].split()
    if "grounding" not in stored["fingerprints"]:
        options.append("--grounding=none")  # Those releases had no default checker.
    assert run_wayra("build", "--out", tmp_path / "built", *options) == 0
    assert fingerprints_of(tmp_path / "built") == stored["fingerprints"]


def test_the_stored_options_change_a_fingerprint(release):
    """Otherwise the test above would say nothing of how a window or labels are hashed."""
    builds = read_json(STORED / release / "fingerprints.json")
    assert builds["window"]["fingerprints"] != builds["llama"]["fingerprints"]
    assert builds["labels"]["fingerprints"] != builds["bert"]["fingerprints"]
