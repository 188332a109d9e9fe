"""`classify` against transformers, in process and through a real server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from servers import wait_until, wayra
from shards import column, load, save
from wayra import AsyncWayraClient, Classification, InputError, ServerError, WayraClient

TEXTS = [*tiny.CORPUS, "", " ".join(tiny.CORPUS), "El río. " * 20_000]
CUT = [False] * 7 + [True] * 2
close = {"rel": 0, "abs": 1e-4}
on_both = pytest.mark.parametrize(
    "classifiers",
    ["several", pytest.param("several_remote", marks=pytest.mark.slow)],
    indirect=True,
)


@pytest.fixture
def classifiers(request):
    return request.getfixturevalue(request.param)


@on_both
def test_one_label_of_several(classifiers, checkpoints):
    reference = tiny.Reference(checkpoints("distilbert"))
    found = classifiers.classify(TEXTS)
    assert [each.truncated for each in found] == CUT
    for text, result in zip(TEXTS, found, strict=True):
        shares = reference.logits(text, most=tiny.WINDOW).softmax(dim=0).tolist()
        expected = dict(zip(["bad", "so-so", "good"], shares, strict=True))
        assert result.scores == pytest.approx(expected, **close)
        assert (result.label, result.score) == max(result.scores.items(), key=lambda x: x[1])


@on_both
def test_any_of_many_labels(classifiers, checkpoints):
    reference = tiny.Reference(checkpoints("tagger"))
    expected = [reference.logits(text, most=tiny.WINDOW).sigmoid().tolist() for text in TEXTS]
    for texts in (TEXTS, TEXTS[:1]):  # a server has a direct model for the second
        found = [list(each.scores.values()) for each in classifiers.classify(texts, model="tags")]
        np.testing.assert_allclose(found, expected[: len(texts)], rtol=0, atol=1e-4)


@on_both
def test_a_reranker_has_one_output_and_no_label(classifiers, checkpoints):
    reference = tiny.Reference(checkpoints("reranker"))
    expected = [reference.logits("El río", text, 32).item() for text in TEXTS]
    for query in ("El río", ["El río"] * len(TEXTS)):
        found = classifiers.classify(query, TEXTS, model="rank")
        assert [each.score for each in found] == pytest.approx(expected, **close)
    one = classifiers.classify("El río", TEXTS[0], model="rank")
    assert one == Classification(None, pytest.approx(expected[0], **close), one.scores, False)
    assert one.scores == {"LABEL_0": one.score}


@on_both
def test_rerank_puts_the_best_first(classifiers, checkpoints):
    reference = tiny.Reference(checkpoints("reranker"))
    documents = TEXTS[:6] + TEXTS[-1:]
    expected = [reference.logits("El río", text, 32).item() for text in documents]
    order = np.argsort(expected)[::-1].tolist()
    found = classifiers.rerank("El río", iter(documents), model="rank")
    assert [each.index for each in found] == order
    assert [each.score for each in found] == pytest.approx(sorted(expected, reverse=True), **close)
    assert found[order.index(6)].truncated
    best = classifiers.rerank("El río", documents, top_n=2, model="rank")
    assert [each.index for each in best] == order[:2]
    assert classifiers.rerank("El río", [], model="rank") == []


@pytest.mark.slow
def test_a_query_with_a_few_passages_shares_the_route_for_small_calls(several_server, several):
    def served():
        return several_server.metric("nv_inference_request_success", model="classify-rank_direct")

    def scores(client, number):
        """Single texts and pairs arrive together, and must not be read as one another."""
        pairs = tiny.CORPUS[:2] if number % 2 else None
        found = client.classify([f"río {number}"] * 2, pairs, model="rank")
        return [each.score for each in found]

    before = served()
    with WayraClient(several_server.url) as remote, ThreadPoolExecutor(16) as pool:
        remote.rerank("El río", tiny.CORPUS[:3], model="rank")
        found = list(pool.map(partial(scores, remote), range(64)))
    assert found == [pytest.approx(scores(several, number), **close) for number in range(64)]
    wait_until(lambda: served() == before + 65)


@pytest.mark.parametrize(
    ("arguments", "model", "error", "message"),
    [
        ((["a"], ["b"]), "rank", InputError, "the query must be a str, not list"),
        (("a", "b"), "rank", InputError, "documents must be a list"),
        (("a", ["b", None]), "rank", InputError, "index 1: the document must be a str"),
        (("a", ["b"], 0), "rank", InputError, "top_n must be a positive"),
        (("a", ["b"]), "mood", ServerError, "has 3 labels, and a reranker has one output"),
    ],
)
def test_rerank_refuses(several, arguments, model, error, message):
    with pytest.raises(error, match=message):
        several.rerank(*arguments, model=model)


words = st.integers(0, 12) | st.sampled_from([20, 21, 270, 300])  # those are tokenized in part


@given(st.lists(st.tuples(words, words), min_size=1, max_size=4), st.integers(20, 40))
def test_pairs_are_cut_as_transformers_cuts_them(several, checkpoints, lengths, most):
    reference = tiny.Reference(checkpoints("reranker"))
    pairs = [(" river" * first, " mill" * second) for first, second in lengths]
    found = several.classify(*zip(*pairs, strict=True), max_tokens=most, model="rank")
    for pair, result in zip(pairs, found, strict=True):
        assert result.score == pytest.approx(reference.logits(*pair, min(most, 32)).item(), **close)
        assert result.truncated == (len(reference.tokenizer.encode(*pair)) > min(most, 32))


@pytest.mark.slow
def test_lazily_and_under_asyncio(several_remote):
    async def both():
        async with AsyncWayraClient(several_remote.url) as client:
            lazy = [each async for each in client.iter_classify(TEXTS, model="rank")]
            return await client.classify(TEXTS, model="rank"), lazy

    expected = [each.score for each in several_remote.iter_classify(iter(TEXTS), model="rank")]
    for found in asyncio.run(both()):
        assert [each.score for each in found] == pytest.approx(expected, **close)
    assert several_remote.classify([]) == []


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((["a", None],), {}, "index 1: the text must be a str"),
        ((["a", "b"], ["c", 3]), {}, "index 1: the text_pair must be a str"),
        ((["a", "b"], ["c"]), {}, "texts and pairs differ in number"),
        (("a", "b"), {"max_tokens": 4}, "max_tokens must be at least 5"),
        (("a",), {"model": 3}, "model must be the name"),
    ],
)
def test_bad_input(several, arguments, options, message):
    with pytest.raises(InputError, match=message):
        several.classify(*arguments, **options)


def test_a_server_without_a_classifier_says_so(remote):
    with pytest.raises(ServerError, match="--classify MODEL"):
        remote.classify("a")
    ran = wayra("classify", input='{"text": "a"}')
    assert ran.returncode == 1 and "name one with --model" in ran.stderr


@on_both
def test_an_overflow_fails_its_own_text_alone(classifiers):
    def calls(text):
        for _ in range(20):
            try:
                yield classifiers.classify([text] * 3, max_tokens=60, model="fragile")[0].score
            except InputError as error:
                assert isinstance(error, ServerError) and "--dtype" in error.reason
                yield None

    expected = classifiers.classify("a", model="fragile").score
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: list(calls(text)), "a~a~"))
    assert found == [pytest.approx([expected] * 20, **close), [None] * 20] * 2
    with pytest.raises(InputError, match=r"index 1: .* not finite"):
        classifiers.classify(["a", "~", "b"], model="fragile")


@pytest.fixture
def classify(command, several_unexported):
    """A function that runs `wayra classify` in process."""
    return partial(command, "classify", "--in-process", "--repository", several_unexported)


def test_the_command(classify, several):
    ran = classify(save("in.jsonl", [{"text": text} for text in TEXTS]))
    assert "2 truncated" in ran.err
    for row, text, each in zip(ran.rows, TEXTS, several.classify(TEXTS), strict=True):
        score = pytest.approx(each.score, **close)
        assert row == {
            "text": text,
            "label": each.label,
            "score": score,
            "truncated": each.truncated,
        }


def test_the_command_reranks(classify, several):
    save("in.jsonl", [{"text": "El río", "passage": text, "label": 1} for text in TEXTS[:2]])
    assert "--prefix" in classify("in.jsonl", status=1).err
    ran = classify("in.jsonl", "--model=rank", "--pair-field=passage", "--prefix=r_")
    expected = [each.score for each in several.classify("El río", TEXTS[:2], model="rank")]
    assert column(ran.rows, "r_score") == pytest.approx(expected, **close)
    assert ran.rows[0]["r_label"] is None and "mean score" in ran.err


def test_every_score_is_written_on_request_and_can_be_filtered_by(classify, command, several):
    save("raw/full.jsonl", [{"text": text} for text in tiny.CORPUS])
    classify("raw", "--scores", "-o", "out", "--output-format=parquet")
    expected = [pytest.approx(each.scores, **close) for each in several.classify(tiny.CORPUS)]
    assert column(load("out/full.parquet"), "scores") == expected
    assert len(command("filter", "out", "--field=scores.good", "--min-percentile=50").rows) == 3


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_command_rejects_the_rows_that_overflow(request, classify, command, several, served):
    if served:
        classify = partial(
            command, "classify", "--url", request.getfixturevalue("several_server").url
        )
    save("in.jsonl", [{"text": text} for text in ["a", "~", "b", None, "c ~", "d"] * 20])
    ran = classify("in.jsonl", "--model=fragile", "-o", "out.jsonl", status=3)
    assert "rejected 60 rows" in ran.err and "--dtype" in ran.err
    expected = [each.score for each in several.classify(list("abd") * 20, model="fragile")]
    assert column(load("out.jsonl"), "score") == pytest.approx(expected, **close)
