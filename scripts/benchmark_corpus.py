"""Measure the memory and the speed of the commands that process files of texts.

    python scripts/benchmark_corpus.py memory --url HOST:PORT
        The peak memory of `wayra score` on generated rows, which should not grow with their number.

    python scripts/benchmark_corpus.py curate
        The peak memory of `wayra filter` and `wayra report` on ten million generated rows.

    python scripts/benchmark_corpus.py rate FILE --url HOST:PORT
        The rate of `wayra score` or `wayra nli` on your file, beside that of the Python client.
        It also gives the CPU time that a row takes. With `--simulate BUILT` in place of the URL,
        pairs go to a server that has a timer for its GPU, as in benchmark_replicas.py.

Each is measured from JSON Lines and from Parquet.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from numpy.typing import NDArray

from wayra import WayraClient, WayraError, cli
from wayra.cli.options import positive_int
from wayra.corpus.read.lines import MAX_LINE_BYTES

WORDS = ("el", "río", "não", "casa", "the", "water", "niño", "coração", "de", "a", "sol", "and")
WORDS_PER_TEXT = 8
ROWS_PER_TABLE = 100_000
SCORE_ROW_COUNTS = (100_000, 1_000_000)
CURATE_ROW_COUNT = 10_000_000
SIMULATED_PAIRS_PER_SECOND = 200_000

PRINT_PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
"""A program that runs the command in its arguments, and prints that command's peak memory.

