"""The rows that a job holds at once are bounded in bytes, and no copy outlives the command."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import column, load, save
from wayra.corpus.read import readers, sources
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import JsonRows
from wayra.corpus.run import prefetch
from wayra.corpus.run.scoring import Scorer
from wayra.corpus.write.base import RowBatch

LONG = "x" * 200_000


def repeated(indices):
    """Return a dictionary array, in which each index of 1 stands for the same long text."""
    return pa.DictionaryArray.from_arrays(indices, ["short", LONG])


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: repeated([1] * 900), {}),
        (lambda: repeated([None] * 99 + [0] * 99 + [1] * 900), {}),
        (lambda: pa.StructArray.from_arrays([repeated([1] * 900)], ["in"]), {}),
        (lambda: pa.ListArray.from_arrays(range(0, 901, 9), repeated([1] * 900)), {}),
        (
            lambda: pa.chunked_array([[LONG] * 9] * 100),
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        ),
    ],
)
def test_values_that_parquet_stores_once(tmp_path, make, options):
    table = pa.table({"text": make()})
    pq.write_table(table, tmp_path / "in.parquet", store_schema=False, **options)
    (source,) = sources.find([str(tmp_path / "in.parquet")], None)
    before = pa.total_allocated_bytes()
    count = 0
    for rows, _ in readers.read(source, readers.ReadOptions((Field("text", ""),))):
        assert pa.total_allocated_bytes() - before < 100e6  # of 180 MB
        assert rows.memory_bytes < 3e6
        count += len(rows)
    assert count == len(table)


def test_a_dictionary_deep_in_an_arrow_batch(tmp_path):
    lists = pa.ListArray.from_arrays(range(101), repeated([1] * 100))
    table = pa.table({"text": pa.StructArray.from_arrays([lists], ["in"])})
    with pa.ipc.new_stream(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    (source,) = sources.find([str(tmp_path / "in.arrow")], None)
    sizes = [
        len(rows) for rows, _ in readers.read(source, readers.ReadOptions((Field("text", ""),)))
    ]
    assert sum(sizes) == 100 and max(sizes) <= 10


def test_wide_rows_do_not_pile_up_behind_short_texts(served, monkeypatch):
    monkeypatch.setattr("wayra.corpus.run.scoring._MAX_WAITING_BYTES", 2_000_000)
    match, held = Scorer._attach, []

    def watched(self, part, waiting):
        held.append(sum(len(block.rows) for block in waiting))
        return match(self, part, waiting)

    monkeypatch.setattr(Scorer, "_attach", watched)
    rows = [{"id": n, "text": None if n == 12 else "sol", "html": LONG} for n in range(60)]
    served("score", save("in.jsonl", rows), "-o", "out.jsonl", status=3)
    assert column(load("out.jsonl"), "id") == [n for n in range(60) if n != 12]
    assert max(held) < 15


def test_a_thread_works_ahead_only_by_so_many_bytes(monkeypatch):
    monkeypatch.setattr(prefetch, "_MAX_QUEUED_BYTES", 2 * len(LONG))
    rows = JsonRows(row_numbers=[1], lines=[LONG.encode()], objects=[{}])
    produced = []

    def batches():
        for row_number in range(99):
            produced.append(row_number)
            yield RowBatch(None, rows, row_number, 0)

    leads = [len(produced) - batch.row_number for batch in prefetch.prefetch(batches(), 32)]
    assert len(leads) == 99 and max(leads) <= 3


def test_a_kill_leaves_no_copy_of_standard_input(tmp_path):
    command = [sys.executable, "-m", "wayra", "report", "-o", "-"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as process:
        process.stdin.write(b'{"perplexity": 1}\n' * 99_999)  # more than a pipe holds
        process.stdin.flush()
        process.terminate()
        assert process.wait() == -15
    assert list(tmp_path.iterdir()) == []
