"""Writing each format without changing a value, and without overwriting an input.

Most tests go through `wayra filter`, which needs no server. With `KEEP_ALL` it copies every row.
"""

import datetime
import decimal
import subprocess
import sys
from itertools import product
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import column, load, save

KEEP_ALL = ("--min", 0)
FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "parquet", "csv", "tsv.gz"]
ROWS = [
    {"id": "007", "text": 'Él dijo: "sí, ya";\nluego\tse fue', "perplexity": "12.5"},
    {"id": "8", "text": "coração 🌬\u2028\x00", "perplexity": "3"},
]


@pytest.mark.parametrize("output_format", FORMATS)
@pytest.mark.parametrize("input_format", FORMATS)
def test_any_format_becomes_any_other(wayra, input_format, output_format):
    wayra("filter", save(f"in.{input_format}", ROWS), *KEEP_ALL, "-o", f"out.{output_format}")
    assert load(f"out.{output_format}") == ROWS


@pytest.mark.slow
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_text_of_ten_megabytes(wayra, suffix):
    rows = [ROWS[0], {**ROWS[1], "text": 'ñ"\n, a' * 1_500_000}, ROWS[1]]
    wayra("filter", save(f"in.{suffix}", rows), *KEEP_ALL, "-o", f"out.{suffix}")
    assert load(f"out.{suffix}") == rows


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_output_with_no_rows_is_valid(wayra, suffix):
    wayra("filter", save("in.csv", ROWS), "--max", 0, "-o", f"out.{suffix}")
    assert load(f"out.{suffix}") == []
    assert wayra("filter", f"out.{suffix}", *KEEP_ALL).rows == []


@pytest.mark.parametrize(
    "name", ["out.XLSX", "out.jsonl.lz4", "out.arrow", "out.parquet.gz", "out.gz"]
)
def test_an_unsupported_suffix_makes_no_folder(wayra, name):
    command = ("filter", save("in.jsonl", ROWS), *KEEP_ALL, "-o")
    assert "can't write the format" in wayra(*command, name, status=1).err
    assert not Path(name).exists()
    for folder in (f"{name}/", "out.v2"):
        wayra(*command, folder)
        assert load(Path(folder, "in.jsonl")) == ROWS


def test_json_rows_keep_their_bytes(wayra):
    line = '{"n": 123456789012345678901234567890,"x":1.10, "y": NaN, "perplexity": 1e0'
    Path("in.jsonl").write_text(line + "}\n")
    assert wayra("filter", "in.jsonl", "--buckets").out == line + ',"bucket":"head"}\n'


def test_parquet_keeps_its_types(wayra):
    table = pa.table(
        {
            "perplexity": pa.array([2], pa.float32()),
            "small": pa.array([1], pa.int8()),
            "lang": pa.array(["es"]).dictionary_encode(),
            "when": pa.array([datetime.datetime(2024, 1, 2)], pa.timestamp("ms", "UTC")),
            "price": [decimal.Decimal("1.50")],
            "raw": [b"\xff"],
            "meta": [{"tags": ["a"]}],
            "span": [[0, 4]],
            "fine": pa.array([1], pa.timestamp("ns")),
        },
        metadata={"made by": "a test"},
    )
    pq.write_table(table, "in.parquet")
    wayra("filter", "in.parquet", "--buckets", "-o", "out.parquet")
    written = pq.read_table("out.parquet")
    assert written.drop_columns("bucket").equals(pq.read_table("in.parquet"), check_metadata=True)
    assert wayra("filter", "in.parquet", *KEEP_ALL).rows == [
        {
            "perplexity": 2.0,
            "small": 1,
            "lang": "es",
            "when": "2024-01-02T00:00:00+00:00",
            "price": "1.50",
            "raw": "/w==",
            "meta": {"tags": ["a"]},
            "span": [0, 4],
            "fine": "1970-01-01T00:00:00.000000001",
        }
    ]


def test_json_lines_spell_timestamps_and_durations_alike_at_any_depth(wayra):
    times = {
        "when": datetime.datetime(2024, 1, 2, 3, 4, 5, tzinfo=datetime.UTC),
        "took": datetime.timedelta(days=1, seconds=5),
    }
    spelled = {"when": "2024-01-02T03:04:05+00:00", "took": "1 day, 0:00:05"}

    def row(values):
        return {"perplexity": 2.0, **values, "meta": values, "events": [values]}

    assert wayra("filter", save("in.parquet", [row(times)]), *KEEP_ALL).rows == [row(spelled)]


