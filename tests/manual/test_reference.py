"""The manual's reference, and what it quotes of the source, are current."""

import ast
import functools
import re
import shlex
from pathlib import Path

import pytest

import write_reference
from wayra import cli
from wayra.cli.examples import EXAMPLES

ROOT = Path(__file__).parents[2]
SOURCE_FILES = [
    path for name in ("client", "core", "server") for path in (ROOT / name).rglob("*.py")
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUOTED_MESSAGES = re.findall(
    r"^\| `(.*?)` \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.MULTILINE
)


def test_the_generated_pages_are_current():
    for path, text in write_reference.pages().items():
        assert path.read_text("utf-8") == text, "run scripts/write_reference.py"


@functools.cache
def source_strings():
    """Return the source's strings but for its docstrings, with … for each value of an f-string."""
    strings = []
    for path in SOURCE_FILES:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                parts = [
                    each.value if isinstance(each, ast.Constant) else "…" for each in node.values
                ]
                strings.append("".join(parts))
            elif isinstance(node, ast.Constant) and node not in docstrings:
                strings.append(str(node.value))
    return strings


def test_each_message_in_troubleshooting_is_in_the_source():
    assert len(QUOTED_MESSAGES) > 30
    missing = [
        message
        for message in QUOTED_MESSAGES
        if not any(message in string for string in source_strings())
    ]
    assert not missing


def test_every_variable_that_wayra_reads_is_listed():
    read = {string for string in source_strings() if re.fullmatch("WAYRA_[A-Z_]+", string)}
    between_own_processes = {"WAYRA_RUN_FOLDER", "WAYRA_HIDDEN_FLAG_"}
    page = (ROOT / "docs/reference/environment.md").read_text("utf-8")
    assert read - between_own_processes == set(re.findall(r"^\| `(WAYRA_\w+)`", page, re.MULTILINE))


@pytest.mark.parametrize("name", cli.build_parser()[1])
def test_a_commands_help_has_examples_that_parse(name):
    parser, subparsers = cli.build_parser()
    assert EXAMPLES[name]
    for example in EXAMPLES[name].values():
        assert example in subparsers[name].format_help()
        assert parser.parse_args(shlex.split(example)[1:]).subcommand == name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_on_a_page_parse(page):
    parser, _ = cli.build_parser()
    for block in re.findall(
        r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    ):
        for line in re.findall(r"^wayra (?!--)(.*)", block.replace("\\\n", ""), re.MULTILINE):
            assert parser.parse_args(shlex.split(line.removesuffix("&"), comments=True)).run
