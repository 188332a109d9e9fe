"""Names, arguments and flags: today's may add to release 1's, and never lose or change one."""

import pickle
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pytest

import wayra
from release.programs import samples
from release.releases import PROGRAMS, TODAY, unavailable

DATATROVE = Path(sys.prefix, "datatrove")


@pytest.mark.parametrize(
    ("part", "landmark"),
    [
        ("wayra", "AsyncWayraClient.score(stride) defaults to"),
        ("wayra.datatrove", "PerplexityScorer.run(rank)"),
        ("commands", "wayra serve --engine accepts cuda"),
    ],
)
def test_nothing_is_lost_or_changed(release_1, part, landmark):
    environment = {}
    if part == "wayra.datatrove":
        if not DATATROVE.exists():
            unavailable(f"datatrove is not in {DATATROVE}; `scripts/setup dev` puts it there")
        environment = {"PYTHONPATH": str(DATATROVE)}
    old, new = (each.ask("surface", part, **environment) for each in (release_1, TODAY))
    assert landmark in old
    broken = [
        f"{fact}: {value!r} is now {new.get(fact, 'gone')!r}"
        for fact, value in old.items()
        if fact not in new or new[fact] != value
    ]
    assert not broken, "\n".join(broken)


@pytest.fixture(scope="module")
def pickles(release_1, tmp_path_factory):
    """By class, for all that release 1 exports but the clients."""
    folder = tmp_path_factory.mktemp("pickles")
    release_1.run(PROGRAMS / "samples.py", folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_pickled_results_load(pickles):
    for expected in samples.results():
        found = pickle.loads(pickles[type(expected).__name__])
        assert found == expected
        assert asdict(found) == asdict(expected)  # so a newer field has its default


def test_pickled_errors_load(pickles):
    errors = {name: pickle.loads(data) for name, data in pickles.items() if name.endswith("Error")}
    for name, found in errors.items():
        expected = samples.error(name)
        assert type(found) is type(expected)
        assert (str(found), vars(found)) == (str(expected), vars(expected))
    assert (errors["InputError"].reason, errors["InputError"].index) == ("why", 3)


def test_the_package_knows_its_version():
    assert wayra.__version__ == version("wayra")
