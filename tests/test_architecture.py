"""The rules of docs/architecture.md that import-linter can't check."""

import ast
import tomllib
from pathlib import Path

import pytest

import wayra
from wayra import WayraClient

ROOT = Path(__file__).parents[1]
CALLERS = [
    "client/wayra/cli",
    "client/wayra/corpus",
    "client/wayra/datatrove",
    "core/wayra_core/training",
    "examples",
    "loadtests",
    "scripts",
    "server/wayra_server/http",
]


@pytest.mark.parametrize("caller", CALLERS)
def test_callers_use_no_private_member_of_the_client(caller):
    members = {*dir(WayraClient), *vars(WayraClient())}
    private = {name for name in members if name.startswith("_") and not name.endswith("__")}
    files = [ROOT / caller] if caller.endswith(".py") else list((ROOT / caller).rglob("*.py"))
    used = [
        f"{file.name}: {ast.unparse(node)}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and ast.unparse(node.value) != "self"
    ]
    assert files and "_transport" in private and not used


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert wayra.__version__ == project["version"]