@pytest.mark.parametrize(
    "values",
    [
        [2**62 + 1, None],
        [1.0, None],
        [True, None],
        ['a",\n  "b', None],
        [[], []],
        [[1], [2, 3]],
        [[1, 2], [3, 4]],
        [[1], [None]],
        [[True], [False]],
        [[0.5], None],
    ],
)
def test_parquet_values_as_json(wayra, values):
    rows = [{"perplexity": n, "x": value} for n, value in enumerate([values[0], *values])]
    written = wayra("filter", save("in.parquet", rows), "--min", 1).rows
    assert repr(written) == repr(rows[1:])


def test_fields_that_appear_late_become_columns(wayra):
    early = {"perplexity": 1, "meta": {}, "void": {}, "pad": "x" * 100_000}
    late = {"perplexity": 1.5, "meta": {"a": 1}, "new": [1]}
    save("in.jsonl", [early] * 12 + [late])
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.parquet")
    rows = load("out.parquet")
    assert rows[0] == {**early, "meta": {"a": None}, "void": [], "new": None}
    assert rows[-1] == {**late, "void": None, "pad": None}
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.csv")
    assert column(load("out.csv"), "new") == [""] * 12 + ["[1]"]


@pytest.mark.parametrize("padding", [0, 600_000])
@pytest.mark.parametrize("ids", [(1, "b"), (1, 2**70), (2**60 + 1, 0.5)])
def test_values_that_parquet_would_change_are_refused(wayra, ids, padding):
    save("in.jsonl", [{"id": row_id, "perplexity": 1, "pad": "x" * padding} for row_id in ids])
    error = wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.parquet", status=1).err
    assert "id" in error and "JSON Lines holds any row" in error


def test_csv_cells_never_become_formulas(wayra):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    save("in.jsonl", [{"=name": text, "n": -3.5, "s": "-4", "perplexity": 1} for text in texts])
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.csv")
    expected = [{"'=name": f"'{text}", "n": "-3.5", "s": "-4", "perplexity": "1"} for text in texts]
    assert load("out.csv") == expected
    wayra("filter", "out.csv", *KEEP_ALL, "-o", "again.csv")
    assert load("again.csv") == expected
    assert column(wayra("filter", "out.csv", *KEEP_ALL).rows, "=name") == texts


def test_numbers_in_csv_stay_numbers(wayra):
    numbers = ["-.5", "+5.", "-1,5", "-2e-3", "+,5"]
    save("in.jsonl", [{"text": number, "perplexity": 1} for number in numbers])
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.csv")
    assert column(load("out.csv"), "text") == numbers


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_any_text_comes_back_from_csv(wayra, suffix):
    pieces = ["'", "-", "=", "@", " ", "\t", "\r", "\n", '"', ",", "5", "Hola", "\ufeff", "\uff1d"]
    texts = ["".join(parts) for size in range(4) for parts in product(pieces, repeat=size)]
    save("in.jsonl", [{"text": text, "perplexity": 1} for text in texts])
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", f"once.{suffix}")
    wayra("filter", f"once.{suffix}", *KEEP_ALL, "-o", f"twice.{suffix}")
    assert column(wayra("filter", f"twice.{suffix}", *KEEP_ALL).rows, "text") == texts


@pytest.mark.parametrize(
    "inputs", [["raw"], ["raw/*/*"], ["raw/es/0.jsonl.gz", "raw/pt", "raw/es"]]
)
def test_each_input_gives_one_shard(wayra, inputs):
    names = ["es/0.jsonl.gz", "pt/0.jsonl.gz", "pt/[1].parquet"]
    for name in names:
        save(f"raw/{name}", [{"from": name, "perplexity": 1}])
    save("raw/es/.hidden.jsonl", ROWS)
    Path("raw/pt/README.md").touch()
    assert "README.md" in wayra("filter", *inputs, *KEEP_ALL, "-o", "kept").err
    assert column(wayra("filter", "kept", *KEEP_ALL).rows, "from") == names
    assert [load(f"kept/{name}")[0]["from"] for name in names] == names


