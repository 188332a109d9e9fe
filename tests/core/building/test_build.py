"""Building: what is refused, what is cached, and what survives an interruption."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tiny
import write_model_repository
from wayra import SetupError
from wayra_core.building import job
from wayra_core.building.recipe import Recipe
from wayra_core.engines.cuda import weights
from wayra_core.manifest import Manifest
from wayra_core.tasks.nli import labels
from wayra_server.triton import config_files, repository


def build(model, out, task="perplexity", **options):
    """For the cuda engine, which exports nothing and so is quick."""
    recipe = Recipe(
        {task: str(model)},
        frozenset({"perplexity", "nli", "grounding"} - {task}),
        "cuda",
        **options,
    )
    return repository.build(recipe, out).models[task]


def test_the_model_repository_is_current(tmp_path):
    """If not, run scripts/write_model_repository.py."""

    def files(folder):
        found = (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".pyc")
        return {each.relative_to(folder): each.read_text() for each in found}

    write_model_repository.write(tmp_path)
    assert files(tmp_path) == files(write_model_repository.FOLDER)


def test_the_model_repository_holds_triton_configs():
    found = {
        folder.name: config_files.read(folder) for folder in write_model_repository.FOLDER.iterdir()
    }
    assert all(config.name == name for name, config in found.items())
    for task in ("perplexity", "nli"):
        steps = [found[step.model_name] for step in found[task].ensemble_scheduling.step]
        assert [each.backend or each.platform for each in steps] == [
            "python",
            "tensorrt_plan",
            "python",
        ]
        for side in ("input", "output"):
            assert getattr(found[task], side) == getattr(found[f"{task}_sliced"], side)


def test_a_build_is_reused_until_its_files_change(tmp_path, caplog):
    caplog.set_level("INFO")
    model, out = tiny.checkpoint("gpt2", tmp_path / "model"), tmp_path / "out"
    first = build(model, out)
    assert build(model, out) == first and caplog.text.count("building") == 1
    assert build(shutil.copytree(model, tmp_path / "copy"), out).fingerprint == first.fingerprint
    assert build(model, out, windows={None: 32}).fingerprint != first.fingerprint
    assert build(tiny.checkpoint("gpt2", model, seed=1), out).fingerprint != first.fingerprint


def test_a_change_of_the_building_code_makes_another_build(tmp_path):
    def builder():
        code = "from wayra_core.building import job; print(job.builder())"
        return subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, text=True
        ).strip()

    copy = shutil.copytree(Path(job.__file__).parents[1], tmp_path / "wayra_core")
    for file, matters in (("training/run.py", False), ("models/llama.py", True)):
        (copy / file).write_text((copy / file).read_text() + "# changed\n")
        assert (builder() != job.builder()) == matters


def test_an_interrupted_build_never_passes_for_a_finished_one(tmp_path, monkeypatch):
    model, out = tiny.checkpoint("gpt2", tmp_path / "model"), tmp_path / "out"
    before = build(model, out, windows={None: 16})

    def interrupt(*_):
        raise KeyboardInterrupt

    for module, name in ((weights, "save"), (Manifest, "save")):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(module, name, interrupt)
            build(model, out)
        assert Manifest.load(out).models["perplexity"] == before
    assert build(model, out).window == tiny.WINDOW
    (out / "manifest.json").unlink()
    with pytest.raises(SetupError, match="not a finished build"):
        Manifest.load(out)


def test_other_peoples_files_are_not_replaced(checkpoints, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SetupError, match=r"holds notes\.txt"):
        build(checkpoints("gpt2"), tmp_path)


@pytest.mark.parametrize(
    ("kind", "task", "change", "message"),
    [
        ("gpt2", "perplexity", {"model_type": "mamba"}, "the architecture 'mamba'"),
        ("bert", "perplexity", {}, "did you mean --nli"),
        ("gpt2", "classify", {}, "not with decoders such as Qwen3-Reranker[^?]*$"),
        (
            "bert",
            "nli",
            {"id2label": {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}},
            "--nli-labels",
        ),
        ("gpt2", "perplexity", {"n_layer": 3}, "it has no weights for"),
        ("gpt2", "perplexity", "tokenizer.json", "tokenizer.json"),
        ("gpt2", "perplexity", "model.safetensors", "has no weights"),
        ("gpt2", "perplexity", b"cut short", "can't load"),
    ],
)
def test_checkpoints_that_are_refused(checkpoints, tmp_path, kind, task, change, message):
    model = shutil.copytree(checkpoints(kind), tmp_path / "model")
    if isinstance(change, str):
        (model / change).unlink()
    elif isinstance(change, bytes):
        (model / "model.safetensors").write_bytes(change)
    else:
        (model / "config.json").write_text(
            json.dumps(json.loads((model / "config.json").read_text()) | change)
        )
    with pytest.raises(SetupError, match=message):
        build(model, tmp_path / "out", task)
    assert not (tmp_path / "out").exists()


def test_labels_are_recognised_by_name():
    assert labels.recognise("m", ["REFUTES", "Not Enough Info", "supports"], None) == [
        "contradiction",
        "neutral",
        "entailment",
    ]
    assert labels.recognise("m", ["0", "1"], ["not-entailment", " Entailment"]) == [
        "not_entailment",
        "entailment",
    ]
    for found in (["entailment"] * 3, ["positive", "neutral", "negative"], ["entailment"]):
        with pytest.raises(SetupError, match="--nli-labels"):
            labels.recognise("m", found, None)


def test_a_manifest_of_format_1_still_loads(tmp_path):
    stored = """{"format": 1, "wayra": "0.1.0", "engine": "cpu", "dtype": "float32",
        "models": {"nli": {"name": "m", "revision": "r", "fingerprint": "00", "build": "b",
        "kind": "nli", "runtime": "onnx", "architecture": "bert", "parameters": 1, "vocab_size": 9,
        "window": 16, "max_rows": 4, "widths": [16], "profiles": [[[1, 16], [1, 16], [4, 16]]],
        "probes": [], "prefix_id": 0, "prefix_contexts": false, "token_types": 2,
        "labels": ["entailment", "not_entailment"], "input_type": "int32",
        "output_type": "float32", "output_rank": 2}}}"""
    (tmp_path / "manifest.json").write_text(stored)
    spec = Manifest.load(tmp_path).models["nli"]
    assert (spec.capacity, spec.head, spec.padded) == (64, "sequence", False)
    (tmp_path / "manifest.json").write_text(stored.replace('"format": 1', '"format": 99'))
    with pytest.raises(SetupError, match="upgrade"):
        Manifest.load(tmp_path)


@pytest.mark.parametrize(("threads", "cores", "used"), [(2, 2, 2), (16, 16, 8), (64, 4, 4)])
def test_a_build_leaves_cores_free(checkpoints, tmp_path, monkeypatch, threads, cores, used):
    model, counts = checkpoints("llama"), [threads]
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("wayra_core.building.process_state.cores", lambda: cores)
    monkeypatch.setattr("torch.get_num_threads", lambda: counts[-1])
    monkeypatch.setattr("torch.set_num_threads", counts.append)
    build(model, tmp_path / "out")
    assert counts == [threads, used, threads]
