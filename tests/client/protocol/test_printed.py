"""Lists and dicts are read from a cell in every form that Python's tools print them in."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayra.protocol import printed


@given(st.lists(st.text(), min_size=1, max_size=8))
def test_any_list_of_texts_comes_back(texts):
    for cell in (json.dumps(texts), str(texts), str(np.array(texts, object))):
        assert printed.parse(cell) == texts


def test_arrays_within_records():
    cell = str(
        np.array(
            [
                {"id": 1, "parts": np.array(["a", "b"], object), "ok": True, "none": None},
                {"id": -2.5, "parts": np.array([1.0, 2.0]), "ok": False, "none": float("nan")},
            ]
        )
    )
    assert printed.parse(cell) == [
        {"id": 1, "parts": ["a", "b"], "ok": True, "none": None},
        {"id": -2.5, "parts": [1.0, 2.0], "ok": False, "none": None},
    ]


def test_the_scalars_of_numpy_2():
    assert printed.parse("[np.str_('a'), {'n': np.int64(3), 'b': np.True_}]") == [
        "a",
        {"n": 3, "b": True},
    ]


def test_an_array_that_was_cut_short_does_not_pass_for_a_whole_one():
    assert None in printed.parse(str(np.array(["a"] * 2000, object)))


@pytest.mark.parametrize(
    "text",
    ["", "plain", "[1] A source [2]", "[sic]", "['Hola', dijo]", "{a}", "[" * 100_000 + "]", "7"],
    ids=range(8),
)
def test_other_texts_are_no_lists(text):
    assert printed.parse(text) is None
