"""`classify` against transformers, through a real server."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from servers import wayra
from wayra import AsyncWayraClient, Classification, InputError, ServerError

TEXTS = [*tiny.CORPUS, "", " ".join(tiny.CORPUS), "El río. " * 20_000]
CUT = [False] * 7 + [True] * 2
close = {"rel": 0, "abs": 1e-4}


def test_one_label_of_several(several, checkpoints):
    reference = tiny.Reference(checkpoints("distilbert"))
    found = several.classify(TEXTS)
    assert [each.truncated for each in found] == CUT
    for text, result in zip(TEXTS, found, strict=True):
        shares = reference.logits(text, most=tiny.WINDOW).softmax(dim=0).tolist()
        expected = dict(zip(["bad", "so-so", "good"], shares, strict=True))
        assert result.scores == pytest.approx(expected, **close)
        assert (result.label, result.score) == max(result.scores.items(), key=lambda x: x[1])


def test_any_of_many_labels(several, checkpoints):
    reference = tiny.Reference(checkpoints("tagger"))
    expected = [reference.logits(text, most=tiny.WINDOW).sigmoid().tolist() for text in TEXTS]
    for texts in (TEXTS, TEXTS[:1]):  # the second goes to the direct model
        found = [list(each.scores.values()) for each in several.classify(texts, model="tags")]
        np.testing.assert_allclose(found, expected[: len(texts)], rtol=0, atol=1e-4)


def test_a_reranker_has_one_output_and_no_label(several, checkpoints):
    reference = tiny.Reference(checkpoints("reranker"))
    expected = [reference.logits("El río", text, 32).item() for text in TEXTS]
    for query in ("El río", ["El río"] * len(TEXTS)):
        found = several.classify(query, TEXTS, model="rank")
        assert [each.score for each in found] == pytest.approx(expected, **close)
    one = several.classify("El río", TEXTS[0], model="rank")
    assert one == Classification(None, pytest.approx(expected[0], **close), one.scores, False)
    assert one.scores == {"LABEL_0": one.score}


words = st.integers(0, 12) | st.sampled_from([20, 21, 270, 300])  # those are tokenized in part


@given(st.lists(st.tuples(words, words), min_size=1, max_size=4), st.integers(20, 40))
def test_pairs_are_cut_as_transformers_cuts_them(several, checkpoints, lengths, most):
    reference = tiny.Reference(checkpoints("reranker"))
    pairs = [(" river" * first, " mill" * second) for first, second in lengths]
    found = several.classify(*zip(*pairs, strict=True), max_tokens=most, model="rank")
    for pair, result in zip(pairs, found, strict=True):
        assert result.score == pytest.approx(reference.logits(*pair, min(most, 32)).item(), **close)
        assert result.truncated == (len(reference.tokenizer.encode(*pair)) > min(most, 32))


def test_lazily_and_under_asyncio(several):
    async def both():
        async with AsyncWayraClient(several.url) as client:
            lazy = [each async for each in client.iter_classify(TEXTS, model="rank")]
            return await client.classify(TEXTS, model="rank"), lazy

    expected = [each.score for each in several.iter_classify(iter(TEXTS), model="rank")]
    for found in asyncio.run(both()):
        assert [each.score for each in found] == pytest.approx(expected, **close)
    assert several.classify([]) == []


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


def test_a_server_without_a_classifier_says_so(client):
    with pytest.raises(ServerError, match="--classify MODEL"):
        client.classify("a")
    ran = wayra("classify", input='{"text": "a"}')
    assert ran.returncode == 1 and "name one with --model" in ran.stderr


def test_an_overflow_fails_its_own_text_alone(several):
    def calls(text):
        for _ in range(20):
            try:
                yield several.classify([text] * 3, max_tokens=60, model="fragile")[0].score
            except InputError as error:
                assert isinstance(error, ServerError) and "--dtype" in error.reason
                yield None

    expected = several.classify("a", model="fragile").score
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: list(calls(text)), "a~a~"))
    assert found == [pytest.approx([expected] * 20, **close), [None] * 20] * 2
    with pytest.raises(InputError, match=r"index 1: .* not finite"):
        several.classify(["a", "~", "b"], model="fragile")


def classify(several, rows, *options):
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    ran = wayra("classify", "--url", several.url, *options, input=lines)
    return ran, [json.loads(line) for line in ran.stdout.splitlines()]


def test_the_command(several):
    ran, rows = classify(several, [{"text": text} for text in TEXTS])
    assert ran.returncode == 0 and "2 truncated" in ran.stderr
    for row, text, each in zip(rows, TEXTS, several.classify(TEXTS), strict=True):
        score = pytest.approx(each.score, **close)
        assert row == {
            "text": text,
            "label": each.label,
            "score": score,
            "truncated": each.truncated,
        }


def test_the_command_reranks(several):
    given = [{"text": "El río", "passage": text, "label": 1} for text in TEXTS[:2]]
    ran, _ = classify(several, given)
    assert ran.returncode == 1 and "--prefix" in ran.stderr
    options = "--model=rank", "--pair-field=passage", "--prefix=r_"
    ran, rows = classify(several, given, *options)
    expected = [each.score for each in several.classify("El río", TEXTS[:2], model="rank")]
    assert [row["r_score"] for row in rows] == pytest.approx(expected, **close)
    assert rows[0]["r_label"] is None and "mean score" in ran.stderr


def test_every_score_is_written_on_request_and_can_be_filtered_by(several, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    (raw / "full.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in tiny.CORPUS))
    out = "-o", tmp_path / "out", "--output-format=parquet"
    assert wayra("classify", raw, "--url", several.url, "--scores", *out).returncode == 0
    full = pq.read_table(tmp_path / "out/full.parquet")
    expected = [pytest.approx(each.scores, **close) for each in several.classify(tiny.CORPUS)]
    assert full["scores"].to_pylist() == expected
    kept = wayra("filter", tmp_path / "out", "--field=scores.good", "--min-percentile=50")
    assert len(kept.stdout.splitlines()) == 3


def test_the_command_rejects_the_rows_that_overflow(several, tmp_path):
    texts = ["a", "~", "b", None, "c ~", "d"] * 20
    (tmp_path / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    ran, _ = classify(
        several, [], tmp_path / "in.jsonl", "--model=fragile", "-o", tmp_path / "o.jsonl"
    )
    rows = list(map(json.loads, (tmp_path / "o.jsonl").read_text().splitlines()))
    assert ran.returncode == 3 and "rejected 60 rows" in ran.stderr and "--dtype" in ran.stderr
    expected = [each.score for each in several.classify(list("abd") * 20, model="fragile")]
    assert [row["score"] for row in rows] == pytest.approx(expected, **close)
