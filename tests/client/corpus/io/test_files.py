"""Reading and writing, through `wayra filter`, which needs no server."""

import datetime
import decimal
import gzip
import json
import subprocess
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import column, load, save

ALL = ("--min", 0)
FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "parquet", "csv", "tsv.gz"]
ROWS = [
    {"id": "007", "text": 'Él dijo: "sí, ya";\nluego\tse fue', "perplexity": "12.5"},
    {"id": "8", "text": "coração 🌬\u2028\x00", "perplexity": "3"},
]
CLEAN = [{"text": "año, sí", "perplexity": "2"}, {"text": "b", "perplexity": "3"}]


@pytest.mark.parametrize("written", FORMATS)
@pytest.mark.parametrize("read", FORMATS)
def test_any_format_becomes_any_other(wayra, read, written):
    wayra("filter", save(f"in.{read}", ROWS), *ALL, "-o", f"out.{written}")
    assert load(f"out.{written}") == ROWS


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_text_of_ten_megabytes(wayra, suffix):
    rows = [ROWS[0], {**ROWS[1], "text": 'ñ"\n, a' * 1_500_000}, ROWS[1]]
    wayra("filter", save(f"in.{suffix}", rows), *ALL, "-o", f"out.{suffix}")
    assert load(f"out.{suffix}") == rows


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_output_with_no_rows_is_valid(wayra, suffix):
    wayra("filter", save("in.csv", ROWS), "--max", 0, "-o", f"out.{suffix}")
    assert load(f"out.{suffix}") == []
    assert wayra("filter", f"out.{suffix}", *ALL).rows == []


@pytest.mark.parametrize(
    "content",
    [
        '\ufefftext,perplexity\r\n"año, sí",2\r\nb,3\r\n',
        'text,perplexity\r"año, sí",2\rb,3',
        "text;perplexity\naño, sí;2\nb;3\n",
        '"text", "perplexity"\n"año, sí", 2\nb, 3\n',
        "sep=;\ntext;perplexity\naño, sí;2\nb;3\n",
        "text\tperplexity\naño, sí\t2\nb\t3\n",
        'Scores of March,\n\ntext,perplexity\n\n"año, sí",2\n,\nb,3\n\n',
        'text , perplexity,,\n"año, sí",2,,\nb,3,,\n',
        'text,perplexity\n"año, sí",2\n\ufefftext,perplexity\nb,3\n',
    ],
)
def test_csv_as_people_save_it(wayra, content):
    Path("in.csv").write_bytes(content.encode())
    assert wayra("filter", "in.csv", *ALL).rows == CLEAN


def test_json_lines_as_people_save_them(wayra):
    Path("empty.jsonl").write_bytes("\ufeff\r\n".encode())
    assert wayra("filter", "empty.jsonl", *ALL).out == ""
    lines = list(map(json.dumps, CLEAN))
    Path("in.JSONL").write_bytes(f"\ufeff{lines[0]} \r\n\r\n  \r\n{lines[1]}".encode())
    assert wayra("filter", "in.JSONL", *ALL).out == f"{lines[0]}\n{lines[1]}\n"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_names_match_in_any_letter_case_and_are_kept(wayra, suffix):
    rows = [{"Text": "a", "PERPLEXITY": "2"}]
    assert wayra("filter", save(f"in.{suffix}", rows), *ALL).rows == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_another_encoding_must_be_named(wayra, suffix, encoding):
    path = save(f"in.{suffix}", CLEAN)
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    assert "--encoding" in wayra("filter", path, *ALL, status=1).err
    assert wayra("filter", path, *ALL, "--encoding", encoding).rows == CLEAN


