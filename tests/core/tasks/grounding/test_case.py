"""What a checker reads of an answer and its sources, and the verdict that follows its findings."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayra.protocol.grounding_items import encode_item
from wayra_core.tasks.grounding import marker
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.edited import Edit, EditedText
from wayra_core.tasks.grounding.sentence_index import SourceSpan
from wayra_core.tasks.grounding.sources import Sources


def make_case(answer, sources=("A mill.",), reads_whole_answer=False):
    return Case(answer, Sources(json.dumps(sources)), "", reads_whole_answer=reads_whole_answer)


def verdict(case, *findings):
    """Give the case these findings, or else a full score for each claim."""
    return case.verdict(enumerate(findings or [Finding(1.0) for _ in case.claims]), 0.5)


READ_AS = {
    "<think>It may be new.</think>\nIt is old.": ["It is old."],
    "It may be new.\n</think>\nIt is old.": ["It is old."],
    "<think>\n\n</think>It is old.": ["It is old."],
    "<THINKING>A</THINKING>It is old.<thinking>B</thinking>It is big.": [
        "It is old.",
        "It is big.",
    ],
    "<think>It may be new, but": [],
    "Use the <think> tag. It is old.": ["Use the <think> tag.", "It is old."],
    "Run:\n```python\nprint(1)\n```\nIt is old.": ["It is old."],
    "```text\nIt is old.\n```": ["It is old."],
    '{"answer": "It is very old. It is big.", "year": 1952, "note": null}': [
        "It is very old.",
        "It is big.",
        "year: 1952",
    ],
    '<think>Hm.</think>```json\n[{"pool": {"is_open": false}}]\n```': ["pool is open: false"],
    '{"a": ["Est\\u00e1 muy cerca de aqu\\u00ed \\ud83c\\udf0e", "\\ud800"]}': [
        "Está muy cerca de aquí 🌎",
        "a:?",
    ],
    '{"a": 1} is the reply.': ['{"a": 1} is the reply.'],
}


@pytest.mark.parametrize("answer", READ_AS)
def test_what_is_read_of_an_answer(answer):
    assert [text for _, text in make_case(answer).hypotheses()] == READ_AS[answer]


def test_spans_point_into_the_answer_as_it_was_given():
    answer = '<think>Hm.</think> {"reply": "Est\\u00e1 en la plaza mayor.", "year": 1952}'
    case = make_case(answer, reads_whole_answer=True)
    start = case.answer.text.index("Está")
    marked = Finding(0.1, unsupported_spans=lambda _: [(start, start + 4)])
    result = verdict(case, marked, Finding(0.9))
    assert [claim.text for claim in result.claims] == ["Est\\u00e1 en la plaza mayor.", "1952"]
    assert [answer[start:end] for start, end in result.unsupported_spans] == ["Est\\u00e1"]


@given(st.text("abc", max_size=12), st.lists(st.tuples(st.integers(0, 12), st.integers(0, 3))))
def test_an_unedited_character_maps_back_to_itself(original, places):
    edits = [
        Edit(start, min(start + size, len(original)), "X" * (start % 3))
        for start, size in places
        if start <= len(original)
    ]
    edited = EditedText(original, edits)
    for position, character in enumerate(edited.text):
        start, end = edited.original_span((position, position + 1))
        assert character == "X" or original[start:end] == character


def test_one_unsupported_claim_among_many_fails_the_answer():
    case = make_case("It is old. " * 8)
    result = verdict(case, *[Finding(0.9)] * 7, Finding(0.4))
    assert not result.supported and result.confidence == result.score == pytest.approx(0.4)
    assert verdict(case, *[Finding(0.6)] * 8).supported


def test_what_claims_nothing_is_not_checked():
    case = make_case("Hello! It is old.\n```sh\nls\n```", reads_whole_answer=True)
    result = verdict(case, Finding(0.3, claims_nothing=True), Finding(0.8))
    assert [claim.checked for claim in result.claims] == [False, True, False]
    assert result.checked and result.confidence == pytest.approx(0.8)
    nothing = verdict(case, *[Finding(claims_nothing=True)] * 2)
    assert (nothing.checked, nothing.supported, nothing.score) == (False, True, 0)


def test_only_a_checker_that_reads_whole_answers_is_asked_about_titles():
    answer = "## Hours\nIt is open."
    assert [claim.checked for claim in verdict(make_case(answer)).claims] == [False, True]
    assert len(make_case(answer, reads_whole_answer=True).claims) == 2


def test_a_cited_id_is_not_read():
    case = make_case(
        "It is old [faq-7, b] (big).", [{"id": n, "text": "A"} for n in ("faq-7", "b")]
    )
    assert case.answer.text == "It is old (big)."
    assert verdict(case).claims[0].text == "It is old [faq-7, b] (big)."


@pytest.mark.parametrize(
    ("answer", "unsupported"),
    [
        ("See https://www.sol.example/menu.", []),
        ("See https://sol.example, or write to ANA@sol.example.", []),
        ("See https://own.example/1.", []),
        ("See https://sol.example/prices.", ["See https://sol.example/prices."]),
        ("See https://sol.example/me.", ["See https://sol.example/me."]),
        ("See https://ol.example.", ["See https://ol.example."]),
        ("Write to eva@sol.example.", ["Write to eva@sol.example."]),
        ("It is old [1](https://new.example/a).", ["https://new.example/a"]),
        ("It is old.\n```sh\ncurl https://new.example\n```", []),
    ],
)
def test_an_address_that_no_source_has_is_invented(answer, unsupported):
    source = {"id": "https://own.example/1", "text": "At sol.example/menu; ana@sol.example."}
    result = verdict(make_case(answer, [source]))
    assert [answer[start:end] for start, end in result.unsupported_spans] == unsupported
    assert result.supported == (not unsupported)


def test_a_citation_s_address_counts_only_if_the_sources_have_some():
    assert verdict(make_case("It is old [1](https://new.example/a).")).supported


@pytest.mark.parametrize(
    ("answer", "supported"),
    [
        ("Visite https://new.example/a", False),
        ("Para más información, escriba a eva@new.example.", False),
        ("Renew it [here](https://new.example/a).", False),
        ("Fuente: https://new.example/a", True),
        ("- https://new.example/a", True),
        ("- [Opening hours](https://new.example/a)", True),
    ],
)
def test_a_courtesy_can_not_hide_an_invented_address(answer, supported):
    case = make_case(answer, reads_whole_answer=True)
    assert verdict(case, Finding(1.0, claims_nothing=True)).supported == supported


def test_a_source_is_read_after_its_title_and_with_whole_words():
    text = "The ga\u00adrage is com-\nplete. It has 2-\n3 doors, in Rio-\nNegro."
    sources = Sources(json.dumps([{"pageContent": text, "metadata": {"title": "Inn"}}]))
    assert sources.texts == {0: "Inn: The garage is complete. It has 2-\n3 doors, in Rio-\nNegro."}
    evidence = sources.evidence(SourceSpan(0, (0, sources.texts[0].index(" It"))))
    assert evidence.text == "The ga\u00adrage is com-\nplete." == text[slice(*evidence.span)]


class Document:
    """Stands in for LangChain's class. Like any pydantic model, it can be iterated."""

    id, page_content, metadata = "a", "A mill.", {"title": "Mills"}

    def __iter__(self):
        return iter(vars(self).items())


