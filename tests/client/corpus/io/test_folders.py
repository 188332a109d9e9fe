"""Folders as other programs leave them, and what a folder of shards must be to them."""

import json
import os
import shutil
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from shards import column, load, save

ALL = ("--min", 0)
TO_PARQUET = ("-o", "out", "--output-format", "parquet")
ROWS = [{"id": n, "perplexity": n + 1} for n in range(4)]


@pytest.mark.parametrize("given", ["raw", "raw/**/*.json*", "raw/*"])
@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/attempt_1/part-1.jsonl",
        "day/_temporary/part-1.jsonl",
        "_tmp.-ext-10000/part-1.jsonl",
        "__MACOSX/part-1.jsonl",
        "dataset_infos.json",
    ],
)
def test_what_is_not_data_is_left_out_with_a_note(wayra, given, name):
    save("raw/_2020/_part-0.jsonl", ROWS)
    Path("raw", name).parent.mkdir(parents=True, exist_ok=True)
    Path("raw", name).write_text('{"perplexity": 9}')
    result = wayra("filter", given, *ALL)
    assert result.rows == ROWS
    assert name in result.err
    assert wayra("filter", f"raw/{name}", *ALL).rows == [{"perplexity": 9}]


@pytest.mark.parametrize(
    "given", ["lake", "lake/t/*/*.parquet", "lake/t/a=1", "lake/t/a=1/0.parquet"]
)
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused(wayra, given, log, name):
    save("lake/t/a=1/0.parquet", ROWS)
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).touch()
    assert f"{name} table" in wayra("filter", given, *ALL, status=1).err
    assert column(wayra("filter", given, *ALL, "--ignore-table-log").rows, "id") == [0, 1, 2, 3]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_hive_partitions_are_fields(wayra, suffix):
    for folder in ("lang=es/year=2020/n=007", "lang=p%2Ft/year=__HIVE_DEFAULT_PARTITION__/n=8"):
        save(f"raw/{folder}/0.{suffix}", ROWS)
    rule = ("--by", "lang", "--max-percentile", 25)
    wayra("filter", "raw", *ALL, "-o", "out")
    rows = wayra("filter", "out", *rule).rows
    found = [(row["lang"], row["year"], row["n"]) for row in rows]
    assert found == [("es", 2020, "007"), ("p/t", None, "8")]
    name = f"lang=es/year=2020/n=007/0.{suffix}"
    assert load(f"out/{name}") == load(f"raw/{name}")
    wayra("filter", "raw/lang=e*", *rule, "-o", "one.parquet")
    assert column(load("one.parquet"), "lang") == ["es"]
    if suffix == "parquet":
        assert pq.read_table("out")["lang"].to_pylist() == ["es"] * 4 + ["p/t"] * 4


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_rows_own_field_goes_before_its_folders(wayra, suffix):
    rows = [{"lang": "pt", "perplexity": 1}]
    save(f"raw/lang=es/0.{suffix}", rows)
    assert wayra("filter", "raw", *ALL).rows == rows


@pytest.mark.parametrize("given", ["raw", "raw/*", "raw/**/*.jsonl"])
@pytest.mark.timeout(30)
def test_links_that_loop(wayra, given):
    save("raw/in/a.jsonl", ROWS)
    save("beside.jsonl", ROWS)
    for name, target in {"latest": ".", "current": ".", "in/up": "../.."}.items():
        Path("raw", name).symlink_to(target)
    assert wayra("filter", given, *ALL).rows == ROWS


def test_a_folder_of_datasets(wayra):
    table = pa.Table.from_pylist(ROWS)
    Path("raw/train").mkdir(parents=True)
    for name in ("data-00000-of-00001", "data-00000-of-00002", "cache-0123456789abcdef"):
        with pa.ipc.new_stream(f"raw/train/{name}.arrow", table.schema) as writer:
            writer.write_table(table, 3)
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    for name in ("train/state.json", "train/dataset_info.json", "dataset_dict.json"):
        Path("raw", name).write_text(json.dumps(state, indent=2))
    wayra("filter", "raw", *ALL, "-o", "out")
    assert [path.name for path in Path("out/train").glob("d*")] == ["data-00000-of-00001.parquet"]
    assert wayra("filter", "out", *ALL).rows == ROWS
    Path("raw/train/data-00000-of-00001.arrow").unlink()
    assert "00001.arrow, which is gone" in wayra("filter", "raw", *ALL, status=1).err


def unlike_shards():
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
    expected, out = unlike_shards(), f"{store}{tmp_path}/out"
    command = ("filter", "raw", *ALL, "-o", out, "--output-format", "parquet")
    wayra(*command)
    fs, path = fsspec.url_to_fs(out)
    assert ds.dataset(path, filesystem=fs).to_table().to_pylist() == expected
    before = fs.ls(path, detail=True)
    wayra(*command)
    assert fs.ls(path, detail=True) == before
    assert len(wayra("filter", out, "--max-percentile", 50).rows) == 1