def test_stray_quotes_are_not_guessed_at(wayra):
    Path("in.tsv").write_text('text\tperplexity\n"Hi\t1\nshe "said" it\t2\n')
    error = wayra("filter", "in.tsv", *ALL, status=1).err
    assert "line 2" in error and "--no-quotes" in error
    rows = wayra("filter", "in.tsv", *ALL, "--no-quotes").rows
    assert column(rows, "text") == ['"Hi', 'she "said" it']


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,body\n1,x\n", 'no field "perplexity" (found: id, body); name one with --f'),
        ("a.csv", b"id,perplexity,id\n1,2,3\n", 'two columns named "id"'),
        ("a.csv", b"id;perplexity\n1;2,5\n", "line 2: \"perplexity\" is '2,5', not a number"),
        ("a.jsonl", b'{"\\u001b[2J": 1}\n', r"(found: \x1b[2J)"),
        ("a.json", b'{\n"perplexity": 1\n}', "one object a line"),
        ("a.json", b'[{"perplexity": 1}, {"perplexity": x}]', "row 2: broken JSON"),
        ("a.json", b'[{"perplexity": 1}', "row 2: the array is cut short"),
        ("a.json", b'[{"perplexity": 1} {}]', "row 2: a comma is missing"),
        ("a.json", b'[{"perplexity": 1}]\n[{}]', "goes on after its JSON array"),
        ("a.jsonl.xz", b"not xz at all", "can't read a.jsonl.xz"),
        ("a.jsonl.zst", b"not zstd at all", "can't read a.jsonl.zst"),
        ("a.arrow", b"not arrow at all", "can't read a.arrow"),
        ("a.wet", b"not a crawl", "a.wet is not a WET file"),
        ("red\x1b[31m.jsonl.gz", b"not gzip", r"can't read red\x1b[31m.jsonl.gz"),
        ("a.csv", b"id,type,n\n1,loss,2\n2,perplexity,3\n3,4,5\n", "(found: id, type, n)"),
        ("a.csv", b"id,type\n1,perplexity,3\n3,4\n", "(found: id, type)"),
        ("a.csv", b",type\n0,perplexity\n1,4\n", 'no field "perplexity"'),
        ("a.csv", b"type\nperplexity\n4\n", "(found: type)"),
        (
            "a.jsonl.gz",
            gzip.compress(b'{"perplexity": 1}\n' * 99, mtime=0)[:-9],
            "can't read a.jsonl.gz",
        ),
        ("a.parquet", b"not parquet at all", "can't read a.parquet"),
        ("a.dat", b"{}", "--format"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(wayra, name, content, message):
    Path(name).write_bytes(content)
    assert message in wayra("filter", name, *ALL, "-o", "out.jsonl", status=1).err
    assert not Path("out.jsonl").exists()


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_that_pair_up_join_no_rows(wayra, separator):
    content = 'perplexity|text\n1|"Hola dijo\n2|segundo\n\n3|mide 5"\n4|cuarto\n'
    Path("in.csv").write_text(content.replace("|", separator))
    error = wayra("filter", "in.csv", *ALL, status=1).err
    assert "lines 2 to 5" in error and "--no-quotes" in error
    for flag, kept in (("--no-quotes", "1234"), ("--quotes", "14")):
        assert column(wayra("filter", "in.csv", *ALL, flag).rows, "perplexity") == list(kept)


def test_cells_of_several_lines_are_not_taken_for_rows(wayra):
    rows = [{"perplexity": "1", "text": text} for text in ("a\nb, c", "a\n", "a\nb")]
    assert wayra("filter", save("in.csv", rows), *ALL).rows == rows
    rows = [{"perplexity": "1", "text": "a\n2\tb"}]
    wayra("filter", save("in.jsonl", rows), *ALL, "-o", "out.tsv")
    assert wayra("filter", "out.tsv", *ALL).rows == rows


def test_one_column_has_no_separator(served):
    Path("in.csv").write_text('text\nHola, mundo\n"sí, ""ya"""\na;b\tc\n', "utf-8")
    assert column(served("score", "in.csv").rows, "text") == ["Hola, mundo", 'sí, "ya"', "a;b\tc"]


@pytest.mark.parametrize(
    "name", ["out.XLSX", "out.jsonl.lz4", "out.arrow", "out.parquet.gz", "out.gz"]
)
def test_an_unsupported_suffix_makes_no_folder(wayra, name):
    command = ("filter", save("in.jsonl", ROWS), *ALL, "-o")
    assert "can't write the format" in wayra(*command, name, status=1).err
    assert not Path(name).exists()
    for folder in (f"{name}/", "out.v2"):
        wayra(*command, folder)
        assert load(Path(folder, "in.jsonl")) == ROWS


@pytest.mark.parametrize("name", ["doc_id", None, "perplexity"])
def test_a_pandas_range_index_stays_with_its_rows(wayra, name):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"perplexity": [1, 9, 2, 3]}, pandas.RangeIndex(10, 18, 2, name=name))
    frame.to_parquet("in.parquet", row_group_size=3)
    wayra("filter", "in.parquet", "--max-percentile", 75, "-o", "out.parquet")
    pandas.testing.assert_frame_equal(pandas.read_parquet("out.parquet"), frame.iloc[[0, 2, 3]])
    rows = wayra("filter", "in.parquet", "--max", 5).rows
    assert column(rows, name if name == "doc_id" else "__index_level_0__") == [10, 14, 16]
    frame.reset_index(drop=True).to_parquet("in.parquet")
    assert wayra("filter", "in.parquet", "--max", 1).rows == [{"perplexity": 1}]


