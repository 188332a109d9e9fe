"""Measures whole commands, from their start to their exit: `score` with a student, and `signals`.

The inputs are copies of the given texts, in a temporary folder. No command keeps anything from one
row to the next, so a copy costs as much as a new text. Rates are in MB of text, by the clock.
"""

import gzip
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarking.report import WAYRA, Row
from benchmarking.students import on_cores
from wayra.protocol.cores import cores
from wayra.terminal import counted

_SHARDS_PER_CORE = 3
_WET_SHARE = 0.25
"""Cleaning is the slowest step, so its input is this much smaller."""


def measure(
    student: Path, texts: list[str], pages: list[str], megabytes_per_core: int, runs: int
) -> Iterator[Row]:
    """Yield the rate of each command. `pages` are whole web pages, and may be empty."""
    score = ["score", f"--model={student}"]
    with TemporaryDirectory() as scratch:
        timer = _Timer(Path(scratch), runs)
        timer.write_input(_write_json_lines, texts[:10], megabytes=0)
        timer.seconds([*score, "--signals"])  # Numba compiles its kernels once.
        starts = [timer.seconds(score) for _ in range(runs)]
        yield Row.from_runs("score, 10 texts", WAYRA, "s", starts)

        for name, write in (("JSON Lines", _write_json_lines), ("Parquet", _write_parquet)):
            for file_count in (_SHARDS_PER_CORE * cores(), 1):
                timer.write_input(write, texts, megabytes_per_core * cores(), file_count)
                yield timer.rate(f"score, {counted(file_count, 'file')} of {name}", score, cores())

        for name, rows in (("documents", texts), ("whole pages", pages)):
            if rows:
                timer.write_input(_write_json_lines, rows, megabytes_per_core)
                yield timer.rate(f"signals --no-language, {name}", ["signals", "--no-language"], 1)
                yield timer.rate(f"signals, {name}", ["signals"], 1)

        if pages:
            timer.write_input(_write_wet, pages, megabytes_per_core * _WET_SHARE)
            options = ["--clean", "--signals", "--output-format=jsonl.zst"]
            yield timer.rate("score --clean --signals, gzipped WET", [*score, *options], 1)


@dataclass
class _Timer:
    """Runs commands on the input that it wrote last."""

    scratch: Path
    runs: int
    input_megabytes: float = 0

    def write_input(
        self,
        write: Callable[[Path, list[str], int], Path],
        texts: list[str],
        megabytes: float,
        file_count: int = 1,
    ) -> None:
        """Write equal files that together have at least this much text."""
        folder = self.scratch / "in"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        megabytes_per_copy = sum(len(text.encode()) for text in texts) / 1e6
        copies = max(1, math.ceil(megabytes / file_count / megabytes_per_copy))
        first = write(folder, texts, copies)
        for index in range(1, file_count):
            shutil.copyfile(first, folder / f"{index}-{first.name}")
        self.input_megabytes = megabytes_per_copy * copies * file_count
        os.sync()  # Otherwise the first run would wait for these files to reach the disk.

    def rate(self, workload: str, arguments: list[str], core_count: int) -> Row:
        with on_cores(core_count):
            rates = [self.input_megabytes / self.seconds(arguments) for _ in range(self.runs)]
        label = f"{workload}, {self.input_megabytes:,.0f} MB, {counted(core_count, 'core')}"
        return Row.from_runs(label, WAYRA, "MB/s", rates)

    def seconds(self, arguments: list[str]) -> float:
        output = self.scratch / "out"
        files = [str(self.scratch / "in"), "-qo", f"{output}/"]
        environment = {name: value for name, value in os.environ.items() if name != "WAYRA_URL"}
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "wayra", *arguments, *files], env=environment, check=True
        )
        seconds = time.perf_counter() - start
        shutil.rmtree(output)
        return seconds


def _write_json_lines(folder: Path, texts: list[str], copies: int) -> Path:
    rows = [{"id": index, "text": text} for index, text in enumerate(texts)]
    return _write_copies(folder / "in.jsonl", msgspec.json.Encoder().encode_lines(rows), copies)


def _write_parquet(folder: Path, texts: list[str], copies: int) -> Path:
    """Write each copy as a row group, so that no encoding can profit from the repeats."""
    table = pa.table({"id": range(len(texts)), "text": texts})
    path = folder / "in.parquet"
    with pq.ParquetWriter(path, table.schema, compression="zstd") as writer:
        for _ in range(copies):
            writer.write_table(table)
    return path


def _write_wet(folder: Path, pages: list[str], copies: int) -> Path:
    """Write a file as Common Crawl does, with each record compressed by itself."""
    records = []
    for index, page in enumerate(pages):
        body = page.encode()
        header = (
            f"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://example.org/{index}\r\n"
            f"WARC-Date: 2024-01-01T00:00:00Z\r\nWARC-Record-ID: <urn:page:{index}>\r\n"
            f"Content-Type: text/plain\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        records.append(gzip.compress(header.encode() + body + b"\r\n\r\n"))
    return _write_copies(folder / "in.warc.wet.gz", b"".join(records), copies)


def _write_copies(path: Path, content: bytes, copies: int) -> Path:
    with path.open("wb") as file:
        file.writelines([content] * copies)
    return path