def test_inputs_and_other_peoples_files_are_never_overwritten(wayra):
    path = save("raw/a.jsonl", ROWS)
    Path("link").symlink_to("raw")
    for output in (path, "raw", "link/a.jsonl"):
        error = wayra("filter", path, *KEEP_ALL, "-o", output, "--overwrite", status=1).err
        assert "never overwritten" in error
    assert "within the input" in wayra("filter", "raw", *KEEP_ALL, "-o", "raw/kept", status=1).err
    other = save("raw/a.csv", ROWS)
    assert "already exists" in wayra("filter", path, *KEEP_ALL, "-o", other, status=1).err
    assert "folder" in wayra("filter", "raw", *KEEP_ALL, "-o", "one.jsonl", status=1).err
    clash = wayra("filter", "raw", *KEEP_ALL, "-o", "out", "--output-format", "parquet", status=1)
    assert "both become out/a.parquet" in clash.err
    assert load(path) == load(other) == ROWS


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet", "csv"])
def test_cutoffs_whose_name_was_forgotten_replace_no_shard(wayra, suffix):
    shards = [save(f"scored/{number}.{suffix}", ROWS) for number in range(2)]
    before = shards[0].read_bytes()
    command = ("filter", "--overwrite", "--max-percentile", 95, "--save-cutoffs", *shards)
    assert "is not a file of cut-offs" in wayra(*command, status=1).err
    assert shards[0].read_bytes() == before


def test_an_output_replaces_only_its_own_kind(wayra):
    save("in.jsonl", ROWS)
    save_cutoffs = ("filter", "in.jsonl", "--max-percentile", 95, "--save-cutoffs")
    for _ in range(2):
        wayra(*save_cutoffs, "cutoffs.json")
        wayra("report", "in.jsonl", "-o", "report.html")
    Path("index.html").write_text("<!doctype html><title>My page</title>")
    Path("config.json").write_text('{\n "layers": 2\n}')
    before = {path: path.read_bytes() for path in Path().glob("*.*") if path.is_file()}
    for command in [
        ("report", "in.jsonl", "-o", "index.html"),
        (*save_cutoffs, "report.html"),
        (*save_cutoffs, "config.json"),
        ("filter", "in.jsonl", "--cutoffs", "cutoffs.json", "-o", "cutoffs.json", "--overwrite"),
        ("filter", "in.jsonl", *KEEP_ALL, "--dropped", "config.json", "--overwrite"),
        ("signals", "in.jsonl", "--no-language", "-o", "config.json", "--overwrite"),
    ]:
        assert "never replaced" in wayra(*command, status=1).err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("suffix", ["jsonl.zst", "parquet"])
def test_an_object_store(wayra, tmp_path, suffix):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put_file(save(f"a.{suffix}", ROWS), f"{url}/raw/a.{suffix}")
    command = ("filter", f"{url}/raw/*.{suffix}", "--max", 5, "-o", f"{url}/kept")
    wayra(*command)
    assert wayra("filter", f"{url}/kept", *KEEP_ALL).rows == ROWS[1:]
    written = store.info(f"{url}/kept/a.{suffix}")
    Path(".cache").rename("another machine's")
    assert "kept 1 of 2 rows" in wayra(*command).err
    assert store.info(f"{url}/kept/a.{suffix}") == written
    store.put_file(save(f"a.{suffix}", ROWS[::-1]), f"{url}/raw/a.{suffix}")
    assert "has changed" in wayra(*command, status=1).err


def test_a_redirected_input_is_not_overwritten(tmp_path):
    path = save(tmp_path / "in.jsonl", ROWS)
    command = [sys.executable, "-m", "wayra", "filter", "--max=5", "--overwrite", "-o", path]
    with path.open() as file:
        process = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "never overwritten" in process.stderr
    assert load(path) == ROWS


def test_a_view_column_with_a_reject(served):
    pq.write_table(pa.table({"text": pa.array(["a", None, "b"], pa.string_view())}), "in.parquet")
    for output in ("out.parquet", "out.csv"):
        served("score", "in.parquet", "-o", output, status=3)
        assert column(load(output), "text") == ["a", "b"]