@pytest.mark.parametrize("most", [0, 2])
def test_rows_with_view_columns_can_be_dropped(wayra, most):
    texts = ["longer than a view holds inline", "b", None]
    table = pa.table(
        {
            "perplexity": [1, 3, 2],
            "text": pa.array(texts, pa.string_view()),
            "raw": pa.array(texts, pa.binary_view()),
            "tags": pa.array([[text] for text in texts], pa.list_(pa.string_view())),
        }
    )
    pq.write_table(table, "in.parquet")
    wayra("filter", "in.parquet", "--max", most, "-o", "out.parquet")
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")
    assert load("out.parquet") == [row for row in table.to_pylist() if row["perplexity"] <= most]


def test_an_endless_line_is_refused(wayra, monkeypatch):
    monkeypatch.setattr("wayra.corpus.read.lines.LINE_LIMIT", 1000)
    for name in ("in.jsonl", "in.csv"):
        Path(name).write_bytes(b"x" * 2_000_000)
        assert "over 1,000 bytes" in wayra("filter", name, *ALL, status=1).err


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
    found = pq.read_table("out.parquet")
    assert found.drop_columns("bucket").equals(pq.read_table("in.parquet"), check_metadata=True)
    assert wayra("filter", "in.parquet", *ALL).rows == [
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
    found = wayra("filter", save("in.parquet", rows), "--min", 1).rows
    assert repr(found) == repr(rows[1:])


def test_fields_that_appear_late_become_columns(wayra):
    early = {"perplexity": 1, "meta": {}, "void": {}, "pad": "x" * 100_000}
    late = {"perplexity": 1.5, "meta": {"a": 1}, "new": [1]}
    save("in.jsonl", [early] * 12 + [late])
    wayra("filter", "in.jsonl", *ALL, "-o", "out.parquet")
    rows = load("out.parquet")
    assert rows[0] == {**early, "meta": {"a": None}, "void": [], "new": None}
    assert rows[-1] == {**late, "void": None, "pad": None}
    wayra("filter", "in.jsonl", *ALL, "-o", "out.csv")
    assert column(load("out.csv"), "new") == [""] * 12 + ["[1]"]


@pytest.mark.parametrize("padding", [0, 600_000])
@pytest.mark.parametrize("ids", [(1, "b"), (1, 2**70), (2**60 + 1, 0.5)])
def test_values_that_parquet_would_change_are_refused(wayra, ids, padding):
    save("in.jsonl", [{"id": each, "perplexity": 1, "pad": "x" * padding} for each in ids])
    error = wayra("filter", "in.jsonl", *ALL, "-o", "out.parquet", status=1).err
    assert "id" in error and "JSON Lines holds any row" in error


def test_csv_cells_never_become_formulas(wayra):
    texts = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    save("in.jsonl", [{"=name": text, "n": -3.5, "s": "-4", "perplexity": 1} for text in texts])
    wayra("filter", "in.jsonl", *ALL, "-o", "out.csv")
    expected = [{"'=name": f"'{text}", "n": "-3.5", "s": "-4", "perplexity": "1"} for text in texts]
    assert load("out.csv") == expected
    wayra("filter", "out.csv", *ALL, "-o", "again.csv")
    assert load("again.csv") == expected


@pytest.mark.parametrize(
    "inputs", [["raw"], ["raw/*/*"], ["raw/es/0.jsonl.gz", "raw/pt", "raw/es"]]
)
def test_each_input_gives_one_shard(wayra, inputs):
    names = ["es/0.jsonl.gz", "pt/0.jsonl.gz", "pt/[1].parquet"]
    for name in names:
        save(f"raw/{name}", [{"from": name, "perplexity": 1}])
    save("raw/es/.hidden.jsonl", ROWS)
    Path("raw/pt/README.md").touch()
    assert "README.md" in wayra("filter", *inputs, *ALL, "-o", "kept").err
    assert column(wayra("filter", "kept", *ALL).rows, "from") == names
    assert [load(f"kept/{name}")[0]["from"] for name in names] == names


def test_inputs_and_strangers_are_never_overwritten(wayra):
    path = save("raw/a.jsonl", ROWS)
    Path("link").symlink_to("raw")
    for output in (path, "raw", "link/a.jsonl"):
        error = wayra("filter", path, *ALL, "-o", output, "--overwrite", status=1).err
        assert "never overwritten" in error
    assert "within the input" in wayra("filter", "raw", *ALL, "-o", "raw/kept", status=1).err
    other = save("raw/a.csv", ROWS)
    assert "already exists" in wayra("filter", path, *ALL, "-o", other, status=1).err
    assert "folder" in wayra("filter", "raw", *ALL, "-o", "one.jsonl", status=1).err
    clash = wayra("filter", "raw", *ALL, "-o", "out", "--output-format", "parquet", status=1)
    assert "both become out/a.parquet" in clash.err
    assert load(path) == load(other) == ROWS


@pytest.mark.parametrize("suffix", ["jsonl.zst", "parquet"])
def test_an_object_store(wayra, tmp_path, suffix):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put_file(save(f"a.{suffix}", ROWS), f"{url}/raw/a.{suffix}")
    command = ("filter", f"{url}/raw/*.{suffix}", "--max", 5, "-o", f"{url}/kept")
    wayra(*command)
    assert wayra("filter", f"{url}/kept", *ALL).rows == ROWS[1:]
    written = store.info(f"{url}/kept/a.{suffix}")
    Path(".cache").rename("another machine's")
    assert "kept 1 of 2 rows" in wayra(*command).err
    assert store.info(f"{url}/kept/a.{suffix}") == written
    store.put_file(save(f"a.{suffix}", ROWS[::-1]), f"{url}/raw/a.{suffix}")
    assert "has changed" in wayra(*command, status=1).err


def test_a_pipe_can_be_read_twice():
    done = subprocess.run(
        [sys.executable, "-m", "wayra", "filter", "--format", "csv.gz", "--max-percentile", "50"],
        input=gzip.compress(b"perplexity\n9\n4\n"),
        capture_output=True,
        check=True,
    )
    assert done.stdout == b'{"perplexity":"4"}\n'


def test_a_redirected_input_is_not_overwritten(tmp_path):
    path = save(tmp_path / "in.jsonl", ROWS)
    command = [sys.executable, "-m", "wayra", "filter", "--max=5", "--overwrite", "-o", path]
    with path.open() as file:
        done = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "never overwritten" in done.stderr
    assert load(path) == ROWS


def test_invalid_text_in_parquet_is_named(wayra):
    texts = pa.array([b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"text": texts, "perplexity": [1]}), "in.parquet")
    assert "can't read in.parquet" in wayra("filter", "in.parquet", *ALL, status=1).err


def test_help_does_not_load_the_file_libraries():
    code = "import sys, wayra.cli; assert not {'pyarrow', 'fsspec', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_view_column_with_a_reject(served):
    pq.write_table(pa.table({"text": pa.array(["a", None, "b"], pa.string_view())}), "in.parquet")
    for output in ("out.parquet", "out.csv"):
        served("score", "in.parquet", "-o", output, status=3)
        assert column(load(output), "text") == ["a", "b"]
