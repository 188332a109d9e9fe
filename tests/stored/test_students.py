"""Folders that release 2 built of students open on any machine, whatever their engine was."""

import shutil

import numpy as np
import pytest

import students
import tiny
from plain_triton import plain_triton
from servers import Server
from stored.stored_files import STORED, assert_kept, read_json
from stored.test_models import infer
from wayra import SetupError, WayraClient

FOLDERS = {
    "cpu": STORED / "release_2/folders/cpu_trained",
    "cuda": STORED / "release_2/folders/cuda_student",
    "cpu_field": STORED / "release_2_students/cpu_field",
    "tensorrt": STORED / "release_2_students/tensorrt",
}
TEXTS = [*tiny.CORPUS[:3], "Não 🌬️"]


def copy_of(name, destination):
    shutil.copytree(FOLDERS[name], destination)
    for config in destination.glob("*/config.pbtxt"):
        (config.parent / "1").mkdir(exist_ok=True)
    return destination


def assert_scores_of_the_originals(client, name):
    """The graph for TensorRT has its weights in float16."""
    bound = 1e-2 if name == "tensorrt" else 1e-4
    stored = read_json(FOLDERS[name] / "manifest.json")["models"]
    for task in stored.keys() & {"perplexity", "classify"}:
        assert client.model_info(task).fingerprint == stored[task]["fingerprint"]
    if "perplexity" in stored:
        folder = STORED / "release_2/student"
        scores = client.score([*TEXTS, ""], unrepeated=True)
        for field, unrepeated in (("perplexity", False), ("unrepeated_perplexity", True)):
            expected = [students.log_perplexity(folder, text, unrepeated) for text in [*TEXTS, ""]]
            found = np.log([getattr(score, field) for score in scores])
            np.testing.assert_allclose(found, expected, atol=bound, rtol=0)
    if "classify" in stored:
        expected = [students.value(STORED / "release_2/field_student", text) for text in TEXTS]
        found = [result.score for result in client.classify(TEXTS)]
        np.testing.assert_allclose(found, expected, atol=bound, rtol=0)


@pytest.mark.parametrize("name", FOLDERS)
def test_in_process(name):
    with WayraClient.in_process(repository=FOLDERS[name], grounding="none") as client:
        assert client.info().engine == "cpu"
        assert_scores_of_the_originals(client, name)


def test_the_scores_that_the_gpu_kernels_gave():
    stored = read_json(STORED / "release_2/cuda_scores.json")["cuda_student"]
    with WayraClient.in_process(repository=FOLDERS["cuda"], engine="cuda") as client:
        assert_kept(stored["values"], client.perplexity(stored["inputs"]["text"]).tolist())


def test_the_stored_references_catch_other_weights(tmp_path):
    folder = copy_of("cuda", tmp_path / "built")
    other = students.student("perplexity", tmp_path / "other")
    shutil.copy(other / "model.safetensors", folder / "perplexity_forward/1")
    with pytest.raises(SetupError, match=r"is off by .* its files may be damaged"):
        WayraClient.in_process(repository=folder)


def test_a_damaged_graph_is_named(tmp_path):
    folder = copy_of("cpu_field", tmp_path / "built")
    (folder / "classify_forward/1/model.onnx.data").write_bytes(b"cut")
    with pytest.raises(SetupError, match=r"the model\.onnx of .* is damaged"):
        WayraClient.in_process(repository=folder)


@pytest.mark.slow
def test_under_wayra_serve(tmp_path):
    folder = copy_of("tensorrt", tmp_path / "built")
    with Server("--repository", folder) as server, WayraClient(server.url) as client:
        assert_scores_of_the_originals(client, "tensorrt")
        config = server.request("/v2/models/classify_student/config")[1]
        assert [group["kind"] for group in config["instance_group"]] == ["KIND_CPU"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "model", "output"),
    [("cpu", "perplexity", "perplexity"), ("cpu_field", "classify", "scores")],
)
def test_under_a_plain_tritonserver(tmp_path, name, model, output):
    """Triton then reads the stored configs, which chain three stages."""
    folder = copy_of(name, tmp_path / "built")
    with plain_triton(folder) as server, WayraClient(server.url) as client:
        assert_scores_of_the_originals(client, name)
        np.testing.assert_array_equal(
            infer(server.url, f"{model}_sliced", output, text=TEXTS),
            infer(server.url, model, output, text=TEXTS),
        )
