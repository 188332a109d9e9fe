"""Cutting premises, and choosing among passages."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny
from stages import Stages, request
from wayra_core.tasks.nli.passage_choice import choose_passages
from wayra_core.tasks.nli.passages import Passages
from wayra_core.text.sentences import sentence_spans

TOKENIZER = tiny.tokenizer("bert")
YES, MAYBE, NO = (0.98, 0.01, 0.01), (0.02, 0.97, 0.01), (0.005, 0.005, 0.99)
prose = st.lists(
    st.sampled_from([*tiny.CORPUS, "\n", "\r\n", '"', "(", "x" * 300, "y " * 900])
    | st.text(max_size=9),
    max_size=12,
).map("".join)


@pytest.mark.parametrize(
    "sentences",
    [
        ["El Sr. García llegó de EE. UU. ayer.", "¿Vino la Dra. Paz?"],
        ["A Dra. Silva mora na Av. Paulista.", "O Sr. João não."],
        ["Dr. Smith paid $3.50 in Jan. 2020.", "He left."],
        ["A line that was\nwrapped by an editor.", "Next."],
    ],
)
def test_abbreviations_and_wrapped_lines_end_no_sentence(sentences):
    text = "  ".join(sentences)
    assert [text[start:end] for start, end in sentence_spans(text)] == sentences


@given(prose, st.sampled_from([8, 96]))
def test_no_part_of_a_premise_is_dropped(text, longest):
    passages = Passages.cut(TOKENIZER, text, longest)
    assert "".join("".join(passages.sentences).split()) == "".join(text.split())
    assert passages.lengths[: len(passages.sentences)].max() <= longest


@pytest.mark.parametrize("count", range(1, 6))
def test_a_premise_of_a_few_sentences_is_also_read_whole(count):
    text = " ".join(["A dog sleeps."] * count)
    spans = Passages.cut(TOKENIZER, text, 96).spans.tolist()
    assert spans.count([0, len(text)]) == 1


def test_relevance_ignores_case_accents_and_function_words():
    passages = Passages.cut(TOKENIZER, "La estación está cerrada. El río es de la ciudad.", 96)
    assert passages.relevance("Las ESTACIONES de la cerrada").tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("passages", "deciding", "conflict"),
    [
        pytest.param(
            [(NO, 0, 1), (YES, 0.8, 1), (YES, 0.8, 2)], 1, -1, id="unrelated contradiction"
        ),
        pytest.param([(NO, 0.6, 1), (YES, 1, 1)], 1, 0, id="the source disagrees with itself"),
        pytest.param([(MAYBE, 0.6, 1), (YES, 0, 1)], 1, -1, id="paraphrase"),
        pytest.param([(MAYBE, 0, 1), (NO, 0.7, 1), (MAYBE, 0.7, 2)], 1, 1, id="no support"),
        pytest.param([(NO, 0, 1), (MAYBE, 0, 1)], 1, -1, id="nothing on the subject"),
        pytest.param([(YES, 1, 1), ((0.98005, 0.00995, 0.01), 1, 1)], 0, -1, id="said twice"),
        pytest.param([(NO, 1, 1), ((0.00501, 0.004, 0.99099), 1, 1)], 0, 0, id="denied twice"),
    ],
)
def test_which_passage_answers(passages, deciding, conflict):
    # The first pair is not split, so the passages of the second begin at index 1.
    probabilities, relevance, sentences = map(np.array, zip((MAYBE, 0, 0), *passages, strict=True))
    pair = np.array([0] + [1] * len(passages))
    chosen, conflicting = choose_passages(pair, probabilities, relevance, sentences)
    assert chosen.tolist() == [0, deciding + 1]
    assert conflicting.tolist() == [-1, conflict + 1 if conflict >= 0 else -1]


def test_passages_that_are_tokenized_again_are_the_same(repository, monkeypatch):
    premises = [" ".join(tiny.CORPUS * 2), "A dog.", " ".join(tiny.CORPUS[::-1]), ""]
    pairs = request(premise=premises, hypothesis=["A mill.", "El río.", "", "b"])
    kept = Stages(repository, "nli").pipeline.tokenize(pairs)
    monkeypatch.setattr("wayra_core.tasks.nli.prepare._MAX_CHARACTERS_TO_KEEP_IDS", 0)
    np.testing.assert_equal(Stages(repository, "nli").pipeline.tokenize(pairs), kept)
