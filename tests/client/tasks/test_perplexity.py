"""Perplexity against its definition. Tests of how calls are batched also use the real server."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from stages import Stages, request
from wayra import InputError

LONG = " ".join(tiny.CORPUS)
texts = st.one_of(
    st.text(max_size=120), st.lists(st.sampled_from(tiny.CORPUS), max_size=6).map(" ".join)
)


def assert_close(found, expected):
    np.testing.assert_allclose(np.log(found), np.log(expected), rtol=0, atol=1e-4)


def of_length(tokens):
    """Digits that the tiny tokenizer never merges."""
    return "".join(np.random.default_rng(tokens).choice(list("135679"), tokens))


@pytest.mark.parametrize(
    "text",
    [
        *tiny.CORPUS[::2],
        LONG,
        "a",
        " ",
        "\n",
        "🌬️👩‍👩‍👧",
        "end\0",
        "\0",
        "a </s> b <s><pad>",
        "e\u0301 é",
        "\ufeffx",
    ],
)
def test_a_text_scores_as_defined(client, language_model, text):
    expected, score = language_model.log_probabilities(language_model.ids(text)), client.score(text)
    assert score.n_tokens == len(expected)
    assert score.log_likelihood == pytest.approx(sum(expected), rel=1e-5)
    assert score.perplexity == pytest.approx(math.exp(-score.log_likelihood / score.n_tokens))
    assert score.bits_per_byte == pytest.approx(
        -score.log_likelihood / len(text.encode()) / math.log(2)
    )
    assert not score.truncated


def test_an_empty_text_is_nan_and_fails_nothing(either):
    before, empty, after = either.score(["a", "", "a"])
    assert (empty.n_tokens, empty.log_likelihood) == (0, 0)
    assert math.isnan(empty.perplexity) and math.isnan(empty.bits_per_byte)
    assert before.perplexity == pytest.approx(after.perplexity)
    assert math.isnan(either.perplexity(""))


@pytest.mark.parametrize("stride", [None, 1, 17, 63])
def test_lengths_around_each_window_edge(client, language_model, stride):
    lengths = [
        edge * tiny.WINDOW + step
        for edge in (1, 2, 3)[: 1 if stride == 1 else 3]
        for step in (-1, 0, 1, 2)
    ]
    scores = client.score(list(map(of_length, lengths)), stride=stride, tokens=True)
    for length, score in zip(lengths, scores, strict=True):
        expected = language_model.log_probabilities(
            language_model.ids(of_length(length)), stride=stride
        )
        assert score.n_tokens == length
        np.testing.assert_allclose(
            [token.log_probability for token in score.tokens], expected, atol=1e-4
        )


@settings(max_examples=15)
@given(st.lists(texts, min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_a_score_does_not_depend_on_company(either, batch, random):
    alone = np.array([either.perplexity(text) for text in batch])
    orders = [random.sample(range(len(batch)), len(batch)) for _ in range(4)]
    with ThreadPoolExecutor(4) as callers:
        results = callers.map(lambda order: either.perplexity([batch[i] for i in order]), orders)
    for order, found in zip(orders, results, strict=True):
        assert_close(found, alone[order])


def test_a_text_beyond_one_pass_is_scored_whole(either, language_model):
    book = " ".join([LONG] * 160)
    found = either.score(["a", book, "b"])[1]
    assert found.n_tokens == len(language_model.ids(book)) > 256 * tiny.WINDOW
    assert_close(found.perplexity, language_model.perplexity(book))


def test_token_spans_cover_accents_and_emoji(client):
    text = "Olá  🌬 niño"
    spans = [token.span for token in client.score(["x y", text], tokens=True)[1].tokens]
    assert spans.count((5, 6)) == len("🌬".encode())
    assert {index for start, end in spans for index in range(start, end)} == set(range(len(text)))
    assert spans == sorted(spans)
    assert client.score(text).tokens is None


@pytest.mark.parametrize("text", [LONG, LONG * 50, of_length(11), "año " * 9])
def test_max_tokens_scores_the_start(client, language_model, text):
    score = client.score(text, max_tokens=10, tokens=True)
    assert (score.n_tokens, score.truncated) == (10, True)
    assert score.log_likelihood == pytest.approx(
        sum(language_model.log_probabilities(language_model.ids(text)[:10])), rel=1e-5
    )
    scored_bytes = len(text[: score.tokens[-1].span[1]].encode())
    assert score.bits_per_byte == pytest.approx(-score.log_likelihood / scored_bytes / math.log(2))
    assert not client.score(of_length(10), max_tokens=10).truncated


@pytest.mark.parametrize(
    ("context", "text"),
    [
        ("The river runs", " past the mill"),
        ("The river ", "runs"),
        ("The riv", "er runs on"),
        (LONG, " El río"),
        ("", "A dog"),
        ("  ", "A dog"),
    ],
)
def test_a_context_is_read_as_lm_evaluation_harness_reads_it(client, language_model, context, text):
    given = language_model.ids(context.rstrip())
    wanted = language_model.ids(context + text)[len(given) :]
    expected = language_model.predict_window([0, *given, *wanted])[-len(wanted) :]
    score = client.score(["x", text], contexts=["y", context], tokens=True)[1]
    np.testing.assert_allclose(
        [token.log_probability for token in score.tokens], expected, atol=1e-4
    )
    assert score.tokens[-1].span[1] == len(text)
    assert client.perplexity([text], contexts=context)[0] == pytest.approx(
        score.perplexity, rel=1e-4
    )


@pytest.mark.parametrize(("kind", "adds_bos"), [("llama", True), ("gpt2", False)])
@pytest.mark.parametrize("options", [{}, {"stride": 9}, {"context": [LONG * 2, LONG * 2]}])
def test_every_window_has_a_bos_if_the_tokenizer_adds_one(built, kind, adds_bos, options):
    stages = Stages(built(kind), "perplexity")
    rows = stages.pipeline.tokenize(request(text=[of_length(150), " a"], **options))
    first_tokens = rows["input_ids"][rows["position_ids"] == 0]
    assert len(first_tokens) > 3
    uncut_windows = 0 if "context" in options else 2
    assert (first_tokens == 0).sum() == (len(first_tokens) if adds_bos else uncut_windows)


def test_a_long_text_after_a_context_is_scored_whole(client):
    assert client.score(of_length(200), contexts=LONG).n_tokens == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride must be a positive"),
        ({"stride": 65}, "stride must be from 1 to 64"),
        ({"max_tokens": 1.5}, "max_tokens must be a positive"),
        ({"contexts": ["only one"]}, "contexts end after 1"),
        ({"contexts": ["a", None]}, "index 1: the context must be a str"),
    ],
)
def test_silly_options(either, options, message):
    with pytest.raises(InputError, match=message):
        either.score(["a", "b"], **options)


def test_a_text_that_merges_into_its_context_is_still_scored(client, language_model):
    assert len(language_model.ids("The river")) <= len(language_model.ids("The rive"))
    score = client.score("r", contexts="The rive")
    assert score.n_tokens == 1
    assert score.log_likelihood == pytest.approx(
        language_model.predict([0, *language_model.ids("The river")])[-1], abs=1e-4
    )


@pytest.mark.parametrize("copies", [1, 400], ids=["ensemble", "sliced"])
def test_unrepeated_perplexity_leaves_out_tokens_that_end_a_run_seen_before(
    either, language_model, copies
):
    texts = [tiny.CORPUS[0] * 4, "", "a", "a a a a a a a", tiny.CORPUS[0], tiny.CORPUS[2] * copies]
    for text, score in zip(texts, either.score(texts, unrepeated=True), strict=True):
        ids, seen, counted = language_model.ids(text), set(), []
        for end, value in enumerate(language_model.log_probabilities(ids), 1):
            run = tuple(ids[max(end - 3, 0) : end])
            counted += [value] * (run not in seen)
            seen.add(run)
        expected = math.exp(-sum(counted) / len(counted)) if ids else math.nan
        assert score.unrepeated_perplexity == pytest.approx(expected, rel=1e-4, nan_ok=True)
    assert either.score(texts[0]).unrepeated_perplexity is None
    assert math.isnan(either.score("", unrepeated=True).unrepeated_perplexity)
