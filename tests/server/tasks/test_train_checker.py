"""examples/train_checker.py"""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import tiny
from shards import save
from wayra import WayraClient

EXAMPLE = Path(__file__).parents[3] / "examples/train_checker.py"


def row(word, source=tiny.CORPUS[1]):
    answer = f"It is a {word}."
    spans = [[len(answer) - 1 - len(word), len(answer) - 1]] * (word == "dog")
    return {"answer": answer, "sources": source, "unsupported_spans": spans}


ROWS = [row(word, tiny.CORPUS[n % 2]) for word in ("dog", "mill") for n in range(16)]
TOO_LONG = row("dog", "The river runs past the mill. " * 1000)


@pytest.fixture
def example(checkpoints, tmp_path, monkeypatch):
    def run(rows, *options):
        save(tmp_path / "a.jsonl", rows)
        usual = ["a.jsonl", "-ochecker", f"--base={checkpoints('bert-marker')}", "--epochs=1"]
        monkeypatch.setattr(sys, "argv", ["train_checker.py", *usual, *options])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    verbosity = transformers.logging.get_verbosity()
    yield run
    transformers.logging.set_verbosity(verbosity)


def layers(folder):
    return json.loads((folder / "config.json").read_text())["num_hidden_layers"]


def test_it_trains_a_checker_that_is_served(checkpoints, tmp_path):
    save(tmp_path / "a.jsonl", ROWS)
    options = ["-ochecker", f"--base={checkpoints('bert-marker')}", "--rate=3e-3", "--epochs=20"]
    options += ["--batch=400", "--layers=1"]
    subprocess.run([sys.executable, EXAMPLE, "a.jsonl", *options], cwd=tmp_path, check=True)
    items = [(row(word)["answer"], tiny.CORPUS[1]) for word in ("dog", "mill")]
    with WayraClient.local(perplexity=None, nli=None, grounding=tmp_path / "checker") as own:
        assert own.info().models["grounding"].format == "marker"
        bad, good = own.grounding_many(items)
    assert layers(tmp_path / "checker") == 1
    assert [items[0][0][a:b] for a, b in bad.unsupported_spans] == ["dog"]
    assert good.supported and not bad.supported


def test_another_base_keeps_all_its_layers(example, tmp_path):
    base = tiny.checkpoint("bert", tmp_path / "deep", num_hidden_layers=22)
    example(ROWS, f"--base={base}")
    assert layers(tmp_path / "checker") == 22


def test_rows_that_are_left_out_are_counted(example, capsys):
    example([*ROWS, TOO_LONG, {**row("mill"), "answer": ""}])
    said = capsys.readouterr()
    assert "1 of 33 rows have over" in said.err and "trained on 32 answers" in said.out


@pytest.mark.parametrize(
    ("rows", "option", "message"),
    [
        (ROWS, "--rate=-1", "--rate must be a number above 0"),
        (ROWS, "--rate=nan", "--rate must be a number above 0"),
        (ROWS, "--layers=0", "--layers must be a number above 0"),
        (ROWS, "--seed=-1", "--seed must be from 0"),
        (ROWS, "-oa.jsonl", "File exists"),
        (ROWS, "-oa.jsonl/checker", "Not a directory"),
        (ROWS, "--base=.", "--base .: "),
        (ROWS * 20, "--rate=1e30", "diverged"),
        ([TOO_LONG], "--seed=0", "1 of 1 rows have over"),
        ([row("mill")], "--seed=0", "no unsupported span"),
        ([ROWS[0], {"answer": "Yes."}], "--seed=0", "line 2: the row has no 'sources'"),
    ],
)
def test_what_it_refuses(example, tmp_path, capsys, rows, option, message):
    with pytest.raises(SystemExit) as stop:
        example(rows, option)
    assert message in f"{stop.value} {capsys.readouterr().err}"
    assert not (tmp_path / "checker").exists()
