"""Codecs, formats that are only read, and values at the edge of their types."""

import bz2
import gzip
import io
import json
import lzma
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shards import column, load, save
from wayra.corpus.read import batching, json_array, readers, sources
from wayra.corpus.read.fields import Field
from wayra.protocol.errors import WayraError

KEEP_ALL = ("--min", 0)  # With this rule, `wayra filter` only converts the rows.
ROWS = [{"text": "año", "perplexity": "1"}, {"text": "b", "perplexity": "2"}]
LINES = [json.dumps(row).encode() + b"\n" for row in ROWS]
CODECS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress}
CODECS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


def read(path, after_row=0):
    (source,) = sources.find([str(path)], None)
    read_options = readers.ReadOptions((Field("text", "--text-field"),))
    return [rows for rows, _ in readers.read(source, read_options, after_row)]


def as_json(batches):
    return [json.loads(line) for rows in batches for line in rows.json_lines().splitlines()]


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_pieces_end_to_end(wayra, codec):
    path = Path(f"in.jsonl.{codec}")
    path.write_bytes(b"".join(map(CODECS[codec], LINES)))
    for kind in ("jsonl", "csv"):
        wayra("filter", path, *KEEP_ALL, "-o", f"out.{kind}.{codec}")
        assert load(f"out.{kind}.{codec}") == ROWS
    path.write_bytes(path.read_bytes()[:-5])
    assert f"can't read {path}" in wayra("filter", path, *KEEP_ALL, status=1).err
    path.write_bytes(b"")
    assert wayra("filter", path, *KEEP_ALL).rows == []


def test_zstd_with_the_longest_window(wayra):
    frame = struct.pack("<IBB", 0xFD2FB528, 0, (31 - 10) << 3)
    stored_block = (len(LINES[0]) * 8 + 1).to_bytes(3, "little") + LINES[0]
    Path("in.jsonl.zst").write_bytes(frame + stored_block)
    assert wayra("filter", "in.jsonl.zst", *KEEP_ALL).rows == ROWS[:1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_json_array_keeps_its_values(wayra, encoding):
    item = '{"perplexity": 1,"n": 123456789012345678901234567890,"x": [1.10,NaN],"s": "\\ud83d ]"}'
    Path("in.json").write_text(f"\n[{item.replace(',', ',' + chr(10))} ,\r\n  {item}]\n", encoding)
    assert wayra("filter", "in.json", *KEEP_ALL, "--encoding", encoding).out == f"{item}\n" * 2


SCALARS = st.none() | st.booleans() | st.floats(allow_nan=False) | st.integers() | st.text()
OBJECTS = st.dictionaries(st.text(), SCALARS | st.lists(SCALARS, max_size=2), max_size=3)


@given(
    st.lists(OBJECTS, max_size=5), st.sampled_from([None, 2]), st.integers(1, 9), st.integers(0, 3)
)
def test_a_json_array_reads_back_from_any_row(rows, indent, batch_bytes, after_row):
    stream = io.BytesIO(json.dumps(rows, indent=indent).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "TARGET_BATCH_BYTES", batch_bytes)
        batches = [batch.parse() for batch in json_array.read(stream, "in", None, after_row)]
        assert as_json(batches) == rows[after_row:]


def warc_record(kind, body, url="https://example.org/"):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nContent-Length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body + b"\r\n\r\n"


def test_wet_gives_a_row_a_page(served):
    bodies = ["año\r\n\r\nWARC/1.0\n".encode(), b"\xff", b"sol"]
    records = [
        warc_record("conversion", body, f"https://example.org/{n}") for n, body in enumerate(bodies)
    ]
    records.insert(0, warc_record("warcinfo", b"a: b"))
    Path("in.warc.wet.gz").write_bytes(b"".join(map(gzip.compress, records)))
    served("score", "in.warc.wet.gz", "-o", "out/", status=3)
    assert [(row["url"], row["text"]) for row in load("out/in.warc.jsonl.gz")] == [
        ("https://example.org/0", bodies[0].decode()),
        ("https://example.org/2", "sol"),
    ]
    assert column(load("out/in.warc.jsonl.gz.rejects"), "row") == [2]
    assert column(as_json(read("in.warc.wet.gz", after_row=2)), "text") == ["sol"]


@pytest.mark.parametrize(
    ("second_record", "message"),
    [
        (warc_record("conversion", b"a page")[:-7], "record 2 is cut short"),
        (warc_record("conversion", b"a page")[:30], "record 2 is cut short"),
        (warc_record("conversion", b"a page").replace(b"h: 6", b"h: 2"), "Content-Length is wrong"),
        (warc_record("response", b"HTTP/1.1 200 OK"), "read the crawl's WET file"),
        (b"something else", "record 2 does not begin with WARC/"),
    ],
)
def test_a_damaged_wet_file(tmp_path, second_record, message):
    (tmp_path / "in.wet").write_bytes(warc_record("conversion", b"sol") + second_record)
    with pytest.raises(WayraError, match=message):
        read(tmp_path / "in.wet")


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_from_any_row(tmp_path, writer):
    table = pa.table({"text": list(map(str, range(10_000)))})
    with writer(tmp_path / "in.arrow", table.schema) as file:
        file.write_table(table, 9000)
    for after_row in (0, 8999, 9000, 10_000):
        batches = read(tmp_path / "in.arrow", after_row)
        assert as_json(batches) == table[after_row:].to_pylist()
        assert [row_number for rows in batches for row_number in rows.row_numbers] == list(
            range(after_row + 1, 10_001)
        )


@pytest.mark.parametrize("padding", [0, 600_000])
def test_hashes_of_64_bits(wayra, padding):
    other_fields = {"perplexity": 1, "pad": "x" * padding}
    rows = [
        {"h": n, "in": {"all": [n, None], "n": -1}, **other_fields} for n in (1, 2**63, 2**64 - 1)
    ]
    wayra("filter", save("in.jsonl", rows), *KEEP_ALL, "-o", "out.parquet")
    assert load("out.parquet") == rows
    assert pq.read_schema("out.parquet").field("h").type == pa.uint64()


def test_half_a_surrogate_pair_is_replaced(wayra):
    row = {"perplexity": 1, "a\udc00": "🌬\ud83d", "in": ["\ud83d!"]}
    Path("in.jsonl").write_text(json.dumps(row))
    for name, nested in {"out.parquet": ["\ufffd!"], "out.csv": '["\ufffd!"]'}.items():
        wayra("filter", "in.jsonl", *KEEP_ALL, "-o", name)
        assert [(row["a\ufffd"], row["in"]) for row in load(name)] == [("🌬\ufffd", nested)]


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (1_700_000_000_000_000, pa.timestamp("ms"), "55840-11-08T22:13:20"),
        (1_700_000_000_000_005, pa.timestamp("ms", "UTC"), "55840-11-08T22:13:20.005+00:00"),
        (2_932_897, pa.date32(), "10000-01-01"),
        (-719_163, pa.date32(), "0000-12-31"),
        (10**15, pa.duration("s"), "1000000000000000 seconds"),
    ],
)
def test_times_beyond_pythons_range(wayra, value, kind, text):
    nested = pa.struct({"all": pa.list_(kind), "by": pa.map_(pa.string(), kind)})
    columns = {"at": pa.array([value], kind), "in": pa.array([([value], [("a", value)])], nested)}
    pq.write_table(pa.table({"perplexity": [1], **columns}), "in.parquet")
    expected = {"perplexity": 1, "at": text, "in": {"all": [text], "by": [["a", text]]}}
    assert wayra("filter", "in.parquet", *KEEP_ALL).rows == [expected]
    wayra("filter", "in.parquet", *KEEP_ALL, "-o", "out.csv")
    assert column(load("out.csv"), "at") == [text]


