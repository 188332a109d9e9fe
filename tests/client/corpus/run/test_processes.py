"""A job writes the same from several processes as from one, even if it has only one file."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tiny
from servers import wait_until
from shards import column, load, save
from simulation.servers import simulated_server
from wayra.corpus.read import batching, read_ahead, readers, sources
from wayra.corpus.read.fields import Field
from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.run import processes, shared_batches, shared_files
from wayra.corpus.run.worker_lifetime import CRASH_MESSAGE
from wayra.corpus.run.workers import WorkerPool
from wayra.corpus.write import outputs
from wayra.protocol.errors import WayraError

TEXT = Field("text", "--text-field")


@pytest.fixture
def small_chunks(monkeypatch):
    """Cut small files into many chunks, and give every one of them to a worker."""
    is_ready = WorkerPool.is_ready
    monkeypatch.setattr(
        WorkerPool, "is_ready", lambda pool: wait_until(lambda: is_ready(pool), 60) or True
    )
    monkeypatch.setattr(shared_batches, "_BYTES_BEFORE_WORKERS", 0)
    monkeypatch.setattr(shared_batches, "_CHUNK_BYTES", 2000)
    monkeypatch.setattr(batching, "TARGET_BATCH_BYTES", 700)


def rows(count):
    return [{"id": n, "text": None if n % 97 == 50 else f"año {n}"} for n in range(count)]


def mark_process(fail, batches):
    """A transform that counts its rows by process. It calls `fail` at the row whose id is 600."""
    for batch in batches:
        if fail and 600 in batch.rows.values(Field("id", "")):
            fail()
        batch.counts = {str(os.getpid()): len(batch.rows)}
        yield batch


def refuse():
    raise WayraError("this row is refused")


def run_job(transform, process_count, source="in.jsonl"):
    targets = outputs.choose(sources.find([source], None), [source], "out.jsonl", None)
    with outputs.plan(targets, "out.jsonl", {}, overwrite=False):
        processes.run(targets, ReadOptions((TEXT,)), transform, True, process_count)
    return targets[0].record


@pytest.mark.slow
@pytest.mark.parametrize("format", ["jsonl.gz", "parquet"])
def test_workers_write_what_one_process_does(wayra, small_chunks, monkeypatch, format):
    monkeypatch.setattr(processes, "_MIN_BUSY_SHARE", 2)
    lines = [json.dumps(row) for row in rows(1000)]
    lines[300:300] = ["", '{"broken', "\r", '{"text": "a", "late": [1]}']
    Path("raw/lang=es").mkdir(parents=True)
    Path("raw/lang=es/a.jsonl").write_text("\n".join(lines))
    Path("raw/array.json").write_text(json.dumps(rows(60), indent=1))
    Path("raw/cut.jsonl.gz").write_bytes(gzip.compress("\n".join(lines * 9).encode())[:-99])
    Path("raw/empty.jsonl").touch()
    pq.write_table(pa.Table.from_pylist(rows(5000)), "raw/table.parquet", row_group_size=700)
    monkeypatch.setattr(shared_batches, "_WORKERS_PER_DECODER", 1)
    monkeypatch.setattr(read_ahead, "_MAX_HEAD_BYTES", 5000)

    options = ["raw", f"--output-format={format}", "--skip-bad-files", "-q"]
    one = wayra("clean", *options, "-o", "one/", "--processes=1", status=3)
    two = wayra("clean", *options, "-o", "two/", "--processes=2", status=3)
    assert two.err.replace("two/", "one/") == one.err
    written = [path for path in Path("one").rglob("*.*") if ".wayra" not in path.parts]
    assert len(written) == 9
    for path in written:
        assert Path("two", *path.parts[1:]).read_bytes() == path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fail", "message"), [(refuse, "is refused"), (partial(os._exit, 1), "killed or crashed")]
)
def test_no_row_is_lost_when_a_worker_fails(wayra, small_chunks, monkeypatch, fail, message):
    monkeypatch.setattr("wayra.corpus.write.shard._CHECKPOINT_SECONDS", 0)
    # A crash also ends the other worker, and loses the chunks that a slow one still holds.
    monkeypatch.setattr(shared_batches, "_PENDING_CHUNKS_PER_WORKER", 1)
    save("in.jsonl", rows(1000))
    with pytest.raises(WayraError, match=message):
        run_job(partial(mark_process, fail), 2)
    record = run_job(partial(mark_process, None), 1)
    assert load("out.jsonl") == rows(1000)
    assert 400 <= record.counts[str(os.getpid())] < 600  # The workers' rows were not done again.


@pytest.mark.slow
def test_the_rows_before_a_read_error_are_written(wayra, small_chunks):
    lines = "".join(json.dumps(row) + "\n" for row in rows(9000))
    Path("in.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-99])
    one, two = (wayra("clean", "in.jsonl.gz", f"--processes={n}", status=1) for n in (1, 2))
    assert "can't read" in two.err and column(two.rows, "id") == column(one.rows, "id") != []


def test_a_damaged_row_group_ends_the_rows_at_the_same_place_with_threads(wayra):
    pq.write_table(pa.Table.from_pylist(rows(900)), "in.parquet", row_group_size=100)
    with Path("in.parquet").open("r+b") as file:
        file.seek(pq.read_metadata("in.parquet").row_group(5).column(1).data_page_offset)
        file.write(b"\xff" * 30)
    (source,) = sources.find(["in.parquet"], None)
    options, row_numbers = ReadOptions((TEXT,), parquet_threads=3), []
    with pytest.raises(WayraError, match="can't read"):
        for batch, _ in readers.read(source, options, after_row=150):
            row_numbers += batch.row_numbers
    assert row_numbers == list(range(151, 501))


def stall():
    time.sleep(1)
    refuse()


@pytest.mark.slow
def test_reading_waits_for_a_slow_worker(wayra, small_chunks, monkeypatch):
    submit, chunks = WorkerPool.submit, []
    monkeypatch.setattr(
        WorkerPool, "submit", lambda pool, chunk: chunks.append(chunk) or submit(pool, chunk)
    )
    save("in.jsonl", rows(20_000))
    with pytest.raises(WayraError, match="is refused"):
        run_job(partial(mark_process, stall), 2)
    assert 600 < chunks[-1][-1].row_number < 1500


@pytest.mark.parametrize(
    ("megabytes", "cores", "expected"),
    [
        ([1], 16, None),
        ([100], 16, ("batches", 3)),
        ([9000], 16, ("batches", 16)),
        ([9000], 192, ("batches", 24)),
        ([9000, 10, 10, 10], 4, ("batches", 4)),
        ([500] * 17, 16, ("batches", 16)),
        ([500] * 32, 16, ("files", 16)),
        ([500] * 40, 192, ("files", 40)),
    ],
)
def test_how_the_work_is_shared(wayra, monkeypatch, megabytes, cores, expected):
    chosen = []
    monkeypatch.setattr("wayra.cli.clean.cores", lambda: cores)
    monkeypatch.setattr(processes.job, "run", lambda *_: chosen.append(None))
    monkeypatch.setattr(shared_files, "run", lambda *given: chosen.append(("files", given[-1])))
    monkeypatch.setattr(shared_batches, "run", lambda *given: chosen.append(("batches", given[-1])))
    Path("raw").mkdir()
    for index, size in enumerate(megabytes):
        with Path(f"raw/{index}.jsonl").open("wb") as sparse_file:
            sparse_file.truncate(size << 20)
    wayra("clean", "raw", "-o", "out/")
    assert chosen == [expected]


@pytest.mark.slow
@pytest.mark.parametrize("names", ["a", "ab"])
def test_ctrl_c_ends_every_process_without_a_word(tmp_path, names):
    for name in names:
        save(tmp_path / f"raw/{name}.jsonl", [{"text": "Inicio\nEl río baja.\n" * 50}] * 40_000)
    command = [sys.executable, "-m", "wayra", "clean", "raw", "-oout/", "--processes=2"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as job:
        # The third child is the resource tracker of `multiprocessing`.
        wait_until(lambda: len(psutil.Process(job.pid).children()) == 3, 60)
        os.killpg(job.pid, signal.SIGINT)
        assert job.communicate(timeout=60)[1] == ""  # it ends when no process has the pipe
    assert job.returncode == 130


DISTURBED_START = """
import os, signal, sys, threading, time
from multiprocessing import util
from wayra.__main__ import main

