"""The cleaning model: how it is stored, and how it meets its features."""

import hashlib
from dataclasses import replace
from importlib.resources import files

import pytest

from fit_cleaning import save_model
from pages import page
from wayra.corpus.cleaning import context, pages
from wayra.corpus.cleaning.lines import describe
from wayra.corpus.cleaning.model import MODEL_FILE_NAME, Inputs, LineModel
from wayra.protocol.errors import SetupError

LINES = describe([page().split("\n")])
STORED = files("wayra.corpus.cleaning").joinpath(MODEL_FILE_NAME).read_text()


@pytest.mark.parametrize(
    "change", [lambda names: names[::-1], lambda names: names[:-1], lambda names: (*names, "bars")]
)
def test_other_features_than_the_fitted_ones_are_refused(monkeypatch, change):
    monkeypatch.setattr(context, "_OF_THE_PAGE", change(context._OF_THE_PAGE))
    with pytest.raises(SetupError, match="fit it again"):
        LineModel.shipped().predict(LINES)


def test_a_model_may_have_a_single_network():
    first = LineModel.shipped().networks[0]
    model = replace(LineModel.shipped(), networks=(first,))
    assert model.predict(LINES).tolist() == first.predict(Inputs(LINES)).tolist()


def test_the_script_writes_the_file_that_ships(tmp_path):
    save_model(LineModel.shipped(), tmp_path / MODEL_FILE_NAME)
    assert (tmp_path / MODEL_FILE_NAME).read_text() == STORED


def test_a_new_model_comes_with_a_new_version():
    """When this fails, raise `pages.VERSION`, so that no job mixes the two models' texts."""
    digest = hashlib.sha256(STORED.encode()).hexdigest()[:16]
    assert (pages.VERSION, digest) == (2, "0d1821ef23f0bc31")