def test_int96_dates_come_out_as_they_went_in(wayra):
    def write(name, dates):
        table = pa.table({"perplexity": [1] * len(dates), "at": dates})
        pq.write_table(table, name, use_deprecated_int96_timestamps=True, store_schema=False)

    far = pa.array([[-12_000_000_000], [253_402_214_400]], pa.list_(pa.timestamp("s")))
    Path("raw").mkdir()
    write("raw/a.parquet", pa.array([[0]], far.type))
    write("raw/b.parquet", far)
    wayra("filter", "raw", *KEEP_ALL, "-o", "out")
    years = [row["at"][0].year for row in pq.read_table("out").to_pylist()]
    assert years == [1970, 1589, 9999]
    write("fine.parquet", pa.array([1], pa.timestamp("ns")))
    assert (
        wayra("filter", "fine.parquet", *KEEP_ALL).rows[0]["at"] == "1970-01-01T00:00:00.000000001"
    )


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_text_typed_as_binary(served, kind):
    texts = pa.array(["año".encode(), b"\xff"], kind)
    pq.write_table(pa.table({"text": texts}), "in.parquet")
    result = served("score", "in.parquet", status=3)
    assert result.rows == served("score", save("in.jsonl", [{"text": "año"}])).rows
    assert '"text" holds bytes that are not UTF-8' in result.err


@pytest.mark.parametrize(("opening", "closing"), [('{"a":', "}"), ("[", "]")])
def test_deep_json_is_named_by_its_line(wayra, opening, closing):
    def write(depth):
        tree = opening * (depth - 1) + "0" + closing * (depth - 1)
        Path("in.jsonl").write_text(f'{{"perplexity": 1}}\n{{"perplexity": 1, "a": {tree}}}\n')
        return json.loads(tree)

    tree = write(48)
    wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "fits.parquet")
    assert column(load("fits.parquet"), "a") == [None, tree]
    for depth, name in ((49, "out.parquet"), (300, "out.csv")):
        write(depth)
        assert (
            "line 2 is nested" in wayra("filter", "in.jsonl", *KEEP_ALL, "-o", name, status=1).err
        )


def test_keys_that_are_data_are_refused_as_columns(wayra, monkeypatch):
    monkeypatch.setattr("wayra.corpus.read.json_to_arrow.MAX_FIELDS", 50)
    save("in.jsonl", [{"perplexity": 1, "counts": {f"w{n}": 1}} for n in range(60)])
    error = wayra("filter", "in.jsonl", *KEEP_ALL, "-o", "out.parquet", status=1).err
    assert 'with "counts" the rows have over 50 fields' in error
