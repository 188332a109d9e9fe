"""Measures a student beside its teacher, and beside fastText on the same cores.

A student is a small model that `wayra distill` trained to predict the scores of a larger one, its
teacher. fastText is what curators commonly use for a score that is as cheap. The three tokenize
differently, so their rates are in megabytes of text. `suite.py` calls `measure`.
"""

import multiprocessing
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarking import fasttext_worker
from benchmarking.report import Row
from benchmarking.timing import Scores, time_runs
from benchmarking.workload import Settings
from wayra import WayraClient
from wayra.protocol.cores import cores
from wayra_core.training.figures import spearman

_WORKLOAD = "documents, a student"
_TARGET_RUN_SECONDS = 3
_MAX_GROWTH_FACTOR = 8
_TEACHER_TEXTS_ON_CPU = 32
_TEXTS_PER_FASTTEXT_TASK = 256


def measure(
    teacher: WayraClient, student_folder: Path, texts: list[str], settings: Settings
) -> Iterator[Row]:
    """Yield the rate of each system, and the rank correlation of the student with its teacher."""
    engine = teacher.info().engine
    teacher_texts = texts[:_TEACHER_TEXTS_ON_CPU] if engine == "cpu" else texts
    teacher_scores = teacher.perplexity(teacher_texts)
    yield _measure_rate(f"its teacher ({engine})", teacher.perplexity, teacher_texts, settings.runs)

    with WayraClient.local(
        perplexity=student_folder, nli=None, grounding="none", engine=engine
    ) as student:
        student_scores = student.perplexity(texts)
        yield _measure_rate(f"the student ({engine})", student.perplexity, texts, settings.runs)
    correlation = spearman(teacher_scores, student_scores[: len(teacher_texts)])
    yield Row.from_runs(_WORKLOAD, "the student", "Spearman", [correlation])

    if not settings.with_peers:
        return
    if shutil.which("fasttext"):
        yield _measure_fasttext(texts, student_scores, settings.runs)
    else:
        print("fastText is left out: its program, which trains it, is not on PATH", file=sys.stderr)


def _measure_rate(
    system: str, score: Callable[[list[str]], object], texts: list[str], runs: int
) -> Row:
    """Measure a scorer in MB/s, first repeating the texts until a run is long enough to time."""
    while True:
        (seconds,) = time_runs(partial(score, texts), runs=1)
        if seconds >= _TARGET_RUN_SECONDS / 2:
            break
        texts = texts * min(round(_TARGET_RUN_SECONDS / seconds), _MAX_GROWTH_FACTOR)
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    durations = time_runs(partial(score, texts), runs)
    rates = [megabytes / seconds for seconds in durations]
    return Row.from_runs(_WORKLOAD, system, "MB/s", rates)


def _measure_fasttext(texts: list[str], scores: Scores, runs: int) -> Row:
    """Train a fastText classifier, and time it with one process on each core."""
    with tempfile.TemporaryDirectory() as scratch:
        model_file = _train_fasttext(texts, scores, Path(scratch))
        process_count = cores()
        with ProcessPoolExecutor(
            max_workers=process_count,
            mp_context=multiprocessing.get_context("spawn"),
            initializer=fasttext_worker.load,
            initargs=(str(model_file),),
        ) as pool:
            predict = partial(_predict_in_pool, pool)
            predict(texts * process_count)  # so that every process has started
            return _measure_rate(f"fastText, {process_count} processes", predict, texts, runs)


def _train_fasttext(texts: list[str], scores: Scores, folder: Path) -> Path:
    """Train a classifier of whether a text's score is above the median, and return its file.

    It has the shape of curators' quality classifiers: words and word bigrams, in 100 dimensions.
    """
    above_median = scores > np.nanmedian(scores)
    lines = [
        f"__label__{label} {' '.join(text.split())}\n"
        for label, text in zip(above_median, texts, strict=True)
    ]
    training_file = folder / "train.txt"
    training_file.write_text("".join(lines), encoding="utf-8")
    files = ["-input", str(training_file), "-output", str(folder / "model")]
    options = ["-wordNgrams", "2", "-verbose", "0", "-thread", "2"]
    subprocess.run(["fasttext", "supervised", *files, *options], check=True)
    return folder / "model.bin"


def _predict_in_pool(pool: ProcessPoolExecutor, texts: list[str]) -> object:
    starts = range(0, len(texts), _TEXTS_PER_FASTTEXT_TASK)
    chunks = (texts[start : start + _TEXTS_PER_FASTTEXT_TASK] for start in starts)
    return list(pool.map(fasttext_worker.predict, chunks))
