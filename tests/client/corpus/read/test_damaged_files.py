"""What is saved of a file that is cut short, and what is said of one with the wrong suffix."""

import bz2
import gzip
import json
import lzma
import zlib
from pathlib import Path

import pyarrow as pa
import pytest

from pages import page, save_wet
from shards import column, load
from wayra.corpus.read import readers, sources
from wayra.corpus.read.fields import Field

CODECS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress}
CODECS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
TEXTS = [f"página {number}" for number in range(10)]
KINDS = ("jsonl", "json", "csv", "txt", "wet")


def records(kind):
    """Return the bytes of each of `TEXTS` in a format. The first has what begins the file."""
    start, form = {
        "jsonl": ("", '{{"text": "{0}"}}\n'),
        "json": ('[{"text": "página 0"}', ', {{"text": "{0}"}}'),
        "csv": ("id,text\n", "1,{0}\n"),
        "txt": ("", "{0}\n"),
        "wet": ("", "WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: {1}\r\n\r\n{0}\r\n\r\n"),
    }[kind]
    parts = [form.format(text, len(text.encode())) for text in TEXTS]
    parts[0] = start if kind == "json" else start + parts[0]
    return [part.encode() for part in parts]


def salvage(path, content):
    """Return the texts that --skip-bad-files reads of a file, and why it reads no more."""
    path.write_bytes(content)
    (source,) = sources.find([str(path)], None)
    field = Field("text", "--text-field")
    read_options = readers.ReadOptions((field,), skipped={})
    texts = [text for rows, _ in readers.read(source, read_options) for text in rows.values(field)]
    return texts, read_options.skipped.get(source.label)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_row_before_the_damage_is_read(tmp_path, kind, codec):
    pieces = list(map(CODECS[codec], records(kind)))
    path = tmp_path / f"in.{kind}.{codec}"
    texts, reason = salvage(path, b"".join(pieces[:7]) + pieces[7][:12])
    assert texts == TEXTS[:7] and reason.endswith("Truncated compressed stream")
    texts, reason = salvage(path, b"".join([*pieces[:7], b"not compressed at all", *pieces[7:]]))
    assert texts == TEXTS[:7] and reason.startswith("can't read")


@pytest.mark.parametrize("kind", KINDS)
def test_no_part_of_a_row_is_read_wherever_the_cut_falls(tmp_path, kind):
    whole = b"".join(records(kind)[:2])
    stored = gzip.compress(whole, compresslevel=0)
    for size in range(1, len(stored)):
        texts, reason = salvage(tmp_path / f"in.{kind}.gz", stored[:size])
        intact = zlib.decompressobj(31).decompress(stored[:size])
        assert texts == TEXTS[: len(texts)] and "Truncated" in reason
        assert len(texts) >= intact.startswith(records(kind)[0]) + (intact == whole)


@pytest.mark.parametrize("kind", ["json", "wet"])
def test_a_file_that_is_not_compressed_keeps_its_rows_too(tmp_path, kind):
    texts, reason = salvage(tmp_path / f"in.{kind}", b"".join(records(kind)[:8])[:-7])
    assert texts == TEXTS[:7] and reason


@pytest.mark.parametrize("codec", CODECS)
def test_a_piece_that_expands_to_many_chunks_is_read_whole(tmp_path, codec):
    texts = ["a" * 700_000, "b" * 700_000]
    content = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    padding = b"\0" * 4 if codec == "xz" else b""
    stored = CODECS[codec](content) + padding
    assert salvage(tmp_path / f"in.jsonl.{codec}", stored * 2) == (texts * 2, None)


def test_the_intact_pages_of_a_truncated_crawl_are_cleaned(wayra):
    path = Path("t.warc.wet.gz")
    size = save_wet(path, [page()] * 7).stat().st_size
    save_wet(path, [page()] * 9)
    path.write_bytes(path.read_bytes()[: size + 200])
    wayra("clean", path, "--skip-bad-files", "-o", "out.jsonl", status=3)
    assert len(load("out.jsonl")) == 7
    assert column(load("out.jsonl.rejects"), "after") == [7]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_compressed_file_without_its_suffix_is_called_so(tmp_path, kind, codec):
    texts, reason = salvage(tmp_path / f"in.{kind}", CODECS[codec](b"".join(records(kind))))
    assert not texts and "it is compressed with" in reason and f"add .{codec} to" in reason


def test_the_advice_for_a_missing_suffix_works(wayra):
    save_wet("d.wet", [page()])
    assert "compressed with gzip" in wayra("clean", "d.wet", status=1).err
    assert len(wayra("clean", "d.wet", "--format", "wet.gz").rows) == 1
