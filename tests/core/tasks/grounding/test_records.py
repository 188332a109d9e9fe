"""Records and tables as statements, and addresses that no source has."""

import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayra_core.tasks.grounding.records import RenderedSource
from wayra_core.tasks.grounding.rules import addresses
from wayra_core.tasks.grounding.sources import Sources

CAFE = {"name": "Café Sol", "wifi": True, "outdoorSeating": False, "music": None, "stars": 4.5}
CAFE_TEXT = "name: Café Sol, stars: 4.5.\nCafé Sol has wifi.\nCafé Sol has no outdoor Seating.\n"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (json.dumps(CAFE), CAFE_TEXT),
        (json.dumps([CAFE], indent=2, ensure_ascii=False), CAFE_TEXT),
        (str(CAFE), CAFE_TEXT),
        (f"Found: {json.dumps(CAFE)}\nThat is all.", f"Found: {CAFE_TEXT}\nThat is all."),
        (f"{json.dumps(CAFE)}\n{json.dumps(CAFE)}", f"{CAFE_TEXT}\n{CAFE_TEXT}"),
        ('{"a": 1, "b": "cut of', 'a: 1.\n "cut of'),
        (
            '{"title": "Sol", "parking": {"lot": false}, "tags": ["old", "red"]}',
            "title: Sol.\nSol has no lot (parking).\nSol tags: old, red.\n",
        ),
        (
            "Plans:\n| Plan | Price | Fax |\n|---|---|---|\n| Pro | $30 | ❌ |\nThe end.",
            "Plans:\n| Plan | Price | Fax |\n|---|---|---|\n"
            "Plan: Pro, Price: $30.\nPro has no Fax.\n\nThe end.",
        ),
        ("A set {1, 2} and a | bar.", "A set {1, 2} and a | bar."),
    ],
)
def test_statements(source, text):
    assert RenderedSource(source).text == text


def test_a_statement_points_to_its_values():
    source = 'Before.\n{"name": "Sol", "wifi": false}\nAfter it.'
    rendered = RenderedSource(source)
    for sentence, stored in (
        ("Sol has no wifi.", '"wifi": false'),
        ("After", "After"),
        ("fore", "fore"),
    ):
        start = rendered.text.index(sentence)
        assert source[slice(*rendered.original_span((start, start + len(sentence))))] == stored


PIECES = [*"{}[]:,\"'\n |-", '{"a": ', '"b"', "true", "1", "|---|", "\\ud800", "word"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_source_is_read(source):
    rendered = RenderedSource(source)
    start, end = rendered.original_span((0, len(rendered.text)))
    assert 0 <= start <= end <= len(source) and "\ud800" not in rendered.text


@pytest.mark.parametrize("piece", ['{"a":\n', '{"a\n', "[\n", "|", "a|b\n", "|-|\n", ': {"', " "])
def test_time_is_linear(piece):
    began = time.process_time()
    RenderedSource("A" + piece * (200_000 // len(piece)))
    assert time.process_time() - began < 5


@pytest.mark.parametrize(
    ("claim", "invented"),
    [
        ("See https://www.Sol.example/menu.", False),
        (
            "See [it](http://sol.example/menu/) or www.sol.example, or write to ana@sol.example.",
            False,
        ),
        ("See https://own.example/1", False),
        ("See https://sol.example/menu-2", True),
        ("See https://sol.example/me", True),
        ("See https://ol.example", True),
        ("Write to eva@sol.example", True),
    ],
)
def test_addresses(claim, invented):
    source = {"id": "https://own.example/1", "text": "At sol.example/menu; ana@sol.example."}
    known = Sources(json.dumps([source])).addresses
    assert any(address not in known for _, address in addresses.stated(claim)) is invented
