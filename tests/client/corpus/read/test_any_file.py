"""Whatever a file holds, strategy row is read or rejected, or the file is refused."""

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

from wayra.corpus.read import batching, delimited, json_lines, json_text, plain_text
from wayra.corpus.read.fields import Field
from wayra.corpus.read.lines import decode_lines
from wayra.protocol.errors import InputError

TEXT = Field("text", "--text-field")
# Random files are joined from these pieces, which are the ones that matter to a parser.
CSV_PIECES = [*',,;\t|"" \n\n\r\0a\ufeff\uffff\u2028', "\r\n", "text", "\n" * 20]
JSON_PIECES = [
    *'{}[]",: \n\n\r\0\\\ufeff',
    '{"text":',
    '{"text":"a"}',
    "NaN",
    '"\\ud800"',
    "9" * 30,
]


def read(kind, content, after_row=0, quotes=None, encoding=None):
    """Return the batches of rows that a file of this kind and content gives."""
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    if kind == "jsonl":
        return [rows.parse() for rows in json_lines.read(stream, "in", encoding, after_row)]
    if kind == "txt":
        return list(plain_text.read_lines(stream, "in", encoding, after_row, "text"))
    lines = decode_lines(stream, "in", encoding)
    return list(
        delimited.read(lines, "in", kind=kind, fields=[TEXT], quotes=quotes, after_row=after_row)
    )


def row_numbers(batches):
    return [row_number for rows in batches for row_number in rows.row_numbers]


def texts(batches):
    return [text for rows in batches for text in rows.values(TEXT)]


def made_of(pieces):
    return st.lists(st.sampled_from(pieces), max_size=25).map("".join)


@settings(max_examples=200)
@given(
    made_of(CSV_PIECES),
    st.sampled_from(["text\n", "id,text\n", '"id"; "text"\r\n', "id\ttext\r", "text,"]),
    made_of([*CSV_PIECES, *"@@@@"]),
    st.sampled_from([None, True, False]),
)
def test_nothing_under_a_csv_header_is_lost(above, header, body, quotes):
    """Each @ in the body must end up in a name, a cell or a fault."""
    for top in ("", f"{above}\n"):
        with suppress(InputError):
            batches = read("csv", f"{top}{header}\n{body}", quotes=quotes)
            kept = [(rows.names(), rows.columns().values(), rows.faults) for rows in batches]
            assert str(kept).count("@") == body.count("@")


def test_rows_under_many_blank_lines_are_not_taken_for_an_empty_file():
    assert read("csv", "\n" * 99) == []
    with pytest.raises(InputError, match='no field "text"'):
        read("csv", "\n" * 99 + "text\na\n")


@settings(max_examples=100)
@given(st.lists(made_of(CSV_PIECES), max_size=5), st.sampled_from(",;\t|"), st.integers(0, 9))
def test_csv_reads_back_as_written_from_any_row(cells, separator, after_row):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator)
    writer.writerows([("id", "text"), *enumerate(cells)])
    batches = read("csv", file.getvalue(), quotes=True)
    assert texts(batches) == cells
    later = read("csv", file.getvalue(), after_row, quotes=True)
    assert row_numbers(later) == [
        row_number for row_number in row_numbers(batches) if row_number > after_row
    ]


@settings(max_examples=200)
@given(
    made_of(JSON_PIECES).map(str.encode) | st.binary(),
    st.integers(0, 3),
    st.sampled_from([None, "utf-8"]),
    st.sampled_from([3, 1000]),
)
def test_each_json_line_is_a_row_or_a_reject(content, after_row, encoding, batch_bytes):
    lines = dict(enumerate(content.splitlines(), 1))
    with pytest.MonkeyPatch.context() as patch, suppress(InputError):
        patch.setattr(batching, "TARGET_BATCH_BYTES", batch_bytes)
        is_text = content.decode(errors="ignore").encode() == content
        batches = read("jsonl", content, after_row, encoding=encoding if is_text else None)
        for rows in batches:
            for row_number, row in zip(rows.row_numbers, rows.objects, strict=True):
                line = lines.pop(row_number).decode(errors="replace").lstrip(" \ufeff")
                assert row_number in rows.faults or row.keys() == json.loads(line).keys()
        unread = b"".join(line for row_number, line in lines.items() if row_number > after_row)
        assert not unread.decode().replace("\ufeff", "").strip()


@settings(max_examples=100)
@given(made_of(CSV_PIECES), st.sampled_from(["utf-8", "utf-16"]))
def test_each_line_of_text_is_a_row(content, encoding):
    lines = [line.removeprefix("\ufeff") for line in re.split("\r\n|\r|\n", content)]
    batches = read("txt", content.encode(encoding), encoding=encoding)
    expected = [(row_number, line) for row_number, line in enumerate(lines, 1) if line.strip()]
    assert list(zip(row_numbers(batches), texts(batches), strict=True)) == expected


VALUES = [
    made_of([*CSV_PIECES, *JSON_PIECES, ",\n  ", "],"]),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.booleans(),
]
VALUES += [st.lists(strategy, max_size=2) for strategy in VALUES]


@settings(max_examples=150)
@given(
    st.one_of(st.lists(strategy) | st.lists(strategy | st.none()) for strategy in VALUES),
    st.integers(0, 2),
)
def test_a_column_reads_back_from_its_json(values, skipped):
    table = pa.table({"a": values})[skipped:]
    assert list(map(json.loads, json_text.table_to_lines(table).splitlines())) == table.to_pylist()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "txt"])
@pytest.mark.parametrize("piece", [" ", ",", '""', "[", '{"a":', "9", "\r"])
def test_reading_takes_linear_time(kind, piece):
    start_time = time.process_time()
    for quote in ("", '"'):
        with suppress(InputError):
            read(kind, f"id,text\n{quote}{piece * (300_000 // len(piece))}{quote}")
    assert time.process_time() - start_time < 8


def test_a_batch_of_short_rows_under_a_wide_header_stays_small(monkeypatch):
    monkeypatch.setattr(batching, "TARGET_BATCH_BYTES", 10_000)
    header = ",".join(["text", *map(str, range(99))])
    batches = read("csv", header + "\na" * 1000)
    assert len(row_numbers(batches)) == 1000
    assert all(len(rows) * 100 <= 10_000 for rows in batches)
