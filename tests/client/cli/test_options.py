"""Where a scoring command runs its model: in its own process, or on a private server."""

import math
import sys

import pytest

import students
import tiny
from shards import column, save
from wayra import SetupError, WayraClient, cli
from wayra_server.triton import executable

TEXT, CLAIM = tiny.CORPUS[0], "A mill."
ROW = {"text": TEXT, "premise": TEXT, "hypothesis": CLAIM, "answer": CLAIM, "sources": TEXT}


@pytest.fixture(autouse=True)
def _forbid_a_private_server(monkeypatch):
    def local(**_):
        raise SetupError("a private server was asked for")

    monkeypatch.setattr(WayraClient, "local", local)


@pytest.fixture
def rows(tmp_path):
    return save(tmp_path / "in.jsonl", [ROW])


@pytest.mark.parametrize(
    ("name", "kind", "field", "expected"),
    [
        ("score", "llama", "perplexity", lambda client: client.perplexity(TEXT)),
        ("nli", "bert", "entailment", lambda client: client.nli((TEXT, CLAIM)).entailment),
        ("classify", "distilbert", "score", lambda client: client.classify(TEXT).score),
        ("ground", "bert", "score", lambda client: client.grounding(CLAIM, TEXT).score),
    ],
)
def test_each_command_runs_in_process(
    command, rows, checkpoints, without_onnx, several, name, kind, field, expected
):
    with without_onnx():
        ran = command(name, rows, "--in-process", "--engine=cpu", "--model", checkpoints(kind))
    assert column(ran.rows, field) == pytest.approx([expected(several)], rel=1e-4)


def test_a_checkpoint_gets_a_private_server_by_default(command, rows, checkpoints):
    error = command("score", rows, "--model", checkpoints("llama"), status=1).err
    assert "a private server was asked for" in error


def test_a_student_runs_in_process_by_default(command, rows, student_folders):
    folder = student_folders["perplexity"]
    command(
        "build",
        "--engine=cpu",
        f"--perplexity={folder}",
        "--nli=none",
        "--grounding=none",
        "--out=built",
    )
    for flags in (["--engine=tensorrt", "--model", folder], ["--repository=built"]):
        (row,) = command("score", rows, *flags).rows
        expected = students.log_perplexity(folder, TEXT)
        assert math.log(row["perplexity"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("missing", ["the extra", "the executable"])
def test_without_triton_a_model_runs_in_process(
    command, rows, repository, client, monkeypatch, missing
):
    def find():
        raise SetupError("there is no tritonserver")

    if missing == "the extra":
        monkeypatch.setitem(sys.modules, "tritonclient", None)
    else:
        monkeypatch.setattr(executable, "find", find)
    (row,) = command("score", rows, "--repository", repository).rows
    assert row["perplexity"] == pytest.approx(client.perplexity(TEXT), rel=1e-4)


def test_in_process_with_a_url_is_refused(command, rows, server, monkeypatch):
    by_flag = command("score", rows, "--in-process", "--url", server.url, status=1)
    monkeypatch.setenv("WAYRA_URL", server.url)
    by_variable = command("score", rows, "--in-process", status=1)
    for refused in (by_flag, by_variable):
        (line,) = refused.err.splitlines()
        assert "--in-process" in line and server.url in line and not refused.out


def test_an_unknown_option_shows_the_usage_of_its_own_command(capsys):
    with pytest.raises(SystemExit):
        cli.main(["classify", "rows.jsonl", "--signals"])
    assert "wayra classify: error: unrecognized arguments: --signals" in capsys.readouterr().err
