"""Whatever a caller's text holds, it is read whole and in linear time."""

import json
import subprocess
import sys
import time
import unicodedata
from contextlib import contextmanager
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayra_core.tasks.grounding.case import Case
from wayra_core.tasks.grounding.claims import split_statements
from wayra_core.tasks.grounding.sources import Sources
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import stems

MARKS = [*'*_`|:>-()[]#\\=~•+!.,"❌', "**", "```", "---", "](", "[1]", "[a](b)", "Sources:"]
LAYOUT = [*"\n\n\n  \t\r\0\x0b\x85\xa0\u2028", "\r\n", "- ", "1. ", "> ", "> " * 9, "|a|\n|-|\n"]
WORDS = ["It is", "not", "mill 9999", "Sr. Gómez", "\u0316\u0301", "ß", "🎉"]
PIECES = st.sampled_from(MARKS + LAYOUT + WORDS)
TEXTS = st.lists(PIECES, max_size=30).map("".join)


@contextmanager
def quickly():
    """A generous bound on CPU time, so that a busy machine passes."""
    began = time.process_time()
    yield
    assert time.process_time() - began < 8


def claims(answer):
    """Return an answer's statements, as a checker that reads whole answers gets them."""
    return Case(answer, Sources('[{"id": "a", "text": "b"}]'), "", reads_whole_answer=True).claims


def repeated(piece, size):
    return "A" + piece * (size // len(piece)) + "Z"


@settings(max_examples=300)
@given(TEXTS)
def test_claims_lie_in_the_answer_in_order(answer):
    statements = split_statements(answer)
    for statement in statements:
        start, end = statement.span
        assert 0 <= start < end <= len(answer)
        assert statement.plain_text.strip()
    for first, second in pairwise(statements):
        assert not any(map(str.isalnum, answer[second.span[0] : first.span[1]]))


@settings(max_examples=60)
@given(TEXTS | st.text(), st.sampled_from([1, 1, 60]))
def test_sentences_cover_all_but_white_space(text, times):
    text *= times
    joined = "".join(text[start:end] for start, end in sentence_spans(text))
    assert "".join(joined.split()) == "".join(text.split())


def test_no_item_of_a_deep_list_or_word_of_a_long_paragraph_is_lost():
    numbers = [str(number) for number in range(1000, 1060)]
    stairs = "".join(f"{'  ' * depth}- It is {number}.\n" for depth, number in enumerate(numbers))
    paragraph = "".join(f"It is *{number}*. " + "So it is. " * 50 for number in numbers)
    for answer in (stairs, paragraph):
        hypotheses = " ".join(statement.plain_text for statement in claims(answer))
        assert all(number in hypotheses for number in numbers)


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_are_dropped_wherever_they_fall(form):
    for indent in range(600):
        assert stems(" " * indent + unicodedata.normalize(form, "Việt")) == {"viet"}


@pytest.mark.parametrize("marks", ["\u0316\u0301", "\u05b0\u05b1", "\u0f73"])
def test_a_run_of_combining_marks_takes_linear_time(marks):
    with quickly():
        stems(repeated(marks, 300_000))


@pytest.mark.parametrize("piece", [" ", "\t", "a", ",", ".", '"', " \n", "a,\n", "\u0316\u0301"])
def test_a_source_takes_linear_time(piece):
    text = repeated(piece, 200_000)
    with quickly():
        Sources(json.dumps([text])).sentence_index.closest(text)


SHAPES = {
    "nested lists": "".join("  " * depth + "- a\n" for depth in range(400)),
    "nested quotes": "".join(">" * depth + " a\n" for depth in range(500)),
    "both on one line": "> - " * 25_000 + "a",
    "quotes that run on": "> a\nb\n" * 5000,
    "blank lines in a list": "- a\n  - b" + "\n" * 100_000 + "c",
    "nested brackets": "[" * 10_000 + "a" + "]" * 10_000,
    "nested emphasis": "*a **a " * 4000 + "b" + " a** a*" * 4000,
    "stars": "*" * 30_000 + "a" + "*" * 30_000,
    "ever more backticks": "".join("`" * count + "a" for count in range(500)),
    "open reasoning": "a" + "<think>" * 30_000,
    "reasoning blocks": "<think></think>" * 15_000,
    "deep JSON": '{"a":' * 500 + "[" + "1," * 10_000 + "1]" + "}" * 500,
    "a wide table": "|a" * 900 + "|\n" + "|-" * 900 + "|\n" + "|b|\n" * 5000,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_markdown_of_any_shape_takes_linear_time(shape):
    with quickly():
        claims(SHAPES[shape])


@settings(max_examples=5)
@given(st.lists(PIECES, min_size=2, max_size=4).map("".join))
def test_any_repeated_markup_takes_linear_time(piece):
    with quickly():
        claims(repeated(piece, 30_000))


def test_the_first_answer_changes_nothing_in_the_parsers_that_threads_share():
    program = """
from markdown_it.ruler import Ruler
from wayra_core.tasks.grounding.claims import split_statements

del Ruler.__compile__  # which builds a parser's lists of rules, and is not thread-safe
split_statements("> It has:\\n- *free* [wifi](a)")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
