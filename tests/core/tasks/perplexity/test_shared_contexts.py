"""Texts that begin alike are read once, and score as they do alone."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tiny
from stages import Stages, request
from wayra import ServerError
from wayra.transport.batching import Job
from wayra_core.pipeline import tokens
from wayra_core.tasks.perplexity import TASK, sharing

GPU = "cuda:0" if torch.cuda.is_available() else "cpu"
CONTEXT, OTHER = tiny.CORPUS[0][:60], tiny.CORPUS[2][:60]
ITEMS = [
    *((CONTEXT, text) for text in (" runs", " a mill", "", " y", " the river runs")),
    (CONTEXT + " and", " runs"),
    ("", "a mill"),
    (OTHER, " río"),
    (OTHER, " ".join(tiny.CORPUS)[:300]),
    *[(OTHER, " los niños")] * 12,
]


@pytest.fixture(autouse=True)
def _share_in_small_requests(monkeypatch):
    monkeypatch.setattr(sharing.limits, "least_shared", lambda spec: 0)


def inputs(items):
    return dict(zip(("context", "text"), zip(*items, strict=True), strict=True))


def sent(stages, items):
    return (stages.pipeline.tokenize(request(**inputs(items)))["position_ids"] >= 0).sum()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["cpu", "cuda"])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_each_token_scores_as_it_does_alone(built, kind, engine):
    device = GPU if engine == "cuda" else "cpu"
    stages = Stages(built(kind, engine=engine), "perplexity", "float32", device)
    alone = Stages(built(kind), "perplexity")
    expected = [alone(**inputs([item]), tokens=True)["token_log_probabilities"] for item in ITEMS]
    found = stages(**inputs(ITEMS), tokens=True)
    assert found["n_tokens"].tolist() == list(map(len, expected))
    np.testing.assert_allclose(
        found["token_log_probabilities"], np.concatenate(expected), rtol=0, atol=1e-4
    )
    assert sent(stages, ITEMS) < 0.6 * sum(sent(stages, [item]) for item in ITEMS)


@pytest.mark.parametrize("copies", [1, 3000])
def test_through_the_server(remote, copies):
    expected = [remote.perplexity(text, contexts=context) for context, text in ITEMS[:4]]
    texts = [text for _, text in ITEMS[:4]] * copies
    np.testing.assert_allclose(remote.perplexity(texts, contexts=CONTEXT), expected * copies, 1e-4)


def test_a_request_holds_more_texts_where_the_model_shares_their_context(client):
    model = client.info().models["perplexity"]

    def requests(contexts, shares):
        job = Job(TASK.schema, [(" a", each) for each in contexts], {}, ("text", "context"))
        return len(list(job.batches(replace(model, batch_bytes=2000, shares_contexts=shares), 99)))

    same, in_turn = ["a" * 90] * 200, ["a" * 90, "b" * 90] * 100
    assert model.shares_contexts
    assert requests(same, False) == requests(in_turn, True) == 10 and requests(same, True) == 3


@pytest.mark.parametrize("size", [700, 2300, 4400])
@pytest.mark.parametrize("budget", [768, 2800])
def test_the_choices_for_a_long_context_travel_together(client, size, budget):
    model = replace(client.info().models["perplexity"], batch_bytes=budget, window=1024)
    items = [(" a choice", letter * size) for letter in "abc" for _ in range(4)]
    batches = Job(TASK.schema, items, {}, ("text", "context")).batches(model, 10**6)
    assert {each.row_count % 4 for each in batches} == {0}


def test_a_larger_model_shares_in_smaller_requests_on_a_gpu(built, monkeypatch):
    monkeypatch.undo()
    spec = Stages(folder := built("llama", engine="cuda"), "perplexity").spec
    tokenizer, given = tokens.load(folder / "perplexity_tokenize/1", None), inputs(ITEMS[:1] * 60)
    specs = (replace(spec, parameters=size) for size in (135_000_000, 1_200_000_000))
    works = (TASK.prepare(each, tokenizer)(request(**given)) for each in specs)
    assert [bool(each.unshared) for each in works] == [False, True]


def seen_by_each_scored_token(batch):
    """By the rule that `Packed` gives."""
    trunk, own, before = [], [], -1
    for token, position, target in batch.table.T.tolist():
        if position == 0:
            trunk = own = []
        elif position != before + 1:
            own = trunk[:position]
        own.append(token)
        assert len(own) == position + 1
        before = position
        if target >= 0:
            yield [*own, target]


WORDS = st.lists(st.sampled_from([" the", " river", " the river runs to the mill"]), max_size=12)


@given(st.lists(st.tuples(WORDS.map("".join), WORDS.map("".join)), min_size=1), st.integers(1, 64))
def test_any_texts_see_what_they_would_alone(built, items, stride):
    stages = Stages(folder := built("llama"), "perplexity")
    tokenizer, found = tokens.load(folder / "perplexity_tokenize/1", None), []
    for spec in (stages.spec, replace(stages.spec, shared_prefix=False)):
        work = TASK.prepare(spec, tokenizer)(request(**inputs(items), stride=stride))
        batch = work.gather(np.arange(len(work.lengths)))
        assert work.lengths.max(initial=0) <= spec.window
        assert batch.lengths.tolist() == work.lengths.tolist()
        found.append(list(seen_by_each_scored_token(batch)))
        assert len(found[-1]) == work.output_counts.sum()
    assert found[0] == found[1]


def test_an_overflow_is_blamed_on_its_own_text(built):
    stages = Stages(built("llama"), "perplexity")
    rows = stages.pipeline.tokenize(request(text=["ñ"]))
    poison = rows["target_ids"].ravel()[rows["picks"][-1]]

    def forward(rows):
        values = np.full(rows["input_ids"].shape, np.nan if poison in rows["target_ids"] else -1.0)
        return {stages.spec.output: values}

    items = [(CONTEXT, text) for text in (" a", " a", "ñ", " a")]
    assert sent(stages, items) < 2 * sent(stages, items[:1])
    with pytest.raises(ServerError, match=r"at fault are \[2\]"):
        stages.pipeline.run_chunked(request(**inputs(items)), forward)


def test_a_model_with_sliding_layers_shares_nothing(built):
    stages = Stages(built("mistral", engine="cuda"), "perplexity")
    assert stages.spec.sliding_window and sent(stages, ITEMS[:1] * 3) == 3 * sent(stages, ITEMS[:1])
