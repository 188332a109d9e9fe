"""A student beside its teacher, and beside fastText on the same cores."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarking import fasttext_worker
from benchmarking.throughput import Settings
from benchmarking.timing import Row, Scores, seconds
from wayra import WayraClient
from wayra_core import hardware
from wayra_core.training.figures import spearman

_NAME = "documents, a student"
_RUN_SECONDS = 3
_TEACHER_TEXTS_ON_A_CPU = 32
_CHUNK = 256


def rows(teacher: WayraClient, folder: Path, texts: list[str], settings: Settings) -> Iterator[Row]:
    engine = teacher.info().engine
    some = texts[:_TEACHER_TEXTS_ON_A_CPU] if engine == "cpu" else texts
    truth = teacher.perplexity(some)
    yield _rate(f"its teacher ({engine})", teacher.perplexity, some, settings)
    with WayraClient.local(perplexity=folder, nli=None, engine=engine) as student:
        estimates = student.perplexity(texts)
        yield _rate(f"the student ({engine})", student.perplexity, texts, settings)
    yield Row.of(_NAME, "the student", "Spearman", [spearman(truth, estimates[: len(some)])])
    if settings.with_peers and shutil.which("fasttext"):
        yield _fasttext(texts, estimates, settings)
    elif settings.with_peers:
        print("fastText is left out: its program, which trains it, is not on PATH", file=sys.stderr)


def _rate(
    system: str, score: Callable[[list[str]], object], texts: list[str], settings: Settings
) -> Row:
    """The texts are repeated until a run is long enough to time."""
    while (took := seconds(lambda: score(texts))[0]) < _RUN_SECONDS / 2:  # noqa: B023
        texts = texts * min(round(_RUN_SECONDS / took), 8)
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    times = seconds(lambda: score(texts), settings.runs)
    return Row.of(_NAME, system, "MB/s", [megabytes / each for each in times])


def _fasttext(texts: list[str], scores: Scores, settings: Settings) -> Row:
    """A quality classifier as curators train one: words and pairs of them, in 100 dimensions."""
    with tempfile.TemporaryDirectory() as scratch:
        labelled, model = Path(scratch, "train.txt"), Path(scratch, "model")
        high = scores > np.nanmedian(scores)
        lines = (f"__label__{h} {' '.join(t.split())}\n" for h, t in zip(high, texts, strict=True))
        labelled.write_text("".join(lines), encoding="utf-8")
        options = "-input", labelled, "-output", model, "-wordNgrams", "2", "-verbose", "0"
        subprocess.run(["fasttext", "supervised", *options, "-thread", "2"], check=True)
        cores = hardware.cores()
        with ProcessPoolExecutor(
            cores, get_context("spawn"), fasttext_worker.load, (f"{model}.bin",)
        ) as pool:

            def score(some: list[str]) -> object:
                chunks = (some[at : at + _CHUNK] for at in range(0, len(some), _CHUNK))
                return list(pool.map(fasttext_worker.predict, chunks))

            score(texts * cores)  # so that every process has started
            return _rate(f"fastText, {cores} processes", score, texts, settings)
