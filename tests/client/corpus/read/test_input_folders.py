"""Reading folders as other programs leave them: with working files, partitions and bad files."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import column, load, save

KEEP_ALL = ("--min", 0)  # With this rule, `wayra filter` only converts the rows.
ROWS = [{"id": n, "perplexity": n + 1} for n in range(4)]


@pytest.mark.parametrize("argument", ["raw", "raw/**/*.json*", "raw/*"])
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
def test_what_is_not_data_is_left_out_with_a_note(wayra, argument, name):
    save("raw/_2020/_part-0.jsonl", ROWS)
    Path("raw", name).parent.mkdir(parents=True, exist_ok=True)
    Path("raw", name).write_text('{"perplexity": 9}')
    result = wayra("filter", argument, *KEEP_ALL)
    assert result.rows == ROWS
    assert name in result.err
    assert wayra("filter", f"raw/{name}", *KEEP_ALL).rows == [{"perplexity": 9}]


@pytest.mark.parametrize(
    "argument", ["lake", "lake/t/*/*.parquet", "lake/t/a=1", "lake/t/a=1/0.parquet"]
)
@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        (".hoodie/a", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused(wayra, argument, log, name):
    save("lake/t/a=1/0.parquet", ROWS)
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).touch()
    assert f"{name} table" in wayra("filter", argument, *KEEP_ALL, status=1).err
    assert column(wayra("filter", argument, *KEEP_ALL, "--ignore-table-log").rows, "id") == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv"])
def test_hive_partitions_are_fields(wayra, suffix):
    for folder in ("lang=es/year=2020/n=007", "lang=p%2Ft/year=__HIVE_DEFAULT_PARTITION__/n=8"):
        save(f"raw/{folder}/0.{suffix}", ROWS)
    rule = ("--by", "lang", "--max-percentile", 25)
    wayra("filter", "raw", *KEEP_ALL, "-o", "out")
    rows = wayra("filter", "out", *rule).rows
    partitions = [(row["lang"], row["year"], row["n"]) for row in rows]
    assert partitions == [("es", 2020, "007"), ("p/t", None, "8")]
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
    assert wayra("filter", "raw", *KEEP_ALL).rows == rows


@pytest.mark.parametrize("argument", ["raw", "raw/*", "raw/**/*.jsonl"])
@pytest.mark.timeout(30)
def test_links_that_loop(wayra, argument):
    save("raw/in/a.jsonl", ROWS)
    save("beside.jsonl", ROWS)
    for name, target in {"latest": ".", "current": ".", "in/up": "../.."}.items():
        Path("raw", name).symlink_to(target)
    assert wayra("filter", argument, *KEEP_ALL).rows == ROWS


def test_a_folder_of_datasets(wayra):
    table = pa.Table.from_pylist(ROWS)
    Path("raw/train").mkdir(parents=True)
    for name in ("data-00000-of-00001", "data-00000-of-00002", "cache-0123456789abcdef"):
        with pa.ipc.new_stream(f"raw/train/{name}.arrow", table.schema) as writer:
            writer.write_table(table, 3)
    state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
    for name in ("train/state.json", "train/dataset_info.json", "dataset_dict.json"):
        Path("raw", name).write_text(json.dumps(state, indent=2))
    wayra("filter", "raw", *KEEP_ALL, "-o", "out")
    assert [path.name for path in Path("out/train").glob("d*")] == ["data-00000-of-00001.parquet"]
    assert wayra("filter", "out", *KEEP_ALL).rows == ROWS
    Path("raw/train/data-00000-of-00001.arrow").unlink()
    assert "00001.arrow, which is gone" in wayra("filter", "raw", *KEEP_ALL, status=1).err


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
    assert len(served("filter", "out", *KEEP_ALL).rows) == 9 + entry["after"]
    for name in ("a.jsonl.xz", "b.parquet", "c.jsonl"):
        save(f"raw/{name}", rows)
    assert "9 rows came from an earlier run" in served(*command).err
    assert len(served("filter", "out", *KEEP_ALL).rows) == 36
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
