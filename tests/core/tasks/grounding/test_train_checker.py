"""Tests of examples/train_checker.py, which trains a checker to mark unsupported tokens.

The bases are tiny models with random weights. The data has one thing to learn: the word "dog" is
never supported, and any other word is.
"""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import tiny
from shards import save
from wayra import WayraClient
from wayra_core.models import FAMILIES

SCRIPT = Path(__file__).parents[4] / "examples/train_checker.py"


def row(word, source=tiny.CORPUS[1]):
    """Return a training row whose answer ends in `word`, which is unsupported if it is "dog"."""
    answer = f"It is a {word}."
    spans = []
    if word == "dog":
        start = answer.index(word)
        spans.append([start, start + len(word)])
    return {"answer": answer, "sources": source, "unsupported_spans": spans}


ROWS = [row(word, tiny.CORPUS[n % 2]) for word in ("dog", "mill") for n in range(16)]
TOO_LONG = row("dog", "The river runs past the mill. " * 1000)


@pytest.fixture
def train(checkpoints, tmp_path, monkeypatch):
    """Give a function that runs the script in this process, and writes `tmp_path / "checker"`."""

    def run(rows, *options):
        save(tmp_path / "a.jsonl", rows)
        defaults = ["a.jsonl", "-ochecker", f"--base={checkpoints('bert-marker')}", "--epochs=1"]
        monkeypatch.setattr(sys, "argv", ["train_checker.py", *defaults, *options])
        runpy.run_path(str(SCRIPT), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    verbosity = transformers.logging.get_verbosity()  # which the script changes
    yield run
    transformers.logging.set_verbosity(verbosity)


def layer_count(folder):
    return json.loads((folder / "config.json").read_text())["num_hidden_layers"]


@pytest.mark.slow
def test_it_trains_a_checker_that_is_served(checkpoints, without_onnx, tmp_path):
    save(tmp_path / "a.jsonl", ROWS)
    options = ["-ochecker", f"--base={checkpoints('bert-marker')}", "--rate=3e-3", "--epochs=20"]
    options += ["--batch=400", "--layers=1"]
    subprocess.run([sys.executable, SCRIPT, "a.jsonl", *options], cwd=tmp_path, check=True)
    items = [(row(word)["answer"], tiny.CORPUS[1]) for word in ("dog", "mill")]
    with without_onnx(), WayraClient.in_process(grounding=tmp_path / "checker") as client:
        assert client.info().models["grounding"].format == "marker"
        dog, mill = client.grounding_many(items)
    assert layer_count(tmp_path / "checker") == 1
    dog_answer = row("dog")["answer"]
    assert [dog_answer[start:end] for start, end in dog.unsupported_spans] == ["dog"]
    assert mill.supported and not dog.supported


def test_another_base_keeps_all_its_layers(train, tmp_path):
    base = tiny.checkpoint("bert", tmp_path / "deep", num_hidden_layers=22)
    train(ROWS, f"--base={base}")
    assert layer_count(tmp_path / "checker") == 22


def test_a_base_that_could_not_be_served_is_refused(train, checkpoints, tmp_path):
    servable_types = runpy.run_path(str(SCRIPT))["SERVABLE_MODEL_TYPES"]
    assert set(servable_types) == FAMILIES["token"].keys()
    with pytest.raises(SystemExit, match="it is a llama"):
        train(ROWS, f"--base={checkpoints('llama')}")
    for missing, message in {"tokenizer*": "tokenizer's files", "*.safetensors": "no file"}.items():
        base = tmp_path / missing.strip("*.")
        shutil.copytree(checkpoints("bert"), base, ignore=shutil.ignore_patterns(missing))
        with pytest.raises(SystemExit, match=message):
            train(ROWS, f"--base={base}")


def test_a_tables_export_gives_the_same_example(checkpoints):
    encode = runpy.run_path(str(SCRIPT))["encode_row"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints("bert-marker"))
    clean = row("dog", list(tiny.CORPUS[:2]))
    spans = [{"start": start, "end": end} for start, end in clean["unsupported_spans"]]
    exported = {"sources": json.dumps(clean["sources"]), "unsupported_spans": json.dumps(spans)}
    exported["question"] = float("nan")
    assert encode(clean | exported, tokenizer) == encode(clean, tokenizer)


def test_rows_that_are_left_out_are_counted(train, capsys):
    train([*ROWS, TOO_LONG, {**row("mill"), "answer": ""}])
    printed = capsys.readouterr()
    assert "1 of 33 rows have over" in printed.err and "trained on 32 answers" in printed.out


@pytest.mark.parametrize(
    ("rows", "option", "message"),
    [
        (ROWS, "--rate=-1", "--rate must be a number above 0"),
        (ROWS, "--rate=nan", "--rate must be a number above 0"),
        (ROWS, "--layers=0", "--layers must be a number above 0"),
        (ROWS, "--layers=99", "it has only"),
        (ROWS, "--seed=-1", "--seed must be from 0"),
        (ROWS, "-oa.jsonl", "exists; name a new folder"),
        (ROWS, "-oa.jsonl/checker", "no folder can be made in"),
        (ROWS, "--base=.", "--base .: "),
        (ROWS * 20, "--rate=1e30", "diverged"),
        ([TOO_LONG], "--seed=0", "1 of 1 rows have over"),
        ([row("mill")], "--seed=0", "no unsupported span"),
        ([ROWS[0], {"answer": "Yes."}], "--seed=0", "line 2: the row has no 'sources'"),
        ([ROWS], "--seed=0", "line 1 is no JSON object; the file must be plain JSON Lines"),
    ],
)
def test_bad_options_and_files_are_refused(train, tmp_path, capsys, rows, option, message):
    with pytest.raises(SystemExit) as stop:
        train(rows, option)
    assert message in f"{stop.value} {capsys.readouterr().err}"
    assert not (tmp_path / "checker").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sources": ["a", None]}, "a source must be a text or an object, not None"),
        ({"answer": None}, "the answer and the question must be texts"),
        ({"unsupported_spans": None}, "unsupported_spans must be a list"),
        ({"unsupported_spans": [[3, 3]]}, "[3, 3] is no [start, end]"),
        ({"unsupported_spans": [3, 5]}, "3 is no [start, end]"),
        ({"unsupported_spans": [], "supported": 0}, "the answer is unsupported"),
        ({"unsupported_spans": [], "supported": "False"}, "the answer is unsupported"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_number(train, tmp_path, change, message):
    with pytest.raises(SystemExit) as stop:
        train([row("dog") | change])
    assert f"line 1: {message}" in str(stop.value)
    assert not (tmp_path / "checker").exists()
