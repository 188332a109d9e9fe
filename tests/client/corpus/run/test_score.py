import dataclasses
import json
import math
import re
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from servers import Server
from shards import EXAMPLES, column, corpus, load, save
from wayra import Score, Token
from wayra.cli import explain
from wayra.cli.score import _print_rate
from wayra.corpus.read import readers
from wayra.corpus.run import processes

ADDED = ["perplexity", "log_likelihood", "n_tokens", "bits_per_byte", "truncated"]


def close_to(values):
    return pytest.approx(list(values), rel=1e-4)


def roughly(value):
    if isinstance(value, dict):
        return {name: roughly(each) for name, each in value.items()}
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


@pytest.mark.slow
def test_the_example_gets_the_clients_scores(served, client):
    rows = load(EXAMPLES / "texts.jsonl")
    scores = client.score(column(rows, "text"))
    result = served("score", EXAMPLES / "texts.jsonl")
    for found, row, score in zip(result.rows, rows, scores, strict=True):
        assert list(found) == [*row, *ADDED]
        assert {name: found[name] for name in row} == row
        assert found["truncated"] is False
        numbers = ADDED[:-1]
        assert [found[name] for name in numbers] == close_to(getattr(score, n) for n in numbers)
    tokens = sum(score.n_tokens for score in scores)
    overall = math.exp(-sum(score.log_likelihood for score in scores) / tokens)
    shown = re.search(rf"6 rows .* {tokens:,} tokens, corpus perplexity (\S+)", result.err)[1]
    assert float(shown.replace(",", "")) == pytest.approx(overall, abs=0.01, rel=1e-4)


