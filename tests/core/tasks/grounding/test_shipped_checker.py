"""The shipped checker's folder. Its verdicts are tested with the other real models."""

from wayra.protocol.grounding import SHIPPED_CHECKER
from wayra_core.building.recipe import Recipe
from wayra_core.checkers.format import SHIPPED_FOLDER, CheckerConfig, folder_of


def test_it_is_small_and_its_base_is_pinned():
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) < 10_000_000
    _, _, revision = CheckerConfig.load(folder_of(SHIPPED_CHECKER)).base.partition("@")
    assert len(bytes.fromhex(revision)) == 20


def test_it_is_served_whatever_the_nli_model_is():
    for nli in ([], ["none"], ["another/model"]):
        assert Recipe.parse({"nli": nli}, "cpu").chosen["grounding"] == SHIPPED_CHECKER
    assert "grounding" not in Recipe.parse({"grounding": ["none"]}, "cpu").chosen
