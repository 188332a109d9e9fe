"""The rules of docs/architecture.md that import-linter can't check."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import wayra
from wayra.protocol import SCHEMAS

ROOT = Path(__file__).parents[1]
OWN = re.compile(
    rf"(protocol|tasks|text)/({'|'.join(SCHEMAS)}|zero_shot)\b"
    r"|wayra/(cli/explain|datatrove)\.py"  # these are perplexity's too
    r"|cli/distill\.py|/distill/"  # it learns from one task, for that or another
    r"|(wayra|protocol|tasks)/__init__\.py"  # the tables
)


def names_and_strings(tree):
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node in docstrings:
            continue
        for field in ("value", "id", "attr", "arg", "name", "module"):
            if isinstance(found := getattr(node, field, None), str):
                yield found


@pytest.mark.parametrize("side", ["client", "server"])
def test_no_code_outside_a_tasks_files_names_it(side):
    task = re.compile(rf"(?<![a-z])({'|'.join(SCHEMAS)})(?![a-z])", re.IGNORECASE)
    files = [path for path in (ROOT / side).rglob("*.py") if not OWN.search(str(path))]
    found = {
        (path.name, text)
        for path in files
        for text in names_and_strings(ast.parse(path.read_text()))
        if task.search(text)
    }
    assert len(files) > 30 and not found


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert wayra.__version__ == project["version"]