@pytest.mark.slow
def test_a_pipe_and_a_private_server(repository, client, monkeypatch):
    monkeypatch.delenv("WAYRA_URL", raising=False)
    done = subprocess.run(
        [sys.executable, "-m", "wayra", "score", "--format", "txt", "--repository", repository],
        input="\ufeffel río\r\n\r\n  o sol \n".encode(),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    rows = list(map(json.loads, done.stdout.splitlines()))
    assert column(rows, "text") == ["el río", "  o sol "]
    assert column(rows, "perplexity") == close_to(client.perplexity(["el río", "  o sol "]))


def test_requests_that_span_shards_go_back_to_their_own_rows(served, client):
    sizes = {"a.jsonl": 3, "b.csv": 2500, "c.jsonl": 0, "d.parquet": 1, "e.jsonl.gz": 700}
    shards = {name: corpus(size, seed=size) for name, size in sizes.items()}
    for name, rows in shards.items():
        save(f"raw/{name}", rows)
    served("score", "raw", "-o", "scored", "--output-format", "parquet")
    for name, rows in shards.items():
        found = load(f"scored/{name.split('.')[0]}.parquet")
        assert [{key: row[key] for key in ("id", "lang", "text")} for row in found] == rows
        assert column(found, "perplexity") == close_to(client.perplexity(column(rows, "text")))


def test_an_empty_parquet_file_keeps_its_columns(served):
    pq.write_table(pq.read_table(save("in.parquet", corpus(1)))[:0], "in.parquet")
    served("score", "in.parquet", "-o", "out.parquet")
    assert pq.read_schema("out.parquet").names == ["id", "lang", "text", *ADDED]


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_bad_rows_are_kept_with_place_and_reason(served, client, output):
    lines = [
        b'{"text": "uno"}',
        b'{"text": "cut',
        b"",
        b'{"text": null}',
        b'{"body": "x"}',
        b'{"text": 7}',
        b"[1]",
        b'{"text": "a\xf1o"}',
        b'{"text": "\\ud800"}',
        b'{"text": ""}',
        b'{"text": "dos"}',
    ]
    Path("in.jsonl").write_bytes(b"\n".join(lines))
    for _ in range(2):  # a finished job tells the same when it is run again
        error = served("score", "in.jsonl", "-o", output, status=3).err
        assert f"rejected 7 rows, kept in {output}.rejects; the first is in.jsonl, line 2" in error
    uno, empty, dos = load(output)
    assert [uno["perplexity"], dos["perplexity"]] == close_to(client.perplexity(["uno", "dos"]))
    assert (empty["perplexity"], empty["n_tokens"]) == (None, 0)
    reasons = {2: "broken JSON", 4: "not None", 5: 'no field "text"', 6: "not int"}
    reasons |= {7: "not a JSON object", 8: "--encoding", 9: "surrogate"}
    for reject, (line, reason) in zip(load(f"{output}.rejects"), reasons.items(), strict=True):
        assert (reject["file"], reject["line"]) == ("in.jsonl", line)
        assert reason in reject["reason"]
        assert reject["content"] == lines[line - 1].decode(errors="backslashreplace")
    save("in.jsonl", corpus(1))
    served("score", "in.jsonl", "-o", output, "--overwrite")
    assert not Path(f"{output}.rejects").exists()


def test_printed_rows_have_a_rejects_file_too(served):
    Path("in.csv").write_text('id,text\n1,"two\nlines"\n2,an, unquoted comma\n3\n')
    result = served("score", "in.csv", status=3)
    assert column(result.rows, "id") == ["1"]
    rejects = load(re.search(r"kept in (\S+);", result.err)[1])
    assert column(rejects, "line") == [4, 5]
    assert rejects[0]["content"] == "2,an, unquoted comma"


def test_shards_before_an_unreadable_one_are_completed(served):
    save("raw/a.jsonl", corpus(5))
    Path("raw/b.parquet").write_text("damaged")
    assert "raw/b.parquet" in served("score", "raw", "-o", "out", status=1).err
    assert len(load("out/a.jsonl")) == 5


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nested_fields_and_scoring_options(served, client, suffix):
    texts = ["el río baja de la cordillera " * 40, "sol"]
    save(f"in.{suffix}", [{"chat": [{"say": "hola"}, {"say": text}]} for text in texts])
    fields = ("--text-field", "chat.1.say", "--context-field", "chat.0.say")
    rows = served("score", f"in.{suffix}", *fields, "--stride", 8, "--max-tokens", 150).rows
    expected = client.perplexity(texts, contexts="hola", stride=8, max_tokens=150)
    assert column(rows, "perplexity") == close_to(expected)
    assert column(rows, "truncated") == [True, False]


def test_one_text_a_file(served, client):
    Path("books").mkdir()
    Path("books/a.md").write_bytes("\ufeffuno\r\ndos".encode())
    Path("books/b.txt").write_text("três", "utf-8")
    served("score", "books", "--whole-files", "-o", "out.jsonl")
    rows = load("out.jsonl")
    assert column(rows, "path") == ["books/a.md", "books/b.txt"]
    assert column(rows, "perplexity") == close_to(client.perplexity(["uno\ndos", "três"]))


def test_wrong_options_show_before_any_server_is_started(wayra):
    save("snli.jsonl", [{"premise": "a", "hypothesis": "b", "label": 0}])
    absent = ("--model", "./absent")
    assert "absent" in wayra("score", "snli.jsonl", "--text-field=premise", *absent, status=1).err
    assert "--text-field" in wayra("score", "snli.jsonl", *absent, status=1).err
    assert "--prefix predicted_" in wayra("nli", "snli.jsonl", *absent, status=1).err


def test_a_name_that_is_taken_late_is_noticed_too(served):
    save("in.jsonl", [{"text": "a", "pad": "x" * 600_000}, {"text": "b", "n_tokens": 1}])
    assert 'already has "n_tokens"' in served("score", "in.jsonl", status=1).err


@pytest.mark.parametrize("passages", [False, True])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_nli_gives_the_clients_verdicts(served, client, suffix, passages):
    pairs = [(row["premise"], row["hypothesis"]) for row in load(EXAMPLES / "pairs.jsonl")]
    pairs.append(("The bridge never closed. It was cold. The bridge closed.", "The bridge closed."))
    rows = [{"s1": first, "s2": second, "label": 1} for first, second in pairs]
    fields = ("--premise-field", "s1", "--hypothesis-field", "s2", "--prefix", "predicted_")
    flags = ["--passages"] * passages
    served("nli", save(f"in.{suffix}", rows), *fields, *flags, "-o", f"out.{suffix}")
    verdicts = client.nli(pairs, passages=passages)
    for found, row, verdict in zip(load(f"out.{suffix}"), rows, verdicts, strict=True):
        expected = json.loads(json.dumps(dataclasses.asdict(verdict)))
        assert {name: found.pop(name) for name in row} == row
        assert found == {f"predicted_{name}": roughly(value) for name, value in expected.items()}


def test_a_pair_that_the_server_refuses_is_a_reject(served):
    hypotheses = ["a", "word " * 5000, "b"]
    save("in.jsonl", [{"premise": "p", "hypothesis": each} for each in hypotheses])
    served("nli", "in.jsonl", "-o", "out.jsonl", status=3)
    assert column(load("out.jsonl"), "hypothesis") == ["a", "b"]
    assert "hypothesis" in load("out.jsonl.rejects")[0]["reason"]


def test_explain_shows_the_whole_text_and_none_of_its_controls(served, monkeypatch):
    whole = ["e\u0301", "👩🏽\u200d🔬", "🇵🇪", "🇧🇷", "ñ"]
    save("in.jsonl", [{"text": "".join(whole) + "\x1b]0;x\x07\r\x9b\u202e\nend"}])
    shown = "".join(whole) + r"\x1b]0;x\x07\r\x9b\u202e" + "\nend\n"
    plain = served("score", "in.jsonl", "--explain").out
    assert "\x1b" not in plain
    assert re.sub(r"\[(.*?)\|\d+\]", r"\1", plain, flags=re.DOTALL).endswith(shown)
    monkeypatch.setenv("FORCE_COLOR", "1")
    coloured = served("score", "in.jsonl", "--explain").out
    assert re.sub("\x1b\\[[0-9;]*m", "", coloured).endswith(shown)
    assert "\x1b[" in coloured and all(each in coloured for each in whole)


def test_explain_adds_up_the_tokens_of_one_character():
    bits = {(0, 1): [1], (1, 2): [2], (2, 3): [4, 3, 3], (3, 7): [9]}
    tokens = [Token(span, -n * math.log(2)) for span, each in bits.items() for n in each]
    score = Score(2.0, -1.0, 6, 1.0, True, tokens)
    assert explain.render("a 🌬 sol y", score, "here", colour=False) == (
        "here: perplexity 2.00, 6 tokens, truncated\n"
        "a [🌬|10] [sol|9] [2 more characters not scored]"
    )


def test_a_sample_is_drawn_evenly_from_all_inputs_and_times_the_whole(served):
    rows = [{"id": n, "text": f"el río {n}"} for n in range(4000)]
    save("raw/a.jsonl", rows[:3000])
    save("raw/b.parquet", rows[3000:])
    first = served("score", "raw", "--sample", 400)
    ids = column(first.rows, "id")
    assert len(set(ids)) == 400 and ids == sorted(ids)
    assert all(70 < sum(n // 1000 == part for n in ids) < 130 for part in range(4))
    assert "all 4,000 rows would take about 0:" in first.err
    served("score", "raw", "--sample", 400, "-o", "out")
    assert column(load("out/a.jsonl") + load("out/b.parquet"), "id") == ids
    assert "--sample" in served("score", "raw", "-o", "out", status=1).err
    assert len(served("score", "raw/b.parquet", "--sample", 5000).rows) == 1000


@pytest.mark.parametrize(("seconds", "pace"), [(1, "5 rows a second"), (12, "2.4 s a row")])
def test_a_slow_job_gives_its_seconds_for_a_row(capsys, seconds, pace):
    _print_rate({"rows": 5}, 0, seconds, None)
    assert pace in capsys.readouterr().err


@pytest.mark.slow
def test_the_rate_of_a_sample_leaves_out_the_search_for_it(served, monkeypatch):
    read = readers.read

    def slowly(*arguments):
        time.sleep(2)
        return read(*arguments)

    monkeypatch.setattr(readers, "read", slowly)
    said = served("score", save("a.jsonl", [{"text": "el río"}] * 9), "--sample", 2).err
    assert float(re.search(r"took ([\d.]+) s", said)[1]) < 2


@pytest.mark.slow
@pytest.mark.parametrize(("output", "resumes"), [("out/", True), ("-", False)])
def test_a_server_that_goes_away_is_no_wrong_address(
    wayra, repository, monkeypatch, output, resumes
):
    source, run = save("a.jsonl", [{"text": "el río"}]), processes.run
    with Server("--repository", repository) as server:

        def without_it(*arguments):
            server.process.terminate()
            server.process.wait()
            run(*arguments)

        monkeypatch.setattr(processes, "run", without_it)
        result = wayra("score", source, "--url", server.url, "--timeout=2", "-o", output, status=1)
    assert "has stopped answering" in result.err
    assert ("same command again" in result.err) == resumes
