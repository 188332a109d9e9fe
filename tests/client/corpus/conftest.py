"""Fixtures that run the `wayra` command in the test's own process."""

import json
from dataclasses import dataclass

import pytest

from wayra.cli import main


@dataclass
class Result:
    """A command's exit status, standard output and standard error."""

    status: int
    out: str
    err: str

    @property
    def rows(self):
        """The JSON Lines that the command printed, parsed."""
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def wayra(capfd, tmp_path, monkeypatch):
    """Return a function that runs the command in an empty folder, and returns its `Result`.

    The function takes the command's arguments, and asserts that it exits with `status`.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("WAYRA_URL", "WAYRA_TOKEN", "NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*args, status=0):
        capfd.readouterr()
        result = Result(main(list(map(str, args))), *capfd.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def served(wayra, server, monkeypatch):
    """Return the `wayra` fixture's function, with $WAYRA_URL naming the tests' real server."""
    monkeypatch.setenv("WAYRA_URL", server.url)
    return wayra
