"""Fixtures that run the `wayra` command with every file that it makes kept in the test's folder."""

import pytest


@pytest.fixture
def wayra(command, tmp_path, monkeypatch):
    """Return the `command` fixture's function, with a cache and temporary files of its own."""
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return command


@pytest.fixture
def served(wayra, server, monkeypatch):
    """Return the `wayra` fixture's function, with $WAYRA_URL naming the tests' real server."""
    monkeypatch.setenv("WAYRA_URL", server.url)
    return wayra
