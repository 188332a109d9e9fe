#!/usr/bin/env python3
"""Measure Wayra from strings to scores, through gRPC and Triton, beside its peers.

Needs wayra[server,bench]. docs/performance.md describes the method.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wayra import WayraClient, WayraError
from wayra.cli.options import ENGINES, positive_int
from wayra.protocol import SCHEMAS
from wayra_core import hardware
from wayra_core.building import sources
from wayra_core.building.recipe import Recipe
from wayra_core.text.sentences import sentence_spans
from wayra_server.triton import repository

if TYPE_CHECKING:
    from benchmarking.timing import Row

WORKLOADS = ("serving", "documents", "sentences", "pairs", "classify", "student", "first-stage")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--texts", type=Path, help='JSON Lines with "text"')
    parser.add_argument("--pairs", type=Path, help='JSON Lines with "premise" and "hypothesis"')
    parser.add_argument(
        "--perplexity",
        nargs="+",
        default=[SCHEMAS["perplexity"].default_model],
        metavar="MODEL",
        help="later ones get documents only",
    )
    parser.add_argument(
        "--nli",
        default=SCHEMAS["nli"].default_model,
        metavar="MODEL",
        help="with three named classes",
    )
    parser.add_argument("--classify", nargs="+", default=[], metavar="MODEL", help="for the texts")
    parser.add_argument("--student", type=Path, metavar="FOLDER", help="of the first --perplexity")
    parser.add_argument(
        "--max-tokens", type=positive_int, default=2048, help="that a classifier reads"
    )
    parser.add_argument("--engine", choices=ENGINES, default="auto", help="Wayra's")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="workloads")
    parser.add_argument(
        "--limit", type=positive_int, help="read only this many texts, and ten times the pairs"
    )
    parser.add_argument(
        "--repeat",
        type=positive_int,
        default=4,
        help="copies of the texts in one of Wayra's runs; pairs get eight times that on a GPU",
    )
    parser.add_argument(
        "--sentences", type=positive_int, default=100_000, help="cut from the texts"
    )
    parser.add_argument("--callers", type=positive_int, default=256, help="at once")
    parser.add_argument("--runs", type=positive_int, default=5, help="timed, after one to warm up")
    parser.add_argument("--no-peers", action="store_true", help="still checks Wayra's scores")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out the torch.compile peer"
    )
    parser.add_argument("--out", type=Path, help="folder for benchmark.json and benchmark.png")
    args = parser.parse_args()
    if not args.texts and not args.pairs:
        parser.error("give --texts, --pairs or both")
    inputs = dict.fromkeys(WORKLOADS, args.texts) | {
        "serving": True,
        "pairs": args.pairs,
        "classify": args.texts and args.classify,
        "student": args.texts and args.student,
    }
    if not any(inputs[name] for name in args.only):
        parser.error(
            "--only leaves nothing to measure: pairs needs --pairs, classify and student need "
            "their own options, and all but serving and pairs need --texts"
        )
    if args.out and not find_spec("matplotlib"):
        parser.error('matplotlib not found: pip install ".[server,bench]"')
    return args


def read(path: Path | None, limit: int | None, *fields: str) -> list[Any]:
    if path is None:
        return []
    with path.open(encoding="utf-8-sig") as file:
        records = map(json.loads, itertools.islice(filter(str.strip, file), limit))
        try:
            rows = [tuple(record[field] for field in fields) for record in records]
        except (ValueError, KeyError, TypeError) as error:
            sys.exit(
                f"{path} must be JSON Lines with {' and '.join(fields)} in each row: {error!r}"
            )
    return rows or sys.exit(f"{path} has no rows")


def measure(args: argparse.Namespace, scratch: Path, facts: dict[str, Any]) -> Iterator["Row"]:
    # Imported here, so that the load-generating processes, which import this file, skip PyTorch.
    from benchmarking import first_stage, serving, students, throughput, timing

    texts = [text for (text,) in read(args.texts, args.limit, "text")]
    pairs = read(args.pairs, args.limit and 10 * args.limit, "premise", "hypothesis")
    random.Random(0).shuffle(pairs)  # a premise that repeats within a request is tokenized once
    cut = [text[start:end] for text in texts for start, end in sentence_spans(text)]
    sentences = list(itertools.islice(itertools.cycle(cut), args.sentences))
    models = {
        task: name
        for task, name, items in (
            ("perplexity", args.perplexity[0], texts),
            ("nli", args.nli, pairs),
        )
        if items
    }
    manifest = repository.build(
        Recipe(models, frozenset(SCHEMAS.keys() - models), args.engine), scratch
    )
    engine, device = manifest.engine, "cpu" if manifest.engine == "cpu" else "cuda"
    machine, gpu = f"{hardware.cores()} CPU cores", hardware.gpu()
    facts.update(
        engine=engine,
        dtype=manifest.dtype,
        hardware=f"{gpu.name} with {machine}" if device == "cuda" and gpu else machine,
    )

    def folder(task: str, name: str) -> Path:
        return sources.find(name, task, engine).folder

    if "serving" in args.only:  # first, while this process holds no GPU memory
        yield from serving.rows(scratch, texts, sentences, pairs, args.callers, device == "cuda")
    usual = timing.matrix_rate(device)
    onednn = timing.matrix_rate(device, onednn=True) if device == "cpu" else 0
    facts["flop_rate"] = rate = max(usual, onednn)
    settings = throughput.Settings(
        device, rate, args.runs, not args.no_peers, not args.no_compile, onednn > 1.2 * usual
    )
    wanted = {"documents": (texts, args.repeat), "sentences": (sentences, 1)}
    wanted = {name: load for name, load in wanted.items() if name in args.only and load[0]}
    with WayraClient.local(repository=scratch) as client:
        if pairs and "pairs" in args.only:
            repeat = args.repeat * (8 if device == "cuda" else 1)
            yield from throughput.nli(client, folder("nli", args.nli), pairs, repeat, settings)
        if wanted:
            yield from throughput.perplexity(
                client, folder("perplexity", args.perplexity[0]), wanted, settings
            )
        if texts and args.student and "student" in args.only:
            yield from students.rows(client, args.student, texts, settings)
    for name in args.perplexity[1:] if "documents" in wanted else ():
        with WayraClient.local(perplexity=name, nli=None, engine=engine) as client:
            yield from throughput.perplexity(
                client, folder("perplexity", name), {"documents": wanted["documents"]}, settings
            )
    for name in args.classify if texts and "classify" in args.only else ():
        with WayraClient.local(perplexity=None, nli=None, classify=name, engine=engine) as client:
            yield from throughput.classify(
                client, folder("classify", name), texts, args.max_tokens, args.repeat, settings
            )
    if texts and "first-stage" in args.only and not manifest.models["perplexity"].padded:
        yield from first_stage.rows(
            scratch, folder("perplexity", args.perplexity[0]), texts, device, args.runs
        )


def main() -> None:
    args, rows = parse(), []
    from benchmarking import report
    from benchmarking.throughput import CLASSIFIED

    facts: dict[str, Any] = {"format": 1, "command": sys.argv}
    with tempfile.TemporaryDirectory() as scratch:
        for row in measure(args, Path(scratch) / "repository", facts):
            rows.append(row)
            print(*[report.HEADER][len(rows) - 1 :], report.line(row), sep="\n", flush=True)
            if args.out:  # as they come, so that a failure loses none
                args.out.mkdir(parents=True, exist_ok=True)
                results = {**facts, "rows": list(map(asdict, rows))}
                (args.out / "benchmark.json").write_text(json.dumps(results, indent=1))
    print(
        f"\n{facts['hardware']}; a large matrix product runs at {facts['flop_rate'] / 1e12:.3g} "
        "TFLOP/s"
    )
    if args.out:
        report.plot(rows, facts["hardware"], args.out / "benchmark.png")
    for row in rows:
        task = "classify" if row.workload.startswith(CLASSIFIED) else "perplexity"
        allowed = SCHEMAS["nli" if row.unit == "pairs/s" else task].tolerances[facts["dtype"]]
        within = (row.largest_difference or 0) <= allowed and (
            row.median_difference or 0
        ) <= allowed / 10
        if row.system.startswith("Wayra") and not within:
            sys.exit(f"the scores disagree:\n{report.line(row)}")


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
