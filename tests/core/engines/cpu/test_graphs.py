"""Compares the ONNX graphs, for the `cpu` engine and for TensorRT, with transformers."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import tiny
from stages import Stages, request
from wayra_core.arrays import positions_within
from wayra_core.engines import cpu
from wayra_core.engines.cpu import open_graph
from wayra_core.engines.rows import RowsEngine
from wayra_core.packed import Packed

KINDS = tiny.LANGUAGE_MODELS + tiny.CLASSIFIERS
TEXTS = [*tiny.CORPUS, " ".join(tiny.CORPUS), "a", "de la", "o"]
PAIRS = [
    (text, hypothesis) for text in (*tiny.CORPUS[::2], "a", "") for hypothesis in ("El río", "")
]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_packed_rows_match_transformers(built, checkpoints, kind):
    causal, reference = kind in tiny.LANGUAGE_MODELS, tiny.Reference(checkpoints(kind))
    stages = Stages(built(kind), "perplexity" if causal else "nli")
    for_plan = built(kind, engine="tensorrt", dtype="float32")
    session = open_graph(next(for_plan.glob("*_forward/1/model.onnx")))
    names = stages.spec.inputs

    def graph(rows):
        return session.run(None, {name: rows[name] for name in names})[0]

    for model in (graph, None):
        if causal:
            actual = np.log(stages(model, text=TEXTS)["perplexity"])
            expected = np.log(list(map(reference.perplexity, TEXTS)))
        else:
            premises, hypotheses = zip(*PAIRS, strict=True)
            actual = stages(model, premise=premises, hypothesis=hypotheses)["probabilities"]
            expected = [reference.nli(*pair) for pair in PAIRS]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)

    out_of_range = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 2, 16), np.int32)
    assert np.isfinite(graph(dict(zip(names, out_of_range, strict=True)))).all()


@pytest.mark.parametrize("kind", ["bert", pytest.param("deberta-v3", marks=pytest.mark.slow)])
def test_special_token_strings_are_ordinary_text(built, kind):
    rows = Stages(built(kind), "nli").pipeline.tokenize(
        request(premise=["a </s> <s>"], hypothesis=["</s>"])
    )
    ids = rows["input_ids"][rows["position_ids"] >= 0].tolist()
    assert (ids.count(0), ids.count(2)) == (1, 2)


def test_rows_of_every_width_are_cut_into_blocks(built, checkpoints):
    stages, reference = Stages(built("llama"), "perplexity"), tiny.Reference(checkpoints("llama"))
    nodes = onnx.load(stages.folder / "model.onnx", load_external_data=False).graph.node
    layers = reference.model.config.num_hidden_layers
    assert sum(node.op_type == "Attention" for node in nodes) == 4 * layers
    engine = cpu.load(stages.folder, replace(stages.spec, widths=[1]), "float32", "cpu", print)
    ids = np.array(reference.ids(" ".join(tiny.CORPUS))[:21], np.int32)
    logits = reference.model(torch.tensor(ids)[None, :-1].long()).logits[0].detach()
    expected = logits.log_softmax(-1).numpy()[np.arange(20), ids[1:]]
    for width in range(1, 21):
        table = np.array([ids[:width], np.arange(width), ids[1 : width + 1]], np.int32)
        actual = engine.start(Packed("next_token", table))()
        np.testing.assert_allclose(actual, expected[:width], rtol=0, atol=1e-4)


def test_short_sequences_leave_little_padding(built):
    stages, filled = Stages(built("bert"), "nli"), []
    spec = replace(stages.spec, window=512)

    def model(inputs):
        filled.append((inputs["position_ids"] >= 0).mean())
        return np.zeros((*inputs["position_ids"].shape, 3), np.float32)

    positions = positions_within(np.random.default_rng(0).integers(18, 45, 300))
    batch = Packed("sequence", np.array([positions * 0, positions, positions * 0], np.int32))
    RowsEngine(spec, model, 1024, 0.93, lambda: None, 96).start(batch)()
    assert np.mean(filled) > 0.93


def test_a_context_gets_no_prefix_where_the_tokenizer_adds_none(built, checkpoints):
    reference = tiny.Reference(checkpoints("gpt2"))
    expected = reference.predict(reference.ids("The river runs"))[
        len(reference.ids("The river")) - 1 :
    ]
    actual = Stages(built("gpt2"), "perplexity")(text=[" runs"], context=["The river"])
    assert actual["log_likelihood"][0] == pytest.approx(sum(expected), abs=1e-4)
