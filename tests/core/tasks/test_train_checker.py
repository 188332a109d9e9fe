"""examples/train_checker.py"""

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


def test_a_base_that_could_not_be_served(example, checkpoints, tmp_path):
    assert set(runpy.run_path(str(EXAMPLE))["SERVED"]) == FAMILIES["token"].keys()
    with pytest.raises(SystemExit, match="it is a llama"):
        example(ROWS, f"--base={checkpoints('llama')}")
    for lacking, message in {"tokenizer*": "tokenizer's files", "*.safetensors": "no file"}.items():
        base = tmp_path / lacking.strip("*.")
        shutil.copytree(checkpoints("bert"), base, ignore=shutil.ignore_patterns(lacking))
        with pytest.raises(SystemExit, match=message):
            example(ROWS, f"--base={base}")


def test_a_tables_export_gives_the_same_example(checkpoints):
    encode = runpy.run_path(str(EXAMPLE))["example"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints("bert-marker"))
    clean = row("dog", list(tiny.CORPUS[:2]))
    spans = [{"start": start, "end": end} for start, end in clean["unsupported_spans"]]
    saved = {"sources": json.dumps(clean["sources"]), "unsupported_spans": json.dumps(spans)}
    assert encode(clean | saved | {"question": float("nan")}, tokenizer) == encode(clean, tokenizer)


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
        *(
            ([row("dog") | change], "--seed=0", f"line 1: {message}")
            for change, message in [
                ({"sources": ["a", None]}, "a source must be a text or an object, not None"),
                ({"answer": None}, "the answer and the question must be texts"),
                ({"unsupported_spans": None}, "unsupported_spans must be a list"),
                ({"unsupported_spans": [[3, 3]]}, "[3, 3] is no [start, end]"),
                ({"unsupported_spans": [3, 5]}, "3 is no [start, end]"),
                ({"unsupported_spans": [], "supported": 0}, "the answer is unsupported"),
                ({"unsupported_spans": [], "supported": "False"}, "the answer is unsupported"),
            ]
        ),
    ],
)
def test_what_it_refuses(example, tmp_path, capsys, rows, option, message):
    with pytest.raises(SystemExit) as stop:
        example(rows, option)
    assert message in f"{stop.value} {capsys.readouterr().err}"
    assert not (tmp_path / "checker").exists()
