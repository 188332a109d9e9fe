"""Whatever a file holds, each row is read or rejected, or the file is refused."""

import csv
import io
import json
import re
import time
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wayra.corpus.read import delimited as read_csv
from wayra.corpus.read import json_text
from wayra.corpus.read import lines as read_lines
from wayra.corpus.read.fields import Field
from wayra.protocol.errors import InputError

TEXT = Field("text", "--text-field")
CSV = [*',,;\t|"" \n\n\r\0a\ufeff\uffff\u2028', "\r\n", "text", "\n" * 20]
JSON = [*'{}[]",: \n\n\r\0\\\ufeff', '{"text":', '{"text":"a"}', "NaN", '"\\ud800"', "9" * 30]


def read(kind, content, after=0, quotes=None, encoding=None):
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    if kind == "jsonl":
        return list(read_lines.json_lines(stream, "in", encoding, after))
    if kind == "txt":
        return list(read_lines.text_lines(stream, "in", encoding, after, "text"))
    lines = read_lines.decoded(stream, "in", encoding)
    return list(read_csv.read(lines, "in", kind, [TEXT], quotes, after))


def row_numbers(runs):
    return [place for rows in runs for place in rows.row_numbers]


def texts(runs):
    return [text for rows in runs for text in rows.values(TEXT)]


def made_of(pieces):
    return st.lists(st.sampled_from(pieces), max_size=25).map("".join)


@settings(max_examples=200)
@given(
    made_of(CSV),
    st.sampled_from(["text\n", "id,text\n", '"id"; "text"\r\n', "id\ttext\r", "text,"]),
    made_of([*CSV, *"@@@@"]),
    st.sampled_from([None, True, False]),
)
def test_nothing_under_a_csv_header_is_lost(above, header, body, quotes):
    for top in ("", f"{above}\n"):
        with suppress(InputError):
            runs = read("csv", f"{top}{header}\n{body}", quotes=quotes)
            kept = [(rows.names(), rows.columns().values(), rows.faults) for rows in runs]
            assert str(kept).count("@") == body.count("@")


def test_rows_under_many_blank_lines_are_not_taken_for_an_empty_file():
    assert read("csv", "\n" * 99) == []
    with pytest.raises(InputError, match='no field "text"'):
        read("csv", "\n" * 99 + "text\na\n")


@settings(max_examples=100)
@given(st.lists(made_of(CSV), max_size=5), st.sampled_from(",;\t|"), st.integers(0, 9))
def test_csv_reads_back_as_written_from_any_place(cells, separator, after):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator)
    writer.writerows([("id", "text"), *enumerate(cells)])
    runs = read("csv", file.getvalue(), quotes=True)
    # A byte-order mark that opens a line is dropped, as in files that were joined with cat.
    assert texts(runs) == [re.sub("(?<=[\r\n])\ufeff", "", cell) for cell in cells]
    later = read("csv", file.getvalue(), after, quotes=True)
    assert row_numbers(later) == [place for place in row_numbers(runs) if place > after]


@settings(max_examples=200)
@given(
    made_of(JSON).map(str.encode) | st.binary(),
    st.integers(0, 3),
    st.sampled_from([None, "utf-8"]),
    st.sampled_from([3, 1000]),
)
def test_each_json_line_is_a_row_or_a_reject(content, after, encoding, block):
    lines = dict(enumerate(content.splitlines(), 1))
    with pytest.MonkeyPatch.context() as patch, suppress(InputError):
        patch.setattr(read_lines, "BLOCK_BYTES", block)
        is_text = content.decode(errors="ignore").encode() == content
        runs = read("jsonl", content, after, encoding=encoding if is_text else None)
        for rows in runs:
            for place, found in zip(rows.row_numbers, rows.objects, strict=True):
                line = lines.pop(place).decode(errors="replace").lstrip(" \ufeff")
                assert place in rows.faults or found.keys() == json.loads(line).keys()
        left = b"".join(line for place, line in lines.items() if place > after)
        assert not left.decode().replace("\ufeff", "").strip()


@settings(max_examples=100)
@given(made_of(CSV), st.sampled_from(["utf-8", "utf-16"]))
def test_each_line_of_text_is_a_row(content, encoding):
    lines = [line.removeprefix("\ufeff") for line in re.split("\r\n|\r|\n", content)]
    runs = read("txt", content.encode(encoding), encoding=encoding)
    expected = [(place, line) for place, line in enumerate(lines, 1) if line.strip()]
    assert list(zip(row_numbers(runs), texts(runs), strict=True)) == expected


VALUES = [
    made_of([*CSV, *JSON, ",\n  ", "],"]),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
]
VALUES += [st.lists(each, max_size=2) for each in VALUES]


@settings(max_examples=150)
@given(st.one_of(st.lists(each) | st.lists(each | st.none()) for each in VALUES), st.integers(0, 2))
def test_a_column_reads_back_from_its_json(values, skipped):
    table = pa.table({"a": values})[skipped:]
    assert list(map(json.loads, json_text.lines(table).splitlines())) == table.to_pylist()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "txt"])
@pytest.mark.parametrize("piece", [" ", ",", '""', "[", '{"a":', "9", "\r"])
def test_reading_takes_linear_time(kind, piece):
    began = time.process_time()
    for quote in ("", '"'):
        with suppress(InputError):
            read(kind, f"id,text\n{quote}{piece * (300_000 // len(piece))}{quote}")
    assert time.process_time() - began < 8


def test_a_block_of_short_rows_under_a_wide_header_stays_small(monkeypatch):
    monkeypatch.setattr(read_lines, "BLOCK_BYTES", 10_000)
    header = ",".join(["text", *map(str, range(99))])
    runs = read("csv", header + "\na" * 1000)
    assert len(row_numbers(runs)) == 1000
    assert all(len(rows) * 100 <= 10_000 for rows in runs)
