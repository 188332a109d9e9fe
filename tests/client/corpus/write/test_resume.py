"""A job that is stopped at any moment resumes, and never mixes its rows with another job's."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock

from shards import column, corpus, load, save

# The real command, but with a checkpoint after every write, so that a short job has many.
ALWAYS_CHECKPOINT = (
    "import sys, wayra.cli, wayra.corpus.write.shard as shard; "
    "shard._CHECKPOINT_SECONDS = 0; sys.exit(wayra.cli.main())"
)


def start(*args, prelude=""):
    """Start the command in a new process, which first runs the Python code in `prelude`."""
    return subprocess.Popen(
        [sys.executable, "-c", prelude + ALWAYS_CHECKPOINT, *args], stderr=subprocess.PIPE
    )


def record(output):
    """Return an output's resume record as it is stored, or a blank one before it exists."""
    path = Path(".wayra", f"{output}.record")
    return json.loads(path.read_text()) if path.exists() else {"place": 0, "complete": False}


def assert_same_rows(path, expected_path):
    """Assert that two files hold the same rows, with scores that differ only by rounding."""
    actual = load(path)
    expected = load(expected_path)
    for name in expected[0].keys() - {"perplexity", "log_likelihood", "bits_per_byte"}:
        assert column(actual, name) == column(expected, name)
    scores = [list(map(float, column(rows, "perplexity"))) for rows in (actual, expected)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "output"), [("in.jsonl.gz", "out.jsonl.zst"), ("in.parquet", "out.parquet")]
)
def test_killed_again_and_again_it_equals_one_run(served, source, output):
    rows = corpus(15_000)
    for row in rows[::1000]:
        row["text"] = None
    save(source, rows)
    whole = served("score", source, "-o", f"whole-{output}", status=3)
    for goal in (2000, 8000):
        with start("score", source, "-o", output) as process:
            while record(output)["place"] < goal:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.002)
            process.kill()
        assert not Path(output).exists()
        with Path(".wayra", f"{output}.rows").open("ab") as journal:
            journal.write(b"half a write")
    done = record(output)["counts"]["rows"]
    resumed = served("score", source, "-o", output, status=3)
    assert f"{done:,} rows came from an earlier run" in resumed.err
    assert resumed.err.splitlines()[0] == whole.err.splitlines()[0]
    assert_same_rows(output, f"whole-{output}")
    assert load(f"{output}.rejects") == load(f"whole-{output}.rejects")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "output"),
    [("in.csv", "out.csv"), ("in.jsonl", "out.parquet"), ("in.txt", "out.jsonl")],
)
def test_after_a_full_disk_it_carries_on(served, source, output):
    rows = corpus(3000)
    if source == "in.txt":
        Path(source).write_text("\n\n".join(column(rows, "text")), "utf-8")
    else:
        save(source, rows)
    served("score", source, "-o", f"whole-{output}")
    limit = record(f"whole-{output}")["rows_bytes"] - 100
    # Set by the child, since a preexec_fn would fork this process along with its running gRPC.
    fill_disk = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, ({limit}, {limit})); "
    with start("score", source, "-o", output, prelude=fill_disk) as process:
        error = process.communicate()[1].decode()
    assert process.returncode == 1
    assert re.fullmatch(f"wayra: error: can't write {output}: .* same command carries on\n", error)
    assert not Path(output).exists()
    assert "came from an earlier run" in served("score", source, "-o", output).err
    assert_same_rows(output, f"whole-{output}")


@pytest.mark.slow
@pytest.mark.parametrize("begun_on_the_server", [True, False])
def test_a_job_begun_one_way_resumes_the_other(
    wayra, server, repository, client, begun_on_the_server
):
    rows = corpus(3000)
    save("in.jsonl", rows)
    ways = [("--url", server.url), ("--in-process", "--repository", str(repository))]
    begun, resumed = ways if begun_on_the_server else ways[::-1]
    job = ("score", "in.jsonl", "-o", "out.jsonl")
    fill_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (300_000, 300_000)); "
    with start(*job, *begun, prelude=fill_disk) as process:
        assert b"same command carries on" in process.communicate()[1]
    done = record("out.jsonl")["counts"]["rows"]
    assert 0 < done < len(rows)

    assert f"{done:,} rows came from an earlier run" in wayra(*job, *resumed).err
    written = load("out.jsonl")
    assert [{name: row[name] for name in rows[0]} for row in written] == rows
    expected = client.perplexity(column(rows, "text"))
    assert column(written, "perplexity") == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_stop_at_every_step_of_finishing(served, monkeypatch, suffix):
    rows = [*corpus(3), {"id": "bad", "lang": "es", "text": None}]
    save("in.jsonl", rows)
    served("score", "in.jsonl", "-o", f"whole.{suffix}", status=3)
    for step in itertools.count():
        calls = itertools.count()
        output = f"out{step}.{suffix}"

        def failing(real, calls=calls, step=step):
            def call(*args, **options):
                if next(calls) >= step:
                    raise SystemExit
                return real(*args, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing(os.fsync))
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, failing(getattr(Path, name)))
            try:
                served("score", "in.jsonl", "-o", output, status=3)
                break
            except SystemExit:
                pass
        if Path(output).exists():
            assert_same_rows(output, f"whole.{suffix}")
        served("score", "in.jsonl", "-o", output, status=3)
        assert_same_rows(output, f"whole.{suffix}")
        assert column(load(f"{output}.rejects"), "line") == [4]
    assert step >= 7


