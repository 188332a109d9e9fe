"""An upgrade in the middle of a corpus loses no work, and one after it repeats none."""

import json
import random
import re
import signal
from dataclasses import dataclass

import pytest

from release.releases import PROGRAMS, assert_kept, main
from shards import corpus, load, save


def texts(count):
    rows = corpus(count)
    for row in rows[1::500]:
        row["text"] = None
    return rows


def pairs(count):
    return [{"id": row["id"], "premise": row["text"], "hypothesis": "sol"} for row in texts(count)]


def scores(count):
    pick = random.Random(0)
    return [row | {"perplexity": pick.uniform(5, 500), "n_tokens": 9} for row in corpus(count)]


@dataclass(frozen=True)
class Job:
    command: str
    rows: list[dict]
    source: str
    output: str

    @property
    def served(self):
        return not self.command.startswith("filter")

    @property
    def status(self):
        return 3 if self.served else 0  # done, but with rejected rows

    def arguments(self, out, server):
        url = ["--url", server.url] if self.served else []
        return [*self.command.split(), "raw", "-o", out, "--output-format", self.output, *url]


JOBS = {
    "score to jsonl": Job("score", texts(2600), "jsonl", "jsonl"),
    "score to parquet": Job(
        "score --max-tokens 8 --stride 4 --prefix new_", texts(2600), "parquet", "parquet"
    ),
    "nli": Job("nli", pairs(2600), "jsonl.gz", "jsonl.zst"),
    "filter": Job(
        "filter --by lang --min 9 --max-percentile 80 --buckets", scores(9000), "jsonl", "jsonl"
    ),
}


def shards_in(folder):
    return {path.name: load(path) for path in folder.iterdir() if path.is_file()}


def stamps(paths):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.fixture(scope="module", params=JOBS)
def job(request):
    return JOBS[request.param]


@pytest.fixture(scope="module")
def folder(job, release_1, old_server, tmp_path_factory):
    """Three inputs in `raw/`, of which `b` is long, and release 1's whole run in `old/`."""
    folder = tmp_path_factory.mktemp("job")
    for name, rows in {"a": job.rows[:5], "b": job.rows[5:-5], "c": job.rows[-5:]}.items():
        save(folder / "raw" / f"{name}.{job.source}", rows)
    release_1.wayra(*job.arguments("old", old_server), cwd=folder, status=job.status)
    return folder


@pytest.fixture
def run_today(job, folder, server, monkeypatch, capfd):
    """Runs the job in this process, into the folder that is named, and returns its summary."""
    monkeypatch.chdir(folder)

    def run(out):
        status, said = main(job.arguments(out, server)), capfd.readouterr().err
        assert status == job.status, said
        return said

    return run


def test_a_half_done_job_is_carried_on(job, folder, release_1, old_server, run_today):
    out, command = folder / "out", job.arguments("out", old_server)
    release_1.run(PROGRAMS / "interrupted.py", *command, cwd=folder, status=-signal.SIGKILL)
    records = [json.loads(path.read_text()) for path in sorted(out.glob(".wayra/*.record"))]
    assert [record["complete"] for record in records] == [True, False]
    assert 0 < records[1]["place"] < len(job.rows) - 10
    finished = stamps(out.glob("a.*"))

    done = sum(record["counts"]["rows"] for record in records)
    assert re.search(rf"\b{done:,} rows .*earlier run", run_today("out"))
    assert stamps(out.glob("a.*")) == finished

    run_today("whole")
    found, whole = shards_in(out), shards_in(folder / "whole")
    assert_kept(whole, found)
    assert_kept(found, whole)
    assert_kept(shards_in(folder / "old"), found)


def test_a_finished_job_is_left_alone(job, folder, run_today):
    def written():
        return stamps(path for path in (folder / "old").iterdir() if path.is_file())

    before = written()
    assert {f"{name}.{job.output}" for name in "abc"} <= before.keys()
    run_today("old")
    assert written() == before
