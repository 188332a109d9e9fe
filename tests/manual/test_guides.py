"""Runs every `sh` and `python` block of the guides, in order, in an empty folder.

Tiny models stand in for those that a guide names. `wayra` commands and Python blocks run in this
process, which saves importing PyTorch for each. `wayra serve` is a real server on free ports, and
every other command goes to bash.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import tiny
from servers import Server
from wayra.cli import options
from wayra.protocol import SCHEMAS
from wayra_core.building import sources
from wayra_core.checkers import adapter
from wayra_core.checkers import format as checker_format
from wayra_core.training.checker.network import Network

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs" / "guides"
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL_COMMAND = re.compile(r".*<<'END'\n(?s:.*?)^END$|.+", re.MULTILINE)
"""A line, together with its here-document if it has one."""


@pytest.fixture(scope="module")
def tiny_models(checkpoints, tmp_path_factory):
    """The folders that stand in for hub names, and the one that stands in for the checker."""
    folder = tmp_path_factory.mktemp("guides")
    language_model = shutil.copytree(checkpoints("llama"), folder / "llama")
    (language_model / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    base = tiny.checkpoint("bert", folder / "base", max_position_embeddings=512)
    checker = folder / "checker"
    checker.mkdir()
    adapter.save(Network(sources.find_base(str(base))).model, checker)
    checker_format.CheckerConfig(base=str(base)).save(checker)
    hub_names = [SCHEMAS["perplexity"].default_model, "HuggingFaceTB/SmolLM2-135M-Instruct"]
    return dict.fromkeys(hub_names, str(language_model)), checker


class Reader:
    """Does what the reader of a guide does. `output` has all that was printed."""

    def __init__(self, command, capfd, monkeypatch, servers):
        self.output = ""
        self._command = command
        self._capfd = capfd
        self._monkeypatch = monkeypatch
        self._servers = servers
        self._ports = {}

    def follow(self, page):
        for language, block in BLOCK.findall(page.read_text("utf-8")):
            if language == "python":
                exec(self._with_real_ports(block), {})
                self.output += self._capfd.readouterr().out
            else:
                for line in SHELL_COMMAND.findall(block.replace("\\\n", "")):
                    self._type(self._with_real_ports(line))

    def _with_real_ports(self, text):
        return re.sub(r"(?<=localhost:)\d+", lambda port: self._ports[port[0]], text)

    def _type(self, line):
        if line.startswith("wayra serve") and line.endswith("&"):
            server = self._servers.enter_context(Server(*shlex.split(line)[2:-1]))
            self._ports = {
                "8000": server.http.rpartition(":")[2],
                "8001": server.url.rpartition(":")[2],
                "8002": server.metrics_port,
            }
        elif line == "kill $! && wait":
            self._servers.close()
        elif line.startswith("export "):
            name, _, value = line.removeprefix("export ").partition("=")
            self._monkeypatch.setenv(name, bash(f"printf %s {value}"))
        elif line.startswith("wayra "):
            result = self._command(*shlex.split(line)[1:])
            self.output += result.out + result.err
        else:
            if "/metrics" in line:
                time.sleep(1)  # Stages report twice a second, and a reader types more slowly.
            self.output += bash(line)


def bash(line):
    environment = os.environ | {"CLONE": str(ROOT)}
    return subprocess.check_output(
        ["bash", "-eo", "pipefail", "-c", line], env=environment, text=True
    )


@pytest.fixture
def follow(tiny_models, without_onnx, command, capfd, monkeypatch):
    """A function that follows the guide of a name, and returns all that was printed."""
    folder_by_name, checker = tiny_models
    find = sources.find
    monkeypatch.setattr(
        sources, "find", lambda name, *rest: find(folder_by_name.get(name, name), *rest)
    )
    monkeypatch.setattr(checker_format, "SHIPPED_FOLDER", checker)
    monkeypatch.setattr(options, "_triton_is_installed", lambda: False)  # as with wayra[models]

    def run(name):
        with without_onnx(), ExitStack() as servers:
            reader = Reader(command, capfd, monkeypatch, servers)
            reader.follow(GUIDES / f"{name}.md")
        return reader.output

    return run


def rows(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_every_guide_has_a_test():
    for guide in GUIDES.glob("*.md"):
        assert f"test_{guide.stem.replace('-', '_')}" in globals()


def test_curate_a_crawl(follow):
    printed = follow("curate-a-crawl")
    # Which pages look garbled depends on the model. The rest of the guide's output does not.
    shown = (GUIDES / "curate-a-crawl.md").read_text("utf-8")
    by_condition = re.findall(r"^\S+ \| not .*", shown, re.MULTILINE)
    assert len(by_condition) == 4 and set(by_condition) <= set(printed.splitlines())
    kept = rows("kept/crawl.jsonl")
    assert len(kept) == 18 and not any("Cookies" in row["text"] for row in kept)
    assert len(rows("corpus/crawl.jsonl")) == 18
    assert "unrepeated_perplexity" in Path("report.html").read_text("utf-8")


def test_select_chat_data(follow):
    follow("select-chat-data")
    fitting = [row for row in rows("scored.jsonl") if row["n_tokens"] >= 15 and row["ifd"] < 1]
    assert rows("selected.jsonl") == [max(fitting, key=lambda row: row["ifd"])]
    assert "<h1>ifd by language</h1>" in Path("swapped.html").read_text("utf-8")
    assert all(row["ifd"] != 1 for row in rows("alpaca-scored.jsonl"))


def test_check_answers(follow):
    printed = follow("check-answers")
    assert "'Tiene una piscina.': checked=" in printed
    flagged = [row for row in rows("checked.jsonl") if not row["supported"]]
    with Path("review.csv").open(encoding="utf-8", newline="") as file:
        reviewed = [row["unsupported_claims"] for row in csv.DictReader(file)]
    assert reviewed == [row["unsupported_claims"] for row in flagged] and all(reviewed)
    assert len(rows("rechecked.jsonl")) == 6


def test_deploy(follow):
    printed = follow("deploy")
    assert '{"results":[{"perplexity":' in printed
    assert '{"supported":' in printed
    assert 'wayra_texts_total{model="grounding"}' in printed
