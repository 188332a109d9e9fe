"""Checkpoints as they are published: each scores as its makers meant, or is refused in one line."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import sentencepiece
import torch
from onnx.reference import ReferenceEvaluator
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import tiny
from servers import wayra
from stages import Stages, request
from wayra import InputError, SetupError
from wayra_core.building.recipe import Recipe
from wayra_server.triton.repository import build

LONG = " ".join(tiny.CORPUS[:3])
UP = "model.layers.1.mlp.up_proj.weight"
"""The tests tamper with this weight of the tiny Llama."""


@pytest.fixture
def copy(checkpoints, tmp_path):
    """Return a function that copies the tiny checkpoint of an architecture, for a test to alter."""
    return lambda kind: shutil.copytree(checkpoints(kind), tmp_path / "model")


def served(folder, kind, engine="cuda"):
    """Build the checkpoint, and return its stages, to be called in this process."""
    task = "perplexity" if kind in tiny.LANGUAGE_MODELS else "classify"
    omitted = frozenset({"perplexity", "nli"} - {task})
    build(Recipe({task: str(folder)}, omitted, engine), folder.parent / "out", compile_plans=False)
    return Stages(folder.parent / "out", task, "float32")


def edit(file, folder, **fields):
    """Set fields of a JSON file in the folder. A field given as `...` is removed."""
    merged = json.loads((folder / file).read_text()) | fields
    (folder / file).write_text(json.dumps({k: v for k, v in merged.items() if v is not ...}))


def load_weights(folder):
    """Return copies of the weights, which stay valid when their file is overwritten."""
    stored = load_file(folder / "model.safetensors")
    return {name: tensor.clone() for name, tensor in stored.items()}


# Each of the next functions returns a change: a function that alters a checkpoint's folder.


def config(**fields):
    return partial(edit, "config.json", **fields)


def tokenizer_config(**fields):
    return partial(edit, "tokenizer_config.json", **fields)


def weights(added):
    """Add or replace weights. `added` is a dict, or a function of the stored weights."""

    def change(folder):
        stored = load_weights(folder)
        stored |= added(stored) if callable(added) else added
        save_file(stored, folder / "model.safetensors", {"format": "pt"})

    return change


def write(name, text):
    return lambda folder: (folder / name).write_text(text)


def shards(difference, binary=False, keep_whole=False):
    """Split the weights into two shards, so that there are two copies of `UP`.

    The first shard's copy is larger by `difference`. The other copy is in the second shard, or
    with `keep_whole` in the unsplit file, which is then left beside the shards.
    """

    def change(folder):
        stored = load_weights(folder)
        stem, suffix = ("pytorch_model", "bin") if binary else ("model", "safetensors")
        first, second = (f"{stem}-0000{n}-of-00002.{suffix}" for n in (1, 2))
        save = torch.save if binary else save_file
        save({UP: stored[UP] + difference}, folder / first)
        save({k: v for k, v in stored.items() if k != UP or not keep_whole}, folder / second)
        index = {"metadata": {}, "weight_map": dict.fromkeys(stored, second) | {UP: first}}
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps(index))
        if not keep_whole:
            (folder / "model.safetensors").unlink()

    return change


def only_a_broken_sentencepiece(folder):
    (folder / "tokenizer.json").rename(folder / "tokenizer.model")
    edit("tokenizer_config.json", folder, tokenizer_class="LlamaTokenizer", backend=...)


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
# Each key is a pattern of the refusal, and each value is an architecture and a change to it.
REFUSED = {
    "adapter_config.json.*merge_and_unload": ("llama", write("adapter_config.json", "{}")),
    "adapter_model.bin": ("bert", write("adapter_model.bin", "")),
    "model.safetensors is a Git LFS.*git lfs pull": ("llama", write("model.safetensors", POINTER)),
    "tokenizer.json is a Git LFS": ("bert", write("tokenizer.json", POINTER)),
    "config.json is a Git LFS": ("bert", write("config.json", POINTER)),
    f"NaN or infinity.*{UP}": ("llama", weights(lambda w: {UP: w[UP] / 0})),
    "NaN.*classifier.bias": ("bert", weights({"classifier.bias": torch.full([3], torch.nan)})),
    r"no place.*model\.layers\.1\..* and 6 more": ("llama", config(num_hidden_layers=1)),
    "no place.*q_norm": ("qwen3", config(model_type="llama", layer_types=...)),
    "no place.*score.weight": ("llama", weights({"score.weight": torch.ones(1, 48)})),
    "no place.*lm_head.bias": ("llama", weights({"lm_head.bias": torch.ones(9)})),
    "no place.*distance_embedding": (
        "bert",
        weights({"bert.encoder.layer.0.attention.self.distance_embedding.weight": torch.ones(9)}),
    ),
    "no place.*rel_embeddings": ("deberta-v3", config(relative_attention=False)),
    "position_embedding_type 'alibi'": ("roberta", config(position_embedding_type="alibi")),
    "final_logit_softcapping": ("gemma3_text", config(final_logit_softcapping=30.0)),
    "use_bidirectional_attention": ("gemma3_text", config(use_bidirectional_attention=True)),
    "is_causal": ("qwen3", config(is_causal=False)),
    "is_causal True": ("modernbert", config(is_causal=True)),
    "ForQuestionAnswering": (
        "modernbert",
        config(architectures=["ModernBertForQuestionAnswering"]),
    ),
    "copies.*LayerNorm.gamma": (
        "bert",
        weights({"bert.embeddings.LayerNorm.gamma": torch.ones(48)}),
    ),
    "copies.* pooler.dense.bias": ("bert", weights({"pooler.dense.bias": torch.ones(48)})),
    f"{UP} as torch.int8": ("llama", weights(lambda w: {UP: (w[UP] * 99).to(torch.int8)})),
    "each token": ("modernbert", config(architectures=["ModernBertForTokenClassification"])),
    r"embed_tokens.weight as \[\d+, 48\].*\[900, 48\]": ("llama", config(vocab_size=900)),
    "hidden_size": ("qwen2", config(hidden_size="48")),
    "knows no 'swishy'": ("llama", config(hidden_act="swishy")),
    "id2label": ("bert", config(id2label={"1": "a", "2": "b", "3": "c"})),
    "called 'a'.*--classify-labels": ("bert", config(id2label={"0": "a", "1": "a", "2": "c"})),
    f"copies of one weight, {UP} in model-00001": ("llama", shards(1)),
    f"copies of one weight, {UP} in pytorch_model": ("llama", shards(1, binary=True)),
    "in model.safetensors; remove": ("llama", shards(1, keep_whole=True)),
    "can't convert tokenizer.model.*save_pretrained": ("llama", only_a_broken_sentencepiece),
    "tokenizer_config.json is not a JSON": ("bert", write("tokenizer_config.json", "{")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(copy, message):
    kind, change = REFUSED[message]
    folder = copy(kind)
    change(folder)
    with pytest.raises(SetupError, match=message) as caught:
        served(folder, kind)
    assert "\n" not in str(caught.value)


def test_a_refusal_reaches_the_command_as_one_line(copy, tmp_path):
    folder = copy("llama")
    (folder / "model.safetensors").write_text(POINTER)
    ran = wayra("score", "--model", folder, "--engine=cpu", input='{"text": "a"}')
    assert ran.returncode == 1 and "Traceback" not in ran.stderr
    assert "git lfs pull" in ran.stderr.splitlines()[-1]


def spare(*names):
    """Add weights that the model does not use."""
    return weights({name: torch.ones(2) for name in names})


OWN_CODE = {"tokenizer_class": "MillTokenizer", "auto_map": {"AutoTokenizer": ["mill.Mill", None]}}
SERVED = {
    "a stored buffer": ("llama", spare("model.layers.0.self_attn.rotary_emb.inv_freq")),
    "stored masks": (
        "gpt2",
        spare("transformer.h.0.attn.bias", "transformer.h.0.attn.masked_bias"),
    ),
    "a spare pooler": ("roberta", spare("roberta.pooler.dense.bias", "lm_head.bias")),
    "pretraining's head": ("bert", spare("cls.predictions.bias", "bert.embeddings.position_ids")),
    "unread positions": ("deberta-v3", spare("deberta.embeddings.position_embeddings.weight")),
    "equal copies": ("llama", shards(0)),
    "a tokenizer's own class": ("llama", tokenizer_config(**OWN_CODE)),
    "a head that is stored though tied": (
        "llama",
        weights(lambda w: {"lm_head.weight": w["model.embed_tokens.weight"].flip(0)}),
    ),
    "one sliding layer": (
        "qwen2",
        config(use_sliding_window=True, sliding_window=8, max_window_layers=1, layer_types=...),
    ),
    "a sliding window that Llama ignores": ("llama", config(sliding_window=8)),
}


def assert_scores_as_transformers(stages, folder, kind, model=None, bound=1e-4):
    reference = tiny.Reference(folder)
    assert stages.spec.window == tiny.WINDOW
    if kind in tiny.LANGUAGE_MODELS:
        actual = np.log(stages(model, text=[LONG])["perplexity"][0])
        expected = np.log(reference.perplexity(LONG))
    else:
        actual = stages(model, text=[LONG])["logits"][0]
        expected = reference.logits(LONG, most=tiny.WINDOW)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=bound, equal_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize("case", SERVED)
def test_served(copy, case):
    kind, change = SERVED[case]
    folder = copy(kind)
    change(folder)
    assert_scores_as_transformers(served(folder, kind), folder, kind)


@pytest.mark.slow
def test_dynamic_rotary_scaling_is_exported(copy):
    scaling = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    folder = copy("llama")
    edit("config.json", folder, rope_parameters=scaling)
    assert_scores_as_transformers(served(folder, "llama", "cpu"), folder, "llama")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("qwen2", "model.layers.0.self_attn.{}_proj.bias"),
        ("deberta-v3", "deberta.encoder.layer.0.attention.self.{}_proj.bias"),
    ],
)
def test_attention_scores_may_outgrow_float16_in_a_plans_graph(copy, kind, names):
    sides = ("q", "k") if kind == "qwen2" else ("query", "key")
    folder = copy(kind)
    stored = load_weights(folder)
    for side in sides:
        stored[names.format(side)][11] = 260  # 260 * 260 is more than float16 holds
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    stages = served(folder, kind, "tensorrt")
    graph = ReferenceEvaluator(str(stages.folder / "model.onnx"))  # it really computes in float16

    def model(rows):
        return graph.run(None, {name: rows[name] for name in stages.spec.inputs})[0]

    # Float16 holds such a query to a quarter, so these scores are coarse.
    assert_scores_as_transformers(stages, folder, kind, model, bound=0.3)


def test_an_added_token_without_an_embedding_is_ordinary_text(copy):
    folder, text = copy("llama"), "a <4> b"
    expected = tiny.Reference(folder).perplexity(text)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([f"<{n}>" for n in range(5)])  # the first three have embeddings
    tokenizer.save(str(folder / "tokenizer.json"))
    actual = served(folder, "llama")(text=[text, "<2>"])
    assert actual["perplexity"][0] == pytest.approx(expected, rel=1e-4)
    assert actual["n_tokens"][1] == 1


def test_a_text_that_the_tokenizer_fails_on_is_blamed(copy):
    folder = copy("bert")
    stored = json.loads((folder / "tokenizer.json").read_text())["model"]
    stored["vocab"]["€€"], stored["unk_token"] = stored["vocab"].pop("~"), "[absent]"
    edit("tokenizer.json", folder, model=stored)
    with pytest.raises(InputError, match="index 2: the model's tokenizer can't read it"):
        served(folder, "bert")(text=["a", "b", "c ~", "d"])


def test_a_sentencepiece_model_alone_gives_its_own_ids(copy):
    folder = copy("llama")
    (folder / "tokenizer.json").unlink()
    edit("tokenizer_config.json", folder, tokenizer_class="LlamaTokenizer", backend=...)
    edit("tokenizer_config.json", folder, pad_token=...)
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(tiny.CORPUS),
            model_writer=file,
            model_type="bpe",
            vocab_size=400,
            byte_fallback=True,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    expected = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(
        "El río"
    )
    rows = served(folder, "llama").pipeline.tokenize(request(text=["El río"]))
    assert rows["target_ids"].ravel().tolist() == expected


@pytest.mark.parametrize("field", ["model_max_length", "max_len"])
def test_a_classifier_reads_as_far_as_its_tokenizer_says(copy, field):
    folder = copy("modernbert")
    edit("tokenizer_config.json", folder, **{"model_max_length": ..., field: 32})
    assert served(folder, "modernbert").spec.window == 32


def test_shards_of_any_name_are_in_the_fingerprint(copy):
    folder, fingerprints = copy("llama"), set()
    stored = load_weights(folder)
    (folder / "model.safetensors").unlink()
    index = {"metadata": {}, "weight_map": dict.fromkeys(stored, "part[1].safetensors")}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for change in (0, 1):
        save_file(stored | {UP: stored[UP] + change}, folder / "part[1].safetensors")
        fingerprints.add(served(folder, "llama").spec.fingerprint)
    assert len(fingerprints) == 2


# Each key is a phrase of the warning, and each value is an architecture and a change to it.
WARNED_OF = {
    "auto_map": ("bert", config(auto_map={"AutoModelForSequenceClassification": "mill.Mill"})),
    "no head": ("qwen3", config(architectures=["Qwen3Model"])),
    "problem_type": ("bert", config(architectures=["BertForMultiLabelClassification"])),
    "do_lower_case": ("bert", tokenizer_config(do_lower_case=True)),
    "truncation_side": ("bert", tokenizer_config(truncation_side="left")),
    "token_type_ids": ("bert", tokenizer_config(model_input_names=["input_ids"])),
}


@pytest.mark.parametrize("phrase", WARNED_OF)
def test_a_warning_is_shown_at_every_build(copy, caplog, phrase):
    kind, change = WARNED_OF[phrase]
    folder = copy(kind)
    change(folder)
    for _ in range(2):
        (warning,) = served(folder, kind).spec.warnings
    assert phrase in warning and caplog.text.count(warning) == 2


def test_the_self_check_has_a_text_longer_than_the_sliding_window(tmp_path):
    sizes = {"max_position_embeddings": 1024, "sliding_window": 512}
    stages = served(tiny.checkpoint("gemma3_text", tmp_path / "model", **sizes), "gemma3_text")
    rows = stages.pipeline.tokenize(request(text=stages.spec.probes[-1]["input"]))
    assert rows["position_ids"].max() > 600
