"""Reading files as people save them, and explaining the files that can't be read.

Most tests go through `wayra filter`, which needs no server. With `KEEP_ALL` it copies every row.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import column, load, save

KEEP_ALL = ("--min", 0)
ROWS = [
    {"id": "007", "text": 'Él dijo: "sí, ya";\nluego\tse fue', "perplexity": "12.5"},
    {"id": "8", "text": "coração 🌬\u2028\x00", "perplexity": "3"},
]
SIMPLE_ROWS = [{"text": "año, sí", "perplexity": "2"}, {"text": "b", "perplexity": "3"}]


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
    assert wayra("filter", "in.csv", *KEEP_ALL).rows == SIMPLE_ROWS


def test_json_lines_as_people_save_them(wayra):
    Path("empty.jsonl").write_bytes("\ufeff\r\n".encode())
    assert wayra("filter", "empty.jsonl", *KEEP_ALL).out == ""
    lines = list(map(json.dumps, SIMPLE_ROWS))
    Path("in.JSONL").write_bytes(f"\ufeff{lines[0]} \r\n\r\n  \r\n{lines[1]}".encode())
    assert wayra("filter", "in.JSONL", *KEEP_ALL).out == f"{lines[0]}\n{lines[1]}\n"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_names_match_in_any_letter_case_and_are_kept(wayra, suffix):
    rows = [{"Text": "a", "PERPLEXITY": "2"}]
    assert wayra("filter", save(f"in.{suffix}", rows), *KEEP_ALL).rows == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_another_encoding_must_be_named(wayra, suffix, encoding):
    path = save(f"in.{suffix}", SIMPLE_ROWS)
    path.write_bytes(path.read_bytes().decode().encode(encoding))
    assert "--encoding" in wayra("filter", path, *KEEP_ALL, status=1).err
    assert wayra("filter", path, *KEEP_ALL, "--encoding", encoding).rows == SIMPLE_ROWS


def test_stray_quotes_are_not_guessed_at(wayra):
    Path("in.tsv").write_text('text\tperplexity\n"Hi\t1\nshe "said" it\t2\n')
    error = wayra("filter", "in.tsv", *KEEP_ALL, status=1).err
    assert "line 2" in error and "--no-quotes" in error
    rows = wayra("filter", "in.tsv", *KEEP_ALL, "--no-quotes").rows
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
        ("a.XLSX", b"PK", "save it as CSV"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(wayra, name, content, message):
    Path(name).write_bytes(content)
    assert message in wayra("filter", name, *KEEP_ALL, "-o", "out.jsonl", status=1).err
    assert not Path("out.jsonl").exists()


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_that_pair_up_join_no_rows(wayra, separator):
    content = 'perplexity|text\n1|"Hola dijo\n2|segundo\n\n3|mide 5"\n4|cuarto\n'
    Path("in.csv").write_text(content.replace("|", separator))
    error = wayra("filter", "in.csv", *KEEP_ALL, status=1).err
    assert "lines 2 to 5" in error and "--no-quotes" in error
    for flag, kept in (("--no-quotes", "1234"), ("--quotes", "14")):
        assert column(wayra("filter", "in.csv", *KEEP_ALL, flag).rows, "perplexity") == list(kept)


def test_cells_of_several_lines_are_not_taken_for_rows(wayra):
    rows = [{"perplexity": "1", "text": text} for text in ("a\nb, c", "a\n", "a\nb")]
    assert wayra("filter", save("in.csv", rows), *KEEP_ALL).rows == rows
    rows = [{"perplexity": "1", "text": "a\n2\tb"}]
    wayra("filter", save("in.jsonl", rows), *KEEP_ALL, "-o", "out.tsv")
    assert wayra("filter", "out.tsv", *KEEP_ALL).rows == rows


def test_one_column_has_no_separator(served):
    Path("in.csv").write_text('text\nHola, mundo\n"sí, ""ya"""\na;b\tc\n', "utf-8")
    assert column(served("score", "in.csv").rows, "text") == ["Hola, mundo", 'sí, "ya"', "a;b\tc"]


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


@pytest.mark.parametrize("max_score", [0, 2])
def test_rows_with_view_columns_can_be_dropped(wayra, max_score):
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
    wayra("filter", "in.parquet", "--max", max_score, "-o", "out.parquet")
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")
    assert load("out.parquet") == [
        row for row in table.to_pylist() if row["perplexity"] <= max_score
    ]


def test_an_endless_line_is_refused(wayra, monkeypatch):
    monkeypatch.setattr("wayra.corpus.read.lines.MAX_LINE_BYTES", 1000)
    for name in ("in.jsonl", "in.csv"):
        Path(name).write_bytes(b"x" * 2_000_000)
        assert "over 1,000 bytes" in wayra("filter", name, *KEEP_ALL, status=1).err


def test_a_pipe_can_be_read_twice():
    process = subprocess.run(
        [sys.executable, "-m", "wayra", "filter", "--format", "csv.gz", "--max-percentile", "50"],
        input=gzip.compress(b"perplexity\n9\n4\n"),
        capture_output=True,
        check=True,
    )
    assert process.stdout == b'{"perplexity":"4"}\n'


def test_invalid_text_in_parquet_is_named(wayra):
    texts = pa.array([b"\xff"]).view(pa.string())
    pq.write_table(pa.table({"text": texts, "perplexity": [1]}), "in.parquet")
    assert "can't read in.parquet" in wayra("filter", "in.parquet", *KEEP_ALL, status=1).err


def test_help_does_not_load_the_file_libraries():
    code = "import sys, wayra.cli; assert not {'pyarrow', 'fsspec', 'jinja2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
