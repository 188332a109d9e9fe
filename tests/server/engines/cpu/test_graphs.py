"""The exported graph of every architecture, given the tokenizer's rows just as a plan is."""

from dataclasses import replace

import numpy as np
import pytest

import tiny
from in_process import Stages, request
from wayra_server.arrays import counting
from wayra_server.engines.cpu import open_graph
from wayra_server.engines.rows import RowsEngine
from wayra_server.packed import Packed

KINDS = tiny.LANGUAGE_MODELS + tiny.CLASSIFIERS
TEXTS = [*tiny.CORPUS, " ".join(tiny.CORPUS), "a", "de la", "o"]
PAIRS = [
    (text, hypothesis) for text in (*tiny.CORPUS[::2], "a", "") for hypothesis in ("El río", "")
]


@pytest.mark.parametrize("kind", KINDS)
def test_packed_rows_match_transformers(built, checkpoints, kind):
    causal, reference = kind in tiny.LANGUAGE_MODELS, tiny.Reference(checkpoints(kind))
    stages = Stages(built(kind), "perplexity" if causal else "nli")
    session, names = open_graph(stages.folder / "model.onnx"), stages.spec.inputs
    if len(session.get_inputs()) > len(names):  # a plan's finishes every token
        for_plan = built(kind, engine="tensorrt", dtype="float32")
        session = open_graph(for_plan / "nli_forward/1/model.onnx")

    def graph(rows):
        return session.run(None, {name: rows[name] for name in names})[0]

    for model in (graph, None):
        if causal:
            found = np.log(stages(model, text=TEXTS)["perplexity"])
            expected = np.log(list(map(reference.perplexity, TEXTS)))
        else:
            premises, hypotheses = zip(*PAIRS, strict=True)
            found = stages(model, premise=premises, hypothesis=hypotheses)["probabilities"]
            expected = [reference.nli(*pair) for pair in PAIRS]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)

    wild = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 2, 16), np.int32)
    assert np.isfinite(graph(dict(zip(names, wild, strict=True)))).all()


@pytest.mark.parametrize("kind", ["bert", "deberta-v3"])
def test_special_token_strings_are_ordinary_text(built, kind):
    rows = Stages(built(kind), "nli").pipeline.tokenize(
        request(premise=["a </s> <s>"], hypothesis=["</s>"])
    )
    ids = rows["input_ids"][rows["position_ids"] >= 0].tolist()
    assert (ids.count(0), ids.count(2)) == (1, 2)


def test_short_sequences_leave_little_padding(built):
    stages, filled = Stages(built("bert"), "nli"), []
    spec = replace(stages.spec, window=512)

    def model(inputs):
        filled.append((inputs["position_ids"] >= 0).mean())
        return np.zeros((*inputs["position_ids"].shape, 3), np.float32)

    positions = counting(np.random.default_rng(0).integers(18, 45, 300))
    batch = Packed("sequence", np.array([positions * 0, positions, positions * 0], np.int32))
    RowsEngine(spec, model, 1024, 0.93, lambda: None, 96).start(batch)()
    assert np.mean(filled) > 0.93


def test_a_context_gets_no_prefix_where_the_tokenizer_adds_none(built, checkpoints):
    reference = tiny.Reference(checkpoints("gpt2"))
    expected = reference.predict(reference.ids("The river runs"))[
        len(reference.ids("The river")) - 1 :
    ]
    found = Stages(built("gpt2"), "perplexity")(text=[" runs"], context=["The river"])
    assert found["log_likelihood"][0] == pytest.approx(sum(expected), abs=1e-4)
