"""A job reads on a thread of its own, unless it has a single file of plain JSON Lines."""

import threading

import pytest

from shards import load, save
from wayra.corpus.read import readers

ROWS = [{"text": "año", "perplexity": "2"}]


@pytest.mark.parametrize(
    ("inputs", "output", "uses_threads"),
    [
        (["a.jsonl"], "out/a.jsonl", False),
        (["a.jsonl"], "out/a.jsonl.gz", True),
        (["a.jsonl"], "out/a.parquet", True),
        (["a.jsonl.gz"], "out/a.jsonl", True),
        (["a.jsonl", "b.jsonl"], "out/", True),
    ],
)
def test_only_one_plain_file_stays_on_one_thread(wayra, monkeypatch, inputs, output, uses_threads):
    read = readers.read
    threads = []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return read(*arguments)

    monkeypatch.setattr(readers, "read", watched)
    wayra("filter", *(save(name, ROWS) for name in inputs), "--min", 0, "-o", output)
    assert (threads[-1] is not threading.current_thread()) == uses_threads
    assert load("out/a.jsonl" if output == "out/" else output) == ROWS