def spawn_and_disturb(path, arguments, descriptors, spawn=util.spawnv_passfds):
    pid = spawn(path, arguments, descriptors)
    if "spawn_main" in str(arguments):  # and not the resource tracker
        {disturbance}
        time.sleep(0.2)
    return pid

util.spawnv_passfds = spawn_and_disturb
threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # It can receive signals.
sys.exit(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("names", ["a", "ab"])
@pytest.mark.parametrize(
    ("disturbance", "status", "said"),
    [
        ("os.killpg(0, signal.SIGINT)", 130, ""),
        ("os.kill(pid, signal.SIGKILL)", 1, f"wayra: error: {CRASH_MESSAGE}\n"),
    ],
    ids=["ctrl-c", "killed"],
)
def test_a_signal_while_a_worker_is_half_started(tmp_path, names, disturbance, status, said):
    for name in names:
        save(tmp_path / f"raw/{name}.jsonl", [{"text": "Inicio\nEl río baja.\n" * 50}] * 40_000)
    program = DISTURBED_START.format(disturbance=disturbance)
    command = [sys.executable, "-c", program, "clean", "raw", "-oout/", "--processes=2"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, start_new_session=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (status, said)


@pytest.mark.slow
def test_workers_score_one_file_with_a_student(wayra, small_chunks, student_folders):
    save("in.parquet", [{"text": text} for text in [*tiny.CORPUS, None] * 50])
    options = ["in.parquet", f"--model={student_folders['perplexity']}", "--clean", "--signals"]
    one, two = (wayra("score", *options, f"--processes={n}", status=3) for n in (1, 2))
    assert two.rows == one.rows and len(one.rows) == 50 * len(tiny.CORPUS)


@pytest.mark.slow
def test_nli_shares_one_file_among_workers_if_the_server_has_a_gpu(
    wayra, small_chunks, built, monkeypatch
):
    monkeypatch.setattr("wayra.cli.score.cores", lambda: 6)
    monkeypatch.setattr(processes, "_MIN_BYTES_PER_PROCESS", 1000)
    submit, chunks = WorkerPool.submit, []
    monkeypatch.setattr(
        WorkerPool, "submit", lambda pool, chunk: chunks.append(chunk) or submit(pool, chunk)
    )
    save("in.jsonl", [{"premise": row["text"], "hypothesis": "a"} for row in rows(600)])
    with simulated_server(built("bert", engine="cuda"), 100_000) as server:
        one = wayra("nli", "in.jsonl", f"--url={server.url}", "--processes=1", status=3)
        assert not chunks
        default = wayra("nli", "in.jsonl", f"--url={server.url}", status=3)
    assert len(chunks) > 5 and default.out == one.out and len(one.rows) == 594
    assert column(one.rows, "span") == [[0, len(row["premise"])] for row in one.rows]
