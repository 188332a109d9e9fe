"""Measure the corpus commands on generated rows.

python scripts/benchmark_corpus.py memory --url HOST:PORT     peak memory of `score`
python scripts/benchmark_corpus.py curate                     peak memory of `filter` and `report`
python scripts/benchmark_corpus.py rate FILE --url HOST:PORT  the command's rate beside the client's
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from wayra import WayraClient, WayraError, cli
from wayra.cli.options import positive_int
from wayra.corpus.read.lines import LINE_LIMIT

WORDS = ("el", "río", "não", "casa", "the", "water", "niño", "coração", "de", "a", "sol", "and")
BATCH = 100_000
# A child starts with its parent's peak, so a small process in between does the measuring.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def generated(rows: int, scored: bool) -> Iterator[pa.Table]:
    pick = np.random.default_rng(0)
    for start in range(0, rows, BATCH):
        size = min(BATCH, rows - start)
        columns: dict[str, Any] = {
            "id": np.arange(start, start + size),
            "lang": pick.choice(["es", "pt", "en"], size),
            "text": list(map(" ".join, pick.choice(WORDS, (size, 8)).tolist())),
        }
        if scored:
            columns["perplexity"] = pick.lognormal(4, 1, size)
            columns["n_tokens"] = pick.integers(1, 2000, size)
        yield pa.table(columns)


def save(tables: Iterator[pa.Table], folder: Path) -> list[Path]:
    first, paths = next(tables), [folder / "in.jsonl", folder / "in.parquet"]
    with paths[0].open("wb") as lines, pq.ParquetWriter(paths[1], first.schema) as parquet:
        for table in chain([first], tables):
            parquet.write_table(table)
            lines.writelines(orjson.dumps(row) + b"\n" for row in table.to_pylist())
    return paths


def measure(rows: int, command: str, source: Path, *options: str) -> None:
    with TemporaryDirectory() as folder:
        output = Path(folder, "report.html" if command == "report" else source.name)
        wayra = [sys.executable, "-m", "wayra", command, str(source), "-qo", str(output), *options]
        started = time.monotonic()
        peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, *wayra]))
        seconds = time.monotonic() - started
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{command:7}{source.suffix:9}{rows:>11,} rows {megabytes:5.0f} MB {seconds:6.1f} s")


def memory(args: argparse.Namespace, folder: Path) -> None:
    for rows in (100_000, 1_000_000):
        for source in save(generated(rows, scored=False), folder):
            measure(rows, "score", source)


def curate(args: argparse.Namespace, folder: Path) -> None:
    for source in save(generated(10_000_000, scored=True), folder):
        measure(10_000_000, "filter", source, "--by=lang", "--max-percentile=60", "--buckets")
        measure(10_000_000, "report", source, "--by=lang")


def rate(args: argparse.Namespace, folder: Path) -> None:
    """Both run in this process after a warm-up, so that neither pays for starting Python."""
    try:
        table = pyarrow.json.read_json(args.file, pyarrow.json.ReadOptions(block_size=LINE_LIMIT))
    except pa.ArrowInvalid as error:
        sys.exit(f"{args.file} is not JSON Lines: {error}")
    sources = save(iter([pa.concat_tables([table] * args.repeat)]), folder)
    command = "score" if "text" in table.column_names else "nli"
    fields = ["text"] if command == "score" else ["premise", "hypothesis"]
    if not set(fields) <= set(table.column_names):
        sys.exit(f"{args.file} needs text, or premise and hypothesis")
    columns = [table[name].to_pylist() * args.repeat for name in fields]
    items = columns[0] if command == "score" else list(zip(*columns, strict=True))
    with WayraClient() as client:
        call: Any = getattr(client, command)
        call(items[: len(table)])
        started = time.monotonic()
        call(items)
        alone = time.monotonic() - started
    print(f"client  {len(items) / alone:10,.0f} rows/s over {alone:.1f} s")
    cli.main([command, str(args.file), "--prefix=new_", "-qo", str(folder / "warm.parquet")])
    for source in sources:
        started = time.monotonic()
        status = cli.main(
            [command, str(source), "--prefix=new_", "-qo", str(folder / source.suffix[1:])]
        )
        seconds = time.monotonic() - started
        if status:
            sys.exit(status)
        print(f"{source.suffix:8}{len(items) / seconds:10,.0f} rows/s, {alone / seconds:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=("memory", "curate", "rate"))
    parser.add_argument("file", nargs="?", type=Path, help="JSON Lines of texts, or of pairs")
    parser.add_argument("--repeat", type=positive_int, default=1, help="times over the file")
    parser.add_argument("--url", default=os.environ.get("WAYRA_URL", "localhost:8001"))
    args = parser.parse_intermixed_args()
    if args.benchmark == "rate" and args.file is None:
        parser.error("rate needs a file")
    os.environ["WAYRA_URL"] = args.url
    with TemporaryDirectory() as folder:
        {"memory": memory, "curate": curate, "rate": rate}[args.benchmark](args, Path(folder))


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
