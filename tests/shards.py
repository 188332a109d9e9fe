"""Helpers with which tests make and read corpus files, without Wayra's own readers and writers."""

import csv
import io
import json
import lzma
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
WORDS = ["el", "río", "não", "casa", "the", "water", "niño", "coração", "de", "a", "🌬", "sol"]


def corpus(count, seed=0):
    """Return `count` rows, each with an id, a language and a short random text."""
    rng = random.Random(seed)
    return [
        {
            "id": f"{index:03}",
            "lang": rng.choice(["es", "pt"]),
            "text": " ".join(rng.choices(WORDS, k=rng.randint(1, 6))),
        }
        for index in range(count)
    ]


def save(path, rows):
    """Write dicts in the format that the path's suffixes tell, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7000)
        return path
    text = io.StringIO()
    if ".jsonl" in path.suffixes:
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.DictWriter(text, list(rows[0]), dialect=_dialect(path))
        writer.writeheader()
        writer.writerows(rows)
    with lzma.open(path, "wb") if path.suffix == ".xz" else pa.output_stream(path) as stream:
        stream.write(text.getvalue().encode())
    return path


def load(path):
    """Return the rows of a Parquet, JSON Lines, rejects, CSV or TSV file, as dicts."""
    path = Path(path)
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    with lzma.open(path) if path.suffix == ".xz" else pa.input_stream(path) as stream:
        text = io.StringIO(stream.read().decode(), newline="")
    if ".jsonl" in path.suffixes or path.suffix == ".rejects":
        return list(map(json.loads, text))
    csv.field_size_limit(1 << 30)
    return list(csv.DictReader(text, dialect=_dialect(path)))


def column(rows, name):
    """Return one field's value from each row."""
    return [row[name] for row in rows]


def nearly(row):
    """Return a row that equals another whose floats differ from its own only by rounding."""
    return {
        name: pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
        for name, value in row.items()
    }


def _dialect(path):
    return "excel-tab" if ".tsv" in path.suffixes else "excel"