A child process inherits its parent's peak, so the parent has to be a small process like this one.
"""
BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def generate_tables(row_count: int, *, with_scores: bool) -> Iterator[pa.Table]:
    """Yield random rows, the same on every run. `with_scores` adds what `wayra score` would."""
    rng = np.random.default_rng(0)
    for start in range(0, row_count, ROWS_PER_TABLE):
        size = min(ROWS_PER_TABLE, row_count - start)
        languages = rng.choice(["es", "pt", "en"], size)
        word_lists = rng.choice(WORDS, (size, WORDS_PER_TEXT)).tolist()
        columns: dict[str, Any] = {
            "id": np.arange(start, start + size),
            "lang": languages,
            "text": [" ".join(words) for words in word_lists],
        }
        if with_scores:
            columns["perplexity"] = rng.lognormal(4, 1, size)
            columns["n_tokens"] = rng.integers(1, 2000, size)
        yield pa.table(columns)


def write_both_formats(tables: Iterable[pa.Table], folder: Path) -> list[Path]:
    """Write the tables as one JSON Lines file and as one Parquet file, and return both paths."""
    jsonl_path = folder / "in.jsonl"
    parquet_path = folder / "in.parquet"
    remaining = iter(tables)
    first = next(remaining)
    with jsonl_path.open("wb") as jsonl, pq.ParquetWriter(parquet_path, first.schema) as parquet:
        for table in chain([first], remaining):
            parquet.write_table(table)
            jsonl.writelines(msgspec.json.encode(row) + b"\n" for row in table.to_pylist())
    return [jsonl_path, parquet_path]


def print_peak_memory(command: str, source: Path, row_count: int, *options: str) -> None:
    """Run a `wayra` command on a file in a new process, and print its peak memory and time."""
    with TemporaryDirectory() as folder:
        output = Path(folder, "report.html" if command == "report" else source.name)
        wayra = [sys.executable, "-m", "wayra", command, str(source), "-qo", str(output), *options]
        start = time.monotonic()
        maxrss = int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK_MEMORY, *wayra]))
        seconds = time.monotonic() - start
    megabytes = maxrss * BYTES_PER_MAXRSS_UNIT / 1e6
    print(f"{command:7}{source.suffix:9}{row_count:>11,} rows {megabytes:5.0f} MB {seconds:6.1f} s")


def measure_score_memory(scratch: Path) -> None:
    for row_count in SCORE_ROW_COUNTS:
        tables = generate_tables(row_count, with_scores=False)
        for source in write_both_formats(tables, scratch):
            print_peak_memory("score", source, row_count)


def measure_curate_memory(scratch: Path) -> None:
    tables = generate_tables(CURATE_ROW_COUNT, with_scores=True)
    filter_options = ["--by=lang", "--max-percentile=60", "--buckets"]
    budget_options = ["--by=lang", "--lowest=10M", "--count-field=n_tokens"]
    for source in write_both_formats(tables, scratch):
        print_peak_memory("filter", source, CURATE_ROW_COUNT, *filter_options)
        print_peak_memory("filter", source, CURATE_ROW_COUNT, *budget_options)
        print_peak_memory("report", source, CURATE_ROW_COUNT, "--by=lang")


def measure_rate(file: Path, repeat: int, processes: int | None, scratch: Path) -> None:
    """Print the client's rate on `repeat` copies of a file, and then the command's.

    Both run in this process after a warm-up, so that neither pays for starting Python.
    """
    try:
        table = pyarrow.json.read_json(file, pyarrow.json.ReadOptions(block_size=MAX_LINE_BYTES))
    except pa.ArrowInvalid as error:
        sys.exit(f"{file} is not JSON Lines: {error}")
    sources = write_both_formats([pa.concat_tables([table] * repeat)], scratch)

    # The command and the client's method have the same name.
    if "text" in table.column_names:
        command = "score"
        items = table["text"].to_pylist()
    elif {"premise", "hypothesis"} <= set(table.column_names):
        command = "nli"
        premises, hypotheses = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
        items = list(zip(premises, hypotheses, strict=True))
    else:
        sys.exit(f"{file} needs text, or premise and hypothesis")
    repeated_items = items * repeat
    row_count = len(repeated_items)

    with WayraClient() as client:
        score = getattr(client, command)
        score(items)
        start = read_clocks()
        score(repeated_items)
        client_seconds, client_cpu, _ = read_clocks() - start
    print(
        f"client  {row_count / client_seconds:10,.0f} rows/s over {client_seconds:.1f} s; "
        f"CPU for a row: {client_cpu / row_count * 1e6:.1f} µs"
    )

    run_command(command, file, scratch / "warm.parquet", processes=1)
    for source in sources:
        start = read_clocks()
        status = run_command(command, source, scratch / source.suffix.removeprefix("."), processes)
        seconds, own_cpu, workers_cpu = read_clocks() - start
        if status:
            sys.exit(status)
        share = client_seconds / seconds
        print(
            f"{source.suffix:8}{row_count / seconds:10,.0f} rows/s, {share:.0%}; "
            f"CPU for a row: {own_cpu / row_count * 1e6:.1f} µs, and "
            f"{workers_cpu / row_count * 1e6:.1f} µs in workers"
        )


def read_clocks() -> NDArray[np.float64]:
    """Return the time, the CPU seconds of this process, and those of its children that ended."""
    times = os.times()
    children = times.children_user + times.children_system
    return np.array([time.monotonic(), time.process_time(), children])


def run_command(command: str, source: Path, output: Path, processes: int | None) -> int:
    """Run a scoring command in this process, and return its exit status."""
    options = [f"--processes={processes}"] if processes else []
    # The prefix lets it run on a file that already has scores.
    return cli.main([command, str(source), "--prefix=new_", "-qo", str(output), *options])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("memory", "curate", "rate"))
    parser.add_argument("file", nargs="?", type=Path, help="JSON Lines of texts, or of pairs")
    parser.add_argument(
        "--repeat", type=positive_int, default=1, help="copies of the file to score"
    )
    parser.add_argument("--url", default=os.environ.get("WAYRA_URL", "localhost:8001"))
    parser.add_argument("--processes", type=positive_int, help="default: the command's own")
    parser.add_argument("--simulate", type=Path, metavar="BUILT", help="an NLI model, for cuda")
    args = parser.parse_intermixed_args()
    if args.benchmark == "rate" and args.file is None:
        parser.error("rate needs a file")

    with TemporaryDirectory() as scratch, ExitStack() as stack:
        if args.simulate:
            from simulation.servers import simulated_server  # only this needs wayra[server]

            server = simulated_server(args.simulate, SIMULATED_PAIRS_PER_SECOND)
            args.url = stack.enter_context(server).url
        os.environ["WAYRA_URL"] = args.url  # for the client, and for the commands that are run
        if args.benchmark == "memory":
            measure_score_memory(Path(scratch))
        elif args.benchmark == "curate":
            measure_curate_memory(Path(scratch))
        else:
            measure_rate(args.file, args.repeat, args.processes, Path(scratch))


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