NODE = SimpleNamespace(node_id="a", metadata={"title": "Mills"}, get_content=lambda: "A mill.")


@pytest.mark.parametrize(
    "sources",
    [
        Document(),
        [Document()],
        [NODE],
        [SimpleNamespace(node=NODE, score=0.5, metadata=NODE.metadata)],
        [{"node": {"id_": "a", "text": "A mill.", "metadata": {"title": "Mills"}}, "score": 1}],
        [{"id": ["Document"], "kwargs": {"id": "a", "page_content": "A mill.", "title": "Mills"}}],
    ],
)
def test_the_documents_of_retrieval_libraries(sources):
    parsed = Sources(encode_item(("answer", sources))[1])
    assert parsed.texts == {0: "Mills: A mill."} and parsed.names == {"a"}


def test_a_source_whose_text_is_null_is_empty_and_no_record():
    case = make_case("It is old.", [{"text": None, "id": "a"}, {"text": None, "year": 1952}])
    assert case.sources.texts == {1: '{"text":null,"year":1952}'}


def test_marked_tokens_become_whole_words_and_neighbours_are_joined():
    pieces = ["Sim", ",", " em", " 12", " vez", "es", " sem", " ju", "ro", "s", "."]
    text, ends = "".join(pieces), np.cumsum(list(map(len, pieces)))
    spans = np.stack([ends - list(map(len, pieces)), ends], axis=1)

    def marked(*tokens):
        support = np.array([piece not in tokens for piece in pieces], float)
        found = marker._MarkedClaim(text, (0, len(text)), spans, support).unsupported_spans(0.5)
        return [text[start:end] for start, end in found]

    assert marked(" 12", " vez") == marked(" 12", "es") == ["12 vezes"]
    assert marked("Sim", " ju", "s") == marked("Sim", "ro") == ["Sim", "juros"]
    assert marked("s", ".") == ["juros."]