@pytest.mark.parametrize("finished", [True, False])
def test_a_change_is_noticed(served, monkeypatch, finished):
    command = ("score", save("in.jsonl", corpus(5)), "-o", "out.jsonl")
    with monkeypatch.context() as patch:
        if not finished:
            patch.setattr("wayra.corpus.write.shard._CHECKPOINT_SECONDS", 0)
            patch.setattr("wayra.corpus.read.sources.Source.has_changed", lambda _: True)
        served(*command, status=0 if finished else 1)
    assert record("out.jsonl")["complete"] == finished
    assert ("not finished" in served("score", ".", "--prefix", "x").err) != finished
    for option in (("--max-tokens", "2"), ("--text-field", "lang"), ("--prefix", "x")):
        assert option[0] in served(*command, *option, status=1).err
    stored = Path(".wayra/out.jsonl.record")
    original = stored.read_text()
    for old, new, message in (
        (record("out.jsonl")["settings"]["model"], "0a0a", "with model 0a0a"),
        ('"version": 1', '"version": 2', "later release"),
    ):
        stored.write_text(original.replace(old, new))
        assert message in served(*command, status=1).err
    stored.write_text(original)
    changed = corpus(7, seed=1)
    save("in.jsonl", changed)
    assert "in.jsonl has changed" in served(*command, status=1).err
    served(*command, "--overwrite")
    assert column(load("out.jsonl"), "text") == column(changed, "text")


def test_finished_shards_are_left_alone_and_missing_ones_made(served):
    for name in "abc":
        save(f"raw/{name}.jsonl", corpus(4))
    served("score", "raw", "-o", "out")
    written = Path("out/a.jsonl").stat().st_mtime_ns
    Path("out/b.jsonl").unlink()
    Path("out/c.jsonl").write_text("")
    assert "c.jsonl has changed" in served("score", "raw", "-o", "out", status=1).err
    served("score", "raw", "-o", "out", "--overwrite")
    assert Path("out/a.jsonl").stat().st_mtime_ns == written
    assert_same_rows("out/b.jsonl", "out/a.jsonl")
    assert_same_rows("out/c.jsonl", "out/a.jsonl")


def test_a_record_may_gain_fields(served):
    save("in.jsonl", corpus(4))
    served("score", "in.jsonl", "-o", "out.jsonl")
    written = Path("out.jsonl").stat().st_mtime_ns
    Path(".wayra/out.jsonl.record").write_text(json.dumps(record("out.jsonl") | {"later": 1}))
    served("score", "in.jsonl", "-o", "out.jsonl")
    assert Path("out.jsonl").stat().st_mtime_ns == written


def test_an_input_is_not_doubled_in_a_folder(served):
    for lang in ("es", "pt"):
        save(f"raw/{lang}/1.jsonl", corpus(2))
    served("score", "raw", "-o", "out")
    for more in (["raw/es/*.jsonl"], ["raw", "--output-format", "csv", "--overwrite"]):
        error = served("score", *more, "-o", "out", status=1).err
        assert "out/es/1.jsonl already holds the rows of raw/es/1.jsonl" in error
    Path("raw").rename("moved")
    assert "already holds" in served("score", "moved/es", "-o", "out", status=1).err
    assert len(served("filter", "out", "--min", 0).rows) == 4


def test_shards_made_otherwise_are_not_mixed_in(served):
    served("score", save("raw/a.jsonl", corpus(2)), "-o", "out")
    shared = served("score", save("raw/b.csv", corpus(2)), "-o", "out")
    assert "out also holds 1 shard from other inputs" in shared.err
    assert "not compare" not in served("filter", "out", "--min", 0).err
    Path("raw/b.csv").unlink()
    command = ("score", "raw", "--max-tokens", 3, "--overwrite", "-o")
    assert "out/b.csv was made with no --max-tokens" in served(*command, "out", status=1).err
    served(*command, "out/a.jsonl")
    for reader in (("filter", "out", "--min", 0), ("report", "out")):
        assert "--max-tokens 3, and out/b.csv with none" in served(*reader).err
    Path("out/b.csv").unlink()
    served(*command, "out")


def test_two_runs_never_write_one_shard(served):
    Path(".wayra").mkdir()
    with FileLock(".wayra/out.jsonl.lock"):
        result = served("score", save("in.jsonl", corpus(1)), "-o", "out.jsonl", status=1)
    assert "another run is writing out.jsonl" in result.err
