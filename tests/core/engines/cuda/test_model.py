"""Compares the `cuda` engine's whole forward pass with transformers, on a GPU or else a CPU."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tiny
from stages import Stages, request
from wayra import ServerError
from wayra_core.building.recipe import Recipe
from wayra_core.engines.cuda import model
from wayra_core.engines.cuda.kernels import tiles
from wayra_server.triton.repository import build

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
TEXTS = [tiny.CORPUS[0], " ".join(tiny.CORPUS[2:5]), "", tiny.CORPUS[5] + " 🌬️"]
PAIRS = [(tiny.CORPUS[0], "A mill."), ("", ""), (tiny.CORPUS[2], "Los niños juegan."), ("a", "b")]
TOLERANCES = {
    "float32": {"perplexity": 1e-4, "nli": 1e-4, "grounding": 1e-4},
    "float16": {"perplexity": 1e-2, "nli": 2e-2, "grounding": 2e-2},
}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
BIASES = ("norm_bias", "attention_bias", "mlp_bias", "classifier_bias")


def assert_matches(repository, checkpoint, task, dtype, runtime):
    stages, reference = Stages(repository, task, dtype, DEVICE), tiny.Reference(checkpoint)
    assert stages.spec.runtime == runtime
    # On a GPU, the larger batches go beyond the CUDA graphs and through every size of tile.
    for copies in (1, 9, 150, 400) if DEVICE != "cpu" else (1,):
        if task == "perplexity":
            actual = np.log(stages(text=TEXTS * min(copies, 150))["perplexity"])
            expected = np.log([reference.perplexity(text) for text in TEXTS] * min(copies, 150))
        else:
            premises, hypotheses = zip(*PAIRS * copies, strict=True)
            actual = stages(premise=premises, hypothesis=hypotheses)["probabilities"]
            expected = [reference.nli(*pair) for pair in PAIRS] * copies
        np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCES[dtype][task])


@pytest.mark.parametrize("dtype", [pytest.param("float32", marks=pytest.mark.slow), "float16"])
@pytest.mark.parametrize("kind", tiny.LANGUAGE_MODELS + tiny.CLASSIFIERS)
def test_every_architecture(built, checkpoints, kind, dtype):
    task = "perplexity" if kind in tiny.LANGUAGE_MODELS else "nli"
    runtime = "transformers" if kind == "bart" else "kernels"
    assert_matches(built(kind, engine="cuda"), checkpoints(kind), task, dtype, runtime)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "changes", "runtime"),
    [
        (
            "llama",
            {
                "attention_bias": True,
                "mlp_bias": True,
                "head_dim": 32,
                "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 500.0},
            },
            "kernels",
        ),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "scale_attn_weights": False}, "kernels"),
        ("llama", {"hidden_act": "gelu"}, "kernels"),
        ("llama", {"hidden_act": "relu2"}, "transformers"),
        ("qwen3", SLIDING, "kernels"),
        ("qwen3", SLIDING | {"hidden_act": "relu2"}, "transformers"),
        ("mistral", {"sliding_window": None}, "kernels"),
        (
            "mistral",
            {"layer_types": ["full_attention", "sliding_attention"], "head_dim": 8},
            "kernels",
        ),
        ("gemma3_text", {"head_dim": 256, "layer_types": ["sliding_attention"] * 2}, "kernels"),
        ("modernbert", {"classifier_pooling": "cls"} | dict.fromkeys(BIASES, True), "kernels"),
        ("deberta-v3", {"share_att_key": False, "pos_att_type": ["p2c"]}, "kernels"),
        ("deberta-v3", {"position_buckets": -1, "max_relative_positions": 5}, "kernels"),
        ("deberta-v3", {"relative_attention": False, "position_biased_input": True}, "kernels"),
        (
            "deberta-v2",
            {"conv_kernel_size": 5, "conv_act": "gelu", "type_vocab_size": 2},
            "kernels",
        ),
        ("deberta-v2", {"conv_groups": 2}, "transformers"),
    ],
)
def test_unusual_configs(tmp_path, kind, changes, runtime):
    checkpoint = tiny.checkpoint(kind, tmp_path / "model", **changes)
    task = build_alone(checkpoint, kind, tmp_path / "out")
    assert_matches(tmp_path / "out", checkpoint, task, "float32", runtime)


def build_alone(checkpoint, kind, out):
    """Build only this checkpoint for the `cuda` engine, and return the task that it serves."""
    task, other = ("nli", "perplexity") if kind in tiny.CLASSIFIERS else ("perplexity", "nli")
    build(Recipe({task: str(checkpoint)}, frozenset({other}), "cuda"), out)
    return task


@pytest.mark.parametrize(("activation", "runtime"), [("gelu", "kernels"), ("relu", "transformers")])
@pytest.mark.parametrize(("kind", "writers"), [("gemma3_text", ".post_"), ("modernbert", "mlp.Wo")])
def test_the_stream_may_outgrow_float16(tmp_path, kind, writers, activation, runtime):
    checkpoint = tiny.checkpoint(kind, tmp_path / "model", hidden_activation=activation)
    weights = load_file(checkpoint / "model.safetensors")
    offset = 1 if kind == "gemma3_text" else 0  # Gemma stores a norm's gain minus one
    for name in weights:
        if writers in name:
            weights[name] = (weights[name] + offset) * 30_000
    save_file(weights, checkpoint / "model.safetensors")
    reference = tiny.Reference(checkpoint)
    ids = torch.tensor([reference.ids(TEXTS[0])])
    assert reference.model(ids, output_hidden_states=True).hidden_states[1].abs().max() > 65_504
    task = build_alone(checkpoint, kind, tmp_path / "out")
    assert_matches(tmp_path / "out", checkpoint, task, "float16", runtime)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "distilbert", "deberta-v3", "modernbert", "qwen3"])
def test_an_overflow_never_passes_for_a_score(tmp_path, kind):
    checkpoint = tiny.checkpoint(kind, tmp_path / "model")
    weights = load_file(checkpoint / "model.safetensors")
    for name in weights:
        if ".1." in name and weights[name].ndim == 2:
            weights[name] = weights[name] * 5000
    save_file(weights, checkpoint / "model.safetensors")
    task = build_alone(checkpoint, kind, tmp_path / "out")
    inputs = {"text": ["a b"]} if task == "perplexity" else {"premise": ["a"], "hypothesis": ["b"]}
    with pytest.raises(ServerError, match=r"not finite.*--dtype"), np.errstate(all="ignore"):
        Stages(tmp_path / "out", task, "float16", DEVICE)(**inputs)


def test_the_first_token_is_exact_in_half_precision(built, checkpoints):
    reference = tiny.Reference(checkpoints("llama"))
    actual = Stages(built("llama", engine="cuda"), "perplexity", "float16", DEVICE)(text=["1", "a"])
    expected = [reference.perplexity("1"), reference.perplexity("a")]
    np.testing.assert_allclose(actual["perplexity"], expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("long", [False, True])
def test_many_labels_and_either_kind_of_tile(checkpoints, tmp_path, monkeypatch, long):
    if long:
        monkeypatch.setattr(model, "_LONG_SEQUENCE_TOKENS", 1)
        monkeypatch.setattr(tiles, "SIZE_CLASSES", (0, 0))
    others = frozenset({"perplexity", "nli"})
    build(Recipe({"classify": str(checkpoints("tagger"))}, others, "cuda"), tmp_path)
    stages, reference = (
        Stages(tmp_path, "classify", "float32", DEVICE),
        tiny.Reference(checkpoints("tagger")),
    )
    expected = [reference.logits(text, most=tiny.WINDOW).tolist() for text in TEXTS]
    assert stages.spec.runtime == "kernels"
    np.testing.assert_allclose(stages(text=TEXTS)["logits"], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("kind", ["modernbert-marker", "bert-marker", "deberta-v3-marker"])
def test_token_markers(checkpoints, tmp_path, kind, dtype):
    folder, others = checkpoints(kind), frozenset({"perplexity", "nli"})
    recipe = Recipe({"grounding": str(folder)}, others, "cuda", formats={"grounding": "marker"})
    build(recipe, tmp_path)
    stages, pairs = Stages(tmp_path, "grounding", dtype, DEVICE), [PAIRS[0], PAIRS[2]]
    assert stages.spec.runtime == "kernels"
    expected = [tiny.support(folder, *pair)[0].min() for pair in pairs]
    for copies in (1, 9, 400) if DEVICE != "cpu" else (1,):
        sources, answers = zip(*pairs * copies, strict=True)
        inputs = request(answer=answers, sources=[json.dumps([source]) for source in sources])
        actual = stages.pipeline.run_chunked(
            inputs, lambda r: {stages.spec.output: stages.forward(r)}
        )
        np.testing.assert_allclose(
            actual["score"], expected * copies, atol=TOLERANCES[dtype]["grounding"]
        )
