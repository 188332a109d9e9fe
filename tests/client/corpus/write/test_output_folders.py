"""A folder of shards, which are a job's output files, has one schema and mixes no inputs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from shards import column, save
from wayra.corpus.run import job

KEEP_ALL = ("--min", 0)  # With this rule, `wayra filter` only converts the rows.
TO_PARQUET = ("-o", "out", "--output-format", "parquet")
ROWS = [{"id": n, "perplexity": n + 1} for n in range(4)]


def save_differing_inputs():
    """Save inputs with differing fields and types, and return their rows under one schema."""
    one = {"title": None, "weight": 1, "hash": 1, "meta": {}, "tags": [], "perplexity": 1}
    two = {"title": "a", "weight": 0.5, "hash": 2**63, "meta": {"a": 1}, "tags": [{"b": 2}]}
    two |= {"perplexity": 2, "new": True}
    save("raw/0.jsonl", [])
    save("raw/1.jsonl", [one])
    save("raw/2.jsonl", [two])
    save("raw/3.jsonl", [{"perplexity": -1}])
    return [one | {"meta": {"a": None}, "new": None}, two]


@pytest.mark.parametrize("store", ["", "memory://"])
def test_one_jobs_parquet_shards_have_one_schema(wayra, tmp_path, store):
    expected, out = save_differing_inputs(), f"{store}{tmp_path}/out"
    command = ("filter", "raw", *KEEP_ALL, "-o", out, "--output-format", "parquet")
    wayra(*command)
    fs, path = fsspec.url_to_fs(out)
    assert ds.dataset(path, filesystem=fs).to_table().to_pylist() == expected
    before = fs.ls(path, detail=True)
    wayra(*command)
    assert fs.ls(path, detail=True) == before
    assert len(wayra("filter", out, "--max-percentile", 50).rows) == 1


@pytest.mark.parametrize("step", ["save_record", "publish"])
def test_a_stop_while_a_shard_is_widened(wayra, monkeypatch, step):
    expected = save_differing_inputs()
    with monkeypatch.context() as patch:
        patch.setattr("wayra.corpus.run.job.unify_schemas", lambda _: None)
        wayra("filter", "raw", *KEEP_ALL, *TO_PARQUET)
    assert len(wayra("filter", "out", "--max-percentile", 50).rows) == 1
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(f"wayra.corpus.write.work_files.WorkFiles.{step}", lambda *_: 1 / 0)
        wayra("filter", "raw", *KEEP_ALL, *TO_PARQUET)
    wayra("filter", "raw", *KEEP_ALL, *TO_PARQUET)
    assert ds.dataset("out").to_table().to_pylist() == expected


@pytest.mark.parametrize("ids", [(1, "b"), (2**60 + 1, 0.5), (-1, 2**63)])
def test_shards_that_no_schema_holds_keep_their_values(wayra, ids):
    for number, row_id in enumerate(ids):
        save(f"raw/{number}.jsonl", [{"id": row_id, "perplexity": 1}])
    assert 'one schema: "id" changes its type' in wayra("filter", "raw", *KEEP_ALL, *TO_PARQUET).err
    assert column(wayra("filter", "out", *KEEP_ALL).rows, "id") == list(ids)


def test_another_dumps_shard_of_the_same_name(wayra):
    for month, rows in {"january": ROWS[:2], "february": ROWS[2:]}.items():
        os.utime(save(f"{month}/part-0.jsonl", rows), (9, 9))  # one name, size and time
    wayra("filter", "january", *KEEP_ALL, "-o", "out")
    for time in (9, 10):
        os.utime("february/part-0.jsonl", (time, time))
        error = wayra("filter", "february", *KEEP_ALL, "-o", "out", status=1).err
        assert "holds the rows of january/part-0.jsonl" in error and "--overwrite" not in error
    wayra("filter", "february", *KEEP_ALL, "-o", error.split()[-1])
    assert wayra("filter", "out", *KEEP_ALL).rows == ROWS[2:] + ROWS[:2]
    written = Path("out/part-0.jsonl").stat().st_mtime_ns
    wayra("filter", shutil.copytree("january", "copy"), *KEEP_ALL, "-o", "out/part-0.jsonl")
    assert Path("out/part-0.jsonl").stat().st_mtime_ns == written


def test_brackets_on_an_object_store(wayra, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put_file(save("a.jsonl", ROWS), f"{url}/raw[1]/a[2].jsonl")
    for _ in range(2):
        wayra("filter", f"{url}/raw[1]", *KEEP_ALL, "-o", f"{url}/out[3]")
    assert wayra("filter", f"{url}/out[3]", *KEEP_ALL).rows == ROWS
    wayra("report", f"{url}/out[3]", "-o", f"{url}/out[3]/r[4].html")
    names = [Path(path).name for path in store.find(f"{url}/out[3]")]
    assert names == ["README", "a[2].jsonl.record", "a[2].jsonl", "r[4].html"]


@pytest.mark.parametrize(
    "columns",
    [
        [
            pa.array([[{"at": 1}]], pa.list_(pa.struct({"at": pa.timestamp(u)})))
            for u in ("ns", "us")
        ],
        [pa.array(["a"]), pa.array([b"a"])],
    ],
)
def test_one_schema_changes_no_value(wayra, columns):
    Path("raw").mkdir()
    for number, values in enumerate(columns):
        pq.write_table(pa.table({"x": values, "perplexity": [1]}), f"raw/{number}.parquet")
    assert '"x" changes its type' in wayra("filter", "raw", *KEEP_ALL, "-o", "out").err
    for number in range(2):
        original = pq.read_table(f"raw/{number}.parquet")
        assert original.equals(pq.read_table(f"out/{number}.parquet"))


def test_a_map_never_loses_its_keys_to_a_struct(wayra):
    maps = pa.array([[("b", "kept")]], pa.map_(pa.string(), pa.string()))
    save("raw/0.parquet", [{"meta": {"a": "x"}, "perplexity": 1}])
    pq.write_table(pa.table({"meta": maps, "perplexity": [1]}), "raw/1.parquet")
    assert '"meta" changes its type' in wayra("filter", "raw", *KEEP_ALL, "-o", "out").err
    assert pq.read_table("out/1.parquet")["meta"].to_pylist() == [[("b", "kept")]]


@pytest.mark.parametrize(
    ("second_job", "refusal"),
    [
        (("raw/a.jsonl", *KEEP_ALL, "--output-format", "parquet"), "would double them"),
        (("raw/b.jsonl", "--min", 2), "another run is writing out with"),
        (("raw/b.jsonl", *KEEP_ALL), None),
    ],
)
def test_a_job_that_starts_while_another_has_written_nothing(
    wayra, monkeypatch, second_job, refusal
):
    save("raw/a.jsonl", ROWS)
    save("raw/b.jsonl", ROWS)
    run = job.run

    def run_after_the_second_job(*args):
        monkeypatch.setattr(job, "run", run)
        result = wayra("filter", *second_job, "-o", "out", status=1 if refusal else 0)
        assert (refusal or "kept 4") in result.err
        run(*args)

    monkeypatch.setattr(job, "run", run_after_the_second_job)
    wayra("filter", "raw/a.jsonl", *KEEP_ALL, "-o", "out")
    assert len(wayra("filter", "out", *KEEP_ALL).rows) == (4 if refusal else 8)
    assert not list(Path("out/.wayra").glob("*.claim"))


def test_the_claim_of_a_killed_job_stops_no_other(wayra):
    save("raw/a.jsonl", ROWS)
    code = (
        "import os; from wayra import cli; from wayra.corpus.run import job;"
        "job.run = lambda *_: os._exit(9); cli.main(['filter', 'raw', '--min=3', '-o', 'out'])"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert list(Path("out/.wayra").glob("*.claim"))
    wayra("filter", "raw", *KEEP_ALL, *TO_PARQUET)
    assert wayra("filter", "out", *KEEP_ALL).rows == ROWS


def test_jobs_that_share_no_locks_notice_each_other_at_the_end(wayra, monkeypatch, tmp_path):
    save("raw/a.jsonl", ROWS)
    command = ("filter", "raw", *KEEP_ALL, "-o", f"memory://{tmp_path.name}/out")
    run = job.run

    def run_after_another_machine(*args):
        monkeypatch.setattr(job, "run", run)
        with monkeypatch.context() as patch:
            patch.setenv("WAYRA_CACHE", "another machine's")
            wayra(*command, "--output-format", "parquet")
        run(*args)

    monkeypatch.setattr(job, "run", run_after_another_machine)
    assert "a.parquet already holds the rows of raw/a.jsonl" in wayra(*command, status=1).err