@pytest.mark.parametrize("step", ["_save", "_publish"])
def test_a_stop_while_a_shard_is_widened(wayra, monkeypatch, step):
    expected = unlike_shards()
    with monkeypatch.context() as patch:
        patch.setattr("wayra.corpus.run.job.give_one_schema", lambda _: None)
        wayra("filter", "raw", *ALL, *TO_PARQUET)
    assert len(wayra("filter", "out", "--max-percentile", 50).rows) == 1
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(f"wayra.corpus.write.shard.Shard.{step}", lambda *_: 1 / 0)
        wayra("filter", "raw", *ALL, *TO_PARQUET)
    wayra("filter", "raw", *ALL, *TO_PARQUET)
    assert ds.dataset("out").to_table().to_pylist() == expected


@pytest.mark.parametrize("ids", [(1, "b"), (2**60 + 1, 0.5), (-1, 2**63)])
def test_shards_that_no_schema_holds_keep_their_values(wayra, ids):
    for number, each in enumerate(ids):
        save(f"raw/{number}.jsonl", [{"id": each, "perplexity": 1}])
    assert 'one schema: "id" changes its type' in wayra("filter", "raw", *ALL, *TO_PARQUET).err
    assert column(wayra("filter", "out", *ALL).rows, "id") == list(ids)


def test_another_dumps_shard_of_the_same_name(wayra):
    for month, rows in {"january": ROWS[:2], "february": ROWS[2:]}.items():
        os.utime(save(f"{month}/part-0.jsonl", rows), (9, 9))  # one name, size and time
    wayra("filter", "january", *ALL, "-o", "out")
    for time in (9, 10):
        os.utime("february/part-0.jsonl", (time, time))
        error = wayra("filter", "february", *ALL, "-o", "out", status=1).err
        assert "holds the rows of january/part-0.jsonl" in error and "--overwrite" not in error
    wayra("filter", "february", *ALL, "-o", error.split()[-1])
    assert wayra("filter", "out", *ALL).rows == ROWS[2:] + ROWS[:2]
    written = Path("out/part-0.jsonl").stat().st_mtime_ns
    wayra("filter", shutil.copytree("january", "copy"), *ALL, "-o", "out/part-0.jsonl")
    assert Path("out/part-0.jsonl").stat().st_mtime_ns == written


def test_brackets_on_an_object_store(wayra, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put_file(save("a.jsonl", ROWS), f"{url}/raw[1]/a[2].jsonl")
    for _ in range(2):
        wayra("filter", f"{url}/raw[1]", *ALL, "-o", f"{url}/out[3]")
    assert wayra("filter", f"{url}/out[3]", *ALL).rows == ROWS
    wayra("report", f"{url}/out[3]", "-o", f"{url}/out[3]/r[4].html")
    names = [Path(path).name for path in store.find(f"{url}/out[3]")]
    assert names == ["a[2].jsonl.record", "a[2].jsonl", "r[4].html"]


def test_bad_files_are_recorded_and_tried_again(served):
    rows = [{"text": "sol", "pad": f"{n}" * 200_000} for n in range(9)]
    for name in ("a.jsonl.xz", "d.jsonl"):
        save(f"raw/{name}", rows)
    Path("raw/a.jsonl.xz").write_bytes(Path("raw/a.jsonl.xz").read_bytes()[:-60])
    Path("raw/b.parquet").write_text("not parquet at all")
    Path("raw/c.jsonl").symlink_to("nowhere")
    command = ("score", "raw", "-o", "out")
    assert "can't read raw/a.jsonl.xz" in served(*command, status=1).err
    assert "skipped 3 bad files" in served(*command, "--skip-bad-files", status=3).err
    (entry,) = load("out/a.jsonl.xz.rejects")
    assert entry["file"] == "raw/a.jsonl.xz" and "can't read" in entry["reason"]
    assert 0 < entry["after"] == len(load("out/a.jsonl.xz")) < 9
    assert column(load("out/b.parquet.rejects"), "after") == [0]
    assert len(served("filter", "out", *ALL).rows) == 9 + entry["after"]
    for name in ("a.jsonl.xz", "b.parquet", "c.jsonl"):
        save(f"raw/{name}", rows)
    assert "9 rows came from an earlier run" in served(*command).err
    assert len(served("filter", "out", *ALL).rows) == 36
    assert not list(Path("out").glob("*.rejects"))


def test_a_bad_file_is_skipped_in_both_passes(wayra):
    save("raw/b.jsonl", ROWS)
    Path("raw/a.jsonl.gz").write_text("not gzip")
    error = wayra("report", "raw", "--skip-bad-files", status=3).err
    assert error.count("skipped a bad file: can't read raw/a.jsonl.gz") == 1
    assert "wrote report.html" in error


def test_whole_files_that_are_not_text_are_rejected(served):
    contents = {"a.png": b"\x89PNG", "b.txt": b"sol", "c.txt": b"a\xf1o", "d.gz": b"no", "e": b"\0"}
    Path("raw").mkdir()
    for name, content in contents.items():
        Path("raw", name).write_bytes(content)
    served("score", "raw", "--whole-files", "-o", "out.jsonl", status=3)
    assert column(load("out.jsonl"), "path") == ["raw/b.txt"]
    assert column(load("out.jsonl.rejects"), "content") == [
        "raw/a.png",
        "raw/c.txt",
        "raw/d.gz",
        "raw/e",
    ]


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
    assert '"x" changes its type' in wayra("filter", "raw", *ALL, "-o", "out").err
    for number in range(2):
        given, written = (pq.read_table(f"{each}/{number}.parquet") for each in ("raw", "out"))
        assert given.equals(written)
