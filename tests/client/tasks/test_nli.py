"""NLI, passages, zero-shot and grounding. Tests of how calls are batched also use the server."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from wayra import InputError

SOURCE = " ".join(tiny.CORPUS)
PAIRS = [(tiny.CORPUS[0], "A mill."), ("", ""), ("a </s> <s>", "b\0"), ("🌬️", tiny.CORPUS[4])]


def probabilities(results):
    return [(each.entailment, each.neutral, each.contradiction) for each in results]


def test_pairs_that_fit_are_scored_whole(client, classifier):
    results = client.nli(PAIRS)
    np.testing.assert_allclose(
        probabilities(results), [classifier.nli(*pair) for pair in PAIRS], atol=1e-4
    )
    for (premise, _), result in zip(PAIRS, results, strict=True):
        assert getattr(result, result.label) == max(probabilities([result])[0])
        assert (result.span, result.conflict) == ((0, len(premise)), None)
    assert client.nli(PAIRS[0]).label == results[0].label


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.text(max_size=60) | st.just(SOURCE), st.text(max_size=8)),
        min_size=1,
        max_size=9,
    )
)
def test_a_verdict_does_not_depend_on_company(either, pairs):
    np.testing.assert_allclose(
        probabilities(either.nli(pairs)), probabilities(map(either.nli, pairs)), atol=1e-4
    )


@pytest.mark.parametrize("premise", [SOURCE, SOURCE * 200, "sin puntos ni comas " * 90, "x" * 900])
def test_a_long_premise_is_answered_by_the_passage_at_its_span(either, classifier, premise):
    result = either.nli([PAIRS[0], (premise, "A dog sleeps."), PAIRS[1]])[1]
    start, end = result.span
    assert 0 < end - start < len(premise)
    np.testing.assert_allclose(
        probabilities([result])[0], classifier.nli(premise[start:end], "A dog sleeps."), atol=1e-4
    )


def test_the_edge_between_whole_and_split(client):
    room = tiny.WINDOW - 3 - 1
    fits, too_long = client.nli([("1" * room, "3"), ("1" * (room + 1), "3")])
    assert fits.span == (0, room)
    assert too_long.span[1] - too_long.span[0] <= room


def test_passages_on_request(either):
    assert either.nli(("  One. ", "b"), passages=True).span == (2, 6)
    assert either.nli([("", "b")], passages=True)[0].span == (0, 0)


def test_a_hypothesis_too_long_is_named_by_its_place_in_the_call(either):
    pairs = [("a", "b")] * 5000 + [("a", SOURCE), ("a", "b")]
    with pytest.raises(InputError, match="index 5000: the hypothesis is too long") as caught:
        either.nli(pairs)
    assert caught.value.index == 5000
    seen = []
    with pytest.raises(InputError):
        seen.extend(either.iter_nli(pairs))
    assert len(seen) == 5000


@pytest.mark.parametrize("multi_label", [False, True])
def test_zero_shot(client, classifier, multi_label):
    labels = ["river", "{sport}", "año"]
    found = client.zero_shot(["a", tiny.CORPUS[0]], labels, "On {}.", multi_label)[1]
    assert list(found.values()) == sorted(found.values(), reverse=True)
    if multi_label:
        for label in labels:
            entailment, _, contradiction = classifier.nli(tiny.CORPUS[0], f"On {label}.")
            assert found[label] == pytest.approx(
                entailment / (entailment + contradiction), abs=1e-4
            )
    else:
        assert sum(found.values()) == pytest.approx(1)
    assert client.zero_shot(tiny.CORPUS[0], labels, "On {}.", multi_label) == pytest.approx(
        found, abs=1e-4
    )
    assert client.zero_shot([], labels) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"], []), "labels is empty"),
        ((["a"], "sport"), "labels must be a list"),
        ((["a"], ["x", "x"]), "given 2 times"),
        ((["a"], ["x"], "no place"), "template needs one"),
        ((["a"], ["x"], "{0[a]}"), "template needs one"),
        ((np.array("a"), ["x"]), "texts must be a list"),
        ((["a", None], ["x", "y"]), "index 1: the text must be a str"),
        ((["a"], ["x", SOURCE]), "index 0: with label 1, the hypothesis is too long"),
    ],
)
def test_zero_shot_refuses(client, arguments, message):
    with pytest.raises(InputError, match=message):
        client.zero_shot(*arguments)


def test_grounding_gives_each_claim_its_best_evidence(client):
    answer, sources = "El Sr. Paz vino.  A dog sleeps.\n---\n", [tiny.CORPUS[2], " ", SOURCE]
    result = client.grounding(answer, sources)
    assert [claim.text for claim in result.claims] == ["El Sr. Paz vino.", "A dog sleeps."]
    for claim in result.claims:
        assert answer[slice(*claim.span)] == claim.text
        assert sources[claim.evidence.source][slice(*claim.evidence.span)] == claim.evidence.text
        verdicts = client.nli([(source, claim.text) for source in sources[::2]], passages=True)
        assert claim.score == pytest.approx(max(each.entailment for each in verdicts), abs=1e-4)
    assert result.score == min(claim.score for claim in result.claims)


def test_grounding_many_and_ready_made_claims(either):
    items = [
        ("A dog. A mill.", SOURCE),
        ("", SOURCE),
        (["A dog. A mill."], [SOURCE]),
        ("A dog.", ["---", "\u200b"]),
    ]
    split, empty, ready_made, unsourced = either.grounding_many(items)
    assert split.score == pytest.approx(either.grounding(*items[0]).score, abs=1e-4)
    assert [(claim.text, claim.span) for claim in ready_made.claims] == [("A dog. A mill.", None)]
    assert ready_made.claims[0].hypothesis == "A dog. A mill."
    assert either.grounding("It has:\n- *a dog*", []).claims[1].hypothesis == "a dog"
    assert (empty.score, empty.claims) == (0, [])
    assert (unsourced.score, unsourced.claims[0].evidence) == (0, None)
    with pytest.raises(
        InputError, match="index 1: claim 1 against source 0: the hypothesis is too long"
    ):
        either.grounding_many([items[0], (["ok", SOURCE], "a source")])
    with pytest.raises(InputError, match="the source at 1 must be a str"):
        either.grounding("a", ["b", None])
    with pytest.raises(InputError, match="the answer must be a str"):
        either.grounding(None, "b")
