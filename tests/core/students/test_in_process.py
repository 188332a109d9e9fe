"""A student in the caller's process: on a small install, with no build, and on every core."""

import json
import pickle
import shutil
import subprocess
import sys
import threading
from itertools import cycle

import numpy as np
import pytest

from shards import save
from wayra import InputError, SetupError, WayraClient
from wayra.extras import MODULES
from wayra.protocol.buffers import Buffer
from wayra.protocol.constants import MAX_TEXT_BYTES
from wayra.transport import in_process
from wayra_core.students.runner import StudentRunner
from word_students import KNOWN

ONLY_CORPUS = f"""
import sys
absent = {[*MODULES["models"], *MODULES["server"], "onnx", "onnxruntime"]}
sys.modules.update(dict.fromkeys(absent))  # None makes an import fail
"""


@pytest.fixture(scope="module")
def folder(word_student_folders):
    return word_student_folders["perplexity"]


@pytest.fixture(scope="module")
def student(folder):
    with WayraClient.in_process(perplexity=folder) as client:
        yield client


def test_it_needs_only_the_corpus_extra_and_builds_nothing(
    folder, student, student_folders, tmp_path, monkeypatch
):
    monkeypatch.setenv("WAYRA_CACHE", str(tmp_path / "cache"))
    save(tmp_path / "raw.jsonl", [{"text": KNOWN[0]}])
    program = f"""
from wayra import SetupError, WayraClient, cli
assert cli.main(["score", "raw.jsonl", "--model", {str(folder)!r}]) == 0
client = WayraClient.in_process(classify={str(student_folders["truth"])!r})  # of format 1
print(client.classify("A mill.").label)
try:
    client.nli([("A mill.", "A river.")])
except SetupError as error:
    print(error)
"""
    ran = subprocess.run(
        [sys.executable, "-c", ONLY_CORPUS + program], capture_output=True, text=True, cwd=tmp_path
    )
    assert ran.returncode == 0, ran.stderr
    row, label, refusal = ran.stdout.splitlines()
    assert json.loads(row)["perplexity"] == student.perplexity(KNOWN[0])
    assert label in ("true", "false")
    assert refusal.endswith("install wayra[models]")
    assert not (tmp_path / "cache" / "builds").exists()


def test_a_list_gives_what_an_iterator_does_with_each_bad_item_in_its_place(student):
    texts = [KNOWN[n % 3] * (n % 40) for n in range(5000)]
    bad = {7: None, 2500: "\ud800", 2501: b"bytes", 4999: "a" * (MAX_TEXT_BYTES + 1)}
    for index, item in bad.items():
        texts[index] = item
    from_list = list(student.iter_score(texts, return_errors=True))
    from_iterator = list(student.iter_score(iter(texts), return_errors=True))
    assert [each.index for each in from_list if isinstance(each, InputError)] == list(bad)
    assert list(map(repr, from_list)) == list(map(repr, from_iterator))


def test_a_callers_own_buffer_is_checked(student):
    (batch,) = student.iter_batches("perplexity", [Buffer.of([b"a", b"\xff", b"b", b"\xc3"])])
    assert sorted(batch.errors) == [1, 3] and "not valid UTF-8" in batch.errors[3].reason


def test_a_failing_iterable_costs_no_earlier_result(student):
    def texts():
        yield KNOWN[0]
        raise OSError("the disk has gone")

    results = student.iter_score(texts())
    assert next(results).perplexity == student.perplexity(KNOWN[0])
    with pytest.raises(OSError, match="the disk has gone"):
        next(results)


def test_a_large_call_has_a_thread_at_work_on_every_core(student, monkeypatch):
    all_at_work = threading.Barrier(5, timeout=20)
    run = StudentRunner.run

    def run_together(*arguments):
        all_at_work.wait()
        return run(*arguments)

    monkeypatch.setattr(in_process, "cores", lambda: 5)
    monkeypatch.setattr(StudentRunner, "run", run_together)
    scores = student.perplexity([KNOWN[0] * 7000] * 5)  # each fills most of a batch
    assert np.isfinite(scores).all() and len(set(scores)) == 1


def test_closing_a_call_stops_its_threads(student):
    before = set(threading.enumerate())
    results = student.iter_score(cycle([KNOWN[0] * 50]))
    next(results)
    started = set(threading.enumerate()) - before
    results.close()
    for thread in started:
        thread.join(20)
    assert started and not any(thread.is_alive() for thread in started)


def test_a_pickled_client_and_a_built_folder_have_the_same_student(command, student, folder):
    flags = ("--nli=none", "--grounding=none", "--engine=cuda", "--out=built")
    for _ in range(2):  # the second build replaces the first
        command("build", f"--perplexity={folder}", *flags)
    for other in (pickle.loads(pickle.dumps(student)), WayraClient.in_process(repository="built")):
        assert other.model_info("perplexity") == student.model_info("perplexity")
        assert other.score(KNOWN) == student.score(KNOWN)


def test_beside_another_model_it_leaves_the_engine_as_it_is(
    command, student, folder, checkpoints, tmp_path
):
    flags = (f"--nli={checkpoints('bert')}", "--grounding=none", "--engine=cuda", "--out=built")
    assert "engine cuda (float16)" in command("build", f"--perplexity={folder}", *flags).out
    # The command loads only its own task's model, and so needs no GPU.
    save(tmp_path / "raw.jsonl", [{"text": KNOWN[0]}])
    (row,) = command("score", "raw.jsonl", "--repository=built").rows
    assert row["perplexity"] == student.perplexity(KNOWN[0])


def test_damaged_weights_give_no_scores(command, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100] + bytes([1]) * 100)
    with pytest.raises(SetupError, match="is damaged: it does not have the hash"):
        WayraClient.in_process(perplexity=copy).perplexity(KNOWN)
    flags = ("--nli=none", "--grounding=none", "--out=built")
    assert "is damaged" in command("build", f"--perplexity={copy}", *flags, status=1).err
