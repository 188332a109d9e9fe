import json
from dataclasses import dataclass

import pytest

from wayra.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def wayra(capfd, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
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
    """The same, with $WAYRA_URL naming the real server."""
    monkeypatch.setenv("WAYRA_URL", server.url)
    return wayra
