"""`wayra clean` and `wayra score --clean`."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pages import ARTICLE, HEADER, page, save_wet
from shards import column, load, nearly, save
from wayra.corpus.cleaning import pages

REMOVED = (len(page()) - len(ARTICLE)) / len(page())


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet", "csv"])
def test_the_text_is_replaced_and_no_row_is_dropped(wayra, suffix):
    texts = [page(), HEADER, ARTICLE, ""]
    save(f"raw/lang=es/a.{suffix}", [{"Text": text, "id": "x"} for text in texts])
    assert "emptied 1;" in wayra("clean", "raw", "-o", "out").err
    rows = load(f"out/lang=es/a.{suffix}")
    assert list(rows[0]) == ["Text", "id", "removed"]
    assert column(rows, "Text") == [ARTICLE, "", ARTICLE, ""]
    assert list(map(float, column(rows, "removed"))) == [REMOVED, 1, 0, 0]


def test_the_rest_of_a_json_row_keeps_its_bytes(wayra):
    form = '{{"copy" : {0}, "n": [1.50, NaN], "d": [7, {{"t":"}}", "\\u0074" :{1} }}]'
    Path("in.jsonl").write_text(form.format(json.dumps(page()), json.dumps(page())) + "}\n")
    expected = form.format(json.dumps(page()), json.dumps(ARTICLE, ensure_ascii=False))
    printed = wayra("clean", "in.jsonl", "--text-field=d.1.t").out
    assert printed == f'{expected},"removed":{REMOVED}}}\n'


@pytest.mark.parametrize(
    "text_type", [pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_a_table_keeps_its_types(wayra, text_type):
    nested = pa.struct({"at": pa.timestamp("ms"), "text": text_type})
    values = [{"at": 5, "text": page()}, None, {"at": None, "text": "Hola."}]
    pq.write_table(pa.table({"doc": pa.array(values, nested)}), "in.parquet")
    wayra("clean", "in.parquet", "--text-field=doc.text", "-o", "out.parquet", status=3)
    values[0]["text"] = ARTICLE
    written = pq.read_table("out.parquet")["doc"]
    assert written.type == nested
    assert written.to_pylist() == pa.array(values[::2], nested).to_pylist()


def test_a_text_within_a_tables_list_is_refused(wayra):
    save("in.parquet", [{"pages": [page()]}])
    assert "its own" in wayra("clean", "in.parquet", "--text-field=pages.0", status=1).err


def test_chats_are_left_alone_and_rows_without_text_are_rejected(wayra):
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": page()}]
    texts = [turns, None, json.dumps(turns, indent=0), page()]
    save("in.jsonl", [{"text": text} for text in texts])
    wayra("clean", "in.jsonl", "-o", "out.jsonl", status=3)
    assert column(load("out.jsonl"), "text") == [turns, texts[2], ARTICLE]
    assert column(load("out.jsonl.rejects"), "line") == [2]


def test_cleaning_twice_needs_a_prefix(wayra):
    wayra("clean", save_wet("in.warc.wet.gz", [page()]), "-o", "once.jsonl")
    assert "--prefix" in wayra("clean", "once.jsonl", status=1).err
    assert "score it without --clean" in wayra("score", "once.jsonl", "--clean", status=1).err
    (row,) = wayra("clean", "once.jsonl", "--prefix=again_").rows
    assert (row["text"], row["removed"], row["again_removed"]) == (ARTICLE, REMOVED, 0)


def test_a_job_with_another_cleaning_is_not_carried_on(wayra, monkeypatch):
    wayra("clean", save("in.jsonl", [{"text": page()}]), "-o", "out/")
    monkeypatch.setattr(pages, "VERSION", pages.VERSION + 1)
    assert "before cleaning" in wayra("clean", "in.jsonl", "-o", "out/", status=1).err


@pytest.mark.slow
def test_score_cleans_first_as_the_two_commands_do(wayra, student_folders):
    model = f"--model={student_folders['perplexity']}"
    texts = [page(ARTICLE[n % 50 :]) if n % 7 else [None, HEADER][n % 2] for n in range(140)]
    save("in.jsonl", [{"text": text} for text in texts])
    wayra("score", "in.jsonl", model, "--clean", "--signals", "-o", "one.parquet", status=3)
    wayra("clean", "in.jsonl", "-o", "cleaned.jsonl", status=3)
    expected = wayra("score", "cleaned.jsonl", model, "--signals").rows
    assert len(expected) == 130
    assert load("one.parquet") == list(map(nearly, expected))

    uncleaned = wayra("score", "in.jsonl", model, "--signals", "-o", "one.parquet", status=1)
    assert "--clean" in uncleaned.err
    assert "--clean" in wayra("score", "in.jsonl", "--clean", "--explain", status=1).err
