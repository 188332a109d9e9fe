"""Measures a student on one core, from strings to scores, beside fastText and KenLM.

A student is a small model that `wayra distill` trained to predict the scores of a larger one. The
other two are what curators commonly use for a score that is as cheap, and
scripts/build_student_peers.py trains their models. All three tokenize differently, so their rates
are in megabytes of text.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from benchmarking.report import WAYRA, Row
from wayra import WayraClient

_WORKLOAD = "strings to scores, 1 core"
_MIN_RUN_SECONDS = 1

_Scorer: TypeAlias = Callable[[list[str]], object]


def measure(student: Path, peers: Path | None, texts: list[str], runs: int) -> list[Row]:
    """Return the rate of the student, and of each peer if `peers` is the folder of their models."""
    # In a new process, the libraries size their threads for the one core.
    context = multiprocessing.get_context("spawn")
    with on_cores(1), ProcessPoolExecutor(1, context) as process:
        return process.submit(_measure_here, student, peers, texts, runs).result()


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Keep this thread, and the processes that it starts, to so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[-count:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _measure_here(student: Path, peers: Path | None, texts: list[str], runs: int) -> list[Row]:
    with WayraClient.in_process(perplexity=student) as client:
        scorers: dict[str, _Scorer] = {f"{WAYRA} student": client.perplexity}
        if peers:
            scorers[f"fastText ({_size(peers / 'fasttext.bin')})"] = _load_fasttext(peers)
            scorers[f"SentencePiece and KenLM ({_size(peers / 'kenlm.bin')})"] = _load_kenlm(peers)
        for score in scorers.values():
            score(texts)
        # The systems take turns, so that a change in the machine's load affects them alike.
        rates: dict[str, list[float]] = {system: [] for system in scorers}
        for _ in range(runs):
            for system, score in scorers.items():
                rates[system].append(_rate(score, texts))
    return [Row.from_runs(_WORKLOAD, system, "MB/s", values) for system, values in rates.items()]


def _rate(score: _Scorer, texts: list[str]) -> float:
    """Return the megabytes for each second of CPU time, over as many passes as fill a run."""
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    passes = 0
    start = time.process_time()
    while (seconds := time.process_time() - start) < _MIN_RUN_SECONDS:
        score(texts)
        passes += 1
    return passes * megabytes / seconds


def _load_fasttext(folder: Path) -> _Scorer:
    import fasttext

    model = fasttext.load_model(str(folder / "fasttext.bin"))
    # fastText takes only one line.
    return lambda texts: [model.predict(text.replace("\n", " ")) for text in texts]


def _load_kenlm(folder: Path) -> _Scorer:
    """Score as CCNet does, but without its normalizing of the text, which is slow Python."""
    import kenlm
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(str(folder / "pieces.model"))
    model = kenlm.Model(str(folder / "kenlm.bin"))

    def perplexity(text: str) -> float:
        pieces = tokenizer.encode_as_pieces(text)
        return float(10 ** (-model.score(" ".join(pieces)) / (len(pieces) + 1)))

    return lambda texts: list(map(perplexity, texts))


def _size(file: Path) -> str:
    return f"{file.stat().st_size / 1e6:,.0f} MB"
