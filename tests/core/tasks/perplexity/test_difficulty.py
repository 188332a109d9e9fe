"""The instruction-following difficulty of texts after contexts. `test_chat.py` has chats."""

import math

import numpy as np
import pytest

import tiny
from shards import column, load, save
from wayra import InputError

LONG_TEXT = " ".join(tiny.CORPUS * 2)


def test_it_is_the_ratio_of_two_mean_losses(either, language_model):
    context = tiny.CORPUS[0]
    texts = [" The mill.", " el río", " a"]  # neighbours with one context, which is read once
    scores = either.score(texts, contexts=context, ifd=True, tokens=True)
    for text, score in zip(texts, scores, strict=True):
        ids = language_model.ids(text)
        after_context = language_model.log_probabilities(language_model.ids(context) + ids)
        alone = language_model.log_probabilities(ids)
        wanted = np.mean(after_context[-len(ids) :]) / np.mean(alone)
        assert score.ifd == pytest.approx(wanted, rel=1e-5)
        assert [token.log_probability for token in score.tokens] == pytest.approx(
            after_context[-len(ids) :], abs=1e-4
        )


@pytest.mark.parametrize("options", [{}, {"stride": 16}, {"max_tokens": 7}])
def test_it_agrees_with_two_separate_calls(either, options):
    texts = [f" {LONG_TEXT}", " sol", f" {tiny.CORPUS[0]}"] * 8  # more than one pass holds
    contexts = ["Say:", LONG_TEXT, tiny.CORPUS[1]] * 8
    given = np.log(either.perplexity(texts, contexts=contexts, **options))
    alone = np.log(either.perplexity(texts, **options))
    scores = either.score(texts, contexts=contexts, ifd=True, **options)
    assert [score.ifd for score in scores] == pytest.approx(given / alone, rel=1e-5)
    assert np.log([score.perplexity for score in scores]) == pytest.approx(given, rel=1e-5)


def test_no_context_and_no_text(either):
    scores = either.score(["sol", "", "", "sol"], contexts=["", "a", "", "\n"], ifd=True)
    assert [score.ifd for score in scores] == pytest.approx([1, math.nan, math.nan, 1], nan_ok=True)
    assert either.score("sol", ifd=True).ifd == 1
    assert math.isnan(either.score("", ifd=True).ifd)
    assert either.score("sol").ifd is None


@pytest.mark.slow
def test_a_student_refuses_it(pupil):
    with pytest.raises(InputError, match="ifd does not apply"):
        pupil.score("sol", ifd=True)


def test_the_command(command, client, server):
    save("in.jsonl", [{"q": "Say it.", "text": text} for text in ("The mill.", "el río")])
    arguments = ("score", "in.jsonl", "--url", server.url, "-oout.parquet")
    assert "--context-field" in command(*arguments, "--ifd", status=1).err
    arguments += ("--context-field=q", r"--context-separator=\n")
    command(*arguments, "--ifd")
    rows = load("out.parquet")
    alone = client.perplexity(column(rows, "text"))  # which has no separator
    wanted = np.log(column(rows, "perplexity")) / np.log(alone)
    assert column(rows, "ifd") == pytest.approx(wanted, rel=1e-5)
    assert "was made with --ifd" in command(*arguments, status=1).err
