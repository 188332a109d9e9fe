#!/usr/bin/env python3
"""Measure how fast Wayra turns strings into scores, served and in process, beside its peers.

A peer is a library that people use for the same job, such as transformers. The results are
printed as a Markdown table, and the script fails if Wayra's scores differ from those of
transformers by more than the documented bounds.

--only chooses among these workloads:

  serving      the time to start, one call's latency, many callers at once, and GPU memory
  documents    the perplexity of the whole texts
  sentences    the perplexity of sentences cut from the texts
  pairs        NLI on the pairs
  classify     each --classify model on the texts
  student      the --student on one core beside fastText and KenLM, and the whole commands
               `score` and `signals` on files; alone, this needs no server, GPU or PyTorch
  first-stage  tokenizing alone, with no model
  in-process   the documents, the pairs and one call's latency, with no server

To measure only Wayra's own throughput, give --only documents pairs in-process --no-peers.

The script needs wayra[server,bench]. docs/performance.md describes the method.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

from benchmarking import report
from benchmarking.report import Row
from wayra import WayraError
from wayra.cli.options import ENGINES, positive_int
from wayra.protocol import SCHEMAS
from wayra.protocol.cores import cores

WORKLOADS = (
    "serving",
    "documents",
    "sentences",
    "pairs",
    "classify",
    "student",
    "first-stage",
    "in-process",
)
JSON_FORMAT = 1
"""The version of benchmark.json. Keys and rows may be added without changing it."""
_FIND_VLLM = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('vllm'))"


class HelpFormatter(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    """Shows each option's default, and keeps the layout of the description."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=HelpFormatter)
    parser.add_argument("--texts", type=Path, help='JSON Lines with "text"')
    parser.add_argument("--pairs", type=Path, help='JSON Lines with "premise" and "hypothesis"')
    parser.add_argument(
        "--perplexity",
        nargs="+",
        default=[SCHEMAS["perplexity"].default_model],
        metavar="MODEL",
        help="language models; those after the first are measured only on the documents",
    )
    parser.add_argument(
        "--nli",
        nargs="+",
        default=["cross-encoder/nli-MiniLM2-L6-H768"],  # the fast English one, and not the default
        metavar="MODEL",
        help="NLI models; those after the first are measured only on the pairs and on one pair",
    )
    parser.add_argument(
        "--classify", nargs="+", default=[], metavar="MODEL", help="classifiers to run on the texts"
    )
    parser.add_argument(
        "--student", type=Path, metavar="FOLDER", help="a student of a language model"
    )
    parser.add_argument(
        "--student-peers",
        type=Path,
        metavar="FOLDER",
        help="the models from scripts/build_student_peers.py; without them, no peer is timed",
    )
    parser.add_argument(
        "--pages", type=Path, help='JSON Lines with the "text" of whole web pages, for --student'
    )
    parser.add_argument(
        "--megabytes",
        type=positive_int,
        default=200,
        help="of text for each core, on which a whole command is timed for --student",
    )
    parser.add_argument(
        "--max-tokens", type=positive_int, default=2048, help="the most that a classifier reads"
    )
    parser.add_argument("--engine", choices=ENGINES, default="auto", help="Wayra's engine")
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="the workloads to run"
    )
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
        "--sentences", type=positive_int, default=100_000, help="how many to cut from the texts"
    )
    parser.add_argument(
        "--callers", type=positive_int, default=256, help="how many call the server at once"
    )
    parser.add_argument(
        "--runs", type=positive_int, default=5, help="timed runs, after one to warm up"
    )
    parser.add_argument(
        "--no-peers", action="store_true", help="time only Wayra; its scores are still checked"
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out the torch.compile peer"
    )
    parser.add_argument(
        "--float8", action="store_true", help="also time the language models in 8 bits"
    )
    parser.add_argument(
        "--vllm", metavar="PYTHON", help="the Python of an environment with vLLM, to time it too"
    )
    parser.add_argument("--out", type=Path, help="folder for benchmark.json and benchmark.png")
    return parser


def parse_arguments() -> argparse.Namespace:
    """Parse the command line, and refuse options that would fail only after a long run."""
    parser = build_parser()
    args = parser.parse_args()
    if not args.texts and not args.pairs:
        parser.error("give --texts, --pairs or both")
    if not any(has_inputs(workload, args) for workload in args.only):
        parser.error(
            "--only leaves nothing to measure: pairs needs --pairs, classify and student need "
            "their own options, and all but serving, pairs and in-process need --texts"
        )
    if args.student_peers and not args.no_peers:
        for module, package in (("fasttext", "fasttext-predict"), ("kenlm", "kenlm")):
            if not find_spec(module):
                parser.error(f"--student-peers needs {module}: pip install {package}")
    if (args.float8 or args.vllm) and args.engine != "cuda":
        parser.error("--float8 and --vllm need --engine cuda")
    if args.vllm and args.no_peers:
        parser.error("--vllm adds a peer, so it can't go with --no-peers")
    if args.vllm and not shutil.which(args.vllm):
        parser.error(f"--vllm: {args.vllm} is not a program; give a Python that has vLLM")
    if args.vllm and subprocess.run([args.vllm, "-P", "-c", _FIND_VLLM]).returncode:
        parser.error(f"--vllm: {args.vllm} has no vllm module")
    if args.out and not find_spec("matplotlib"):
        parser.error('matplotlib not found: pip install ".[server,bench]"')
    return args


def has_inputs(workload: str, args: argparse.Namespace) -> bool:
    """Return whether the options name the files and models that a workload needs."""
    match workload:
        case "serving" | "in-process":
            return bool(args.texts or args.pairs)
        case "pairs":
            return bool(args.pairs)
        case "classify":
            return bool(args.texts and args.classify)
        case "student":
            return bool(args.texts and args.student)
        case _:
            return bool(args.texts)


def save_json(folder: Path, facts: dict[str, Any], rows: list[Row]) -> None:
    """Write benchmark.json: the command, the facts about the machine, and the rows so far."""
    results = {
        "format": JSON_FORMAT,
        "command": sys.argv,
        **facts,
        "rows": [asdict(row) for row in rows],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "benchmark.json").write_text(json.dumps(results, indent=1))


def measure_student(args: argparse.Namespace) -> Iterator[Row]:
    from benchmarking import commands, inputs, students

    texts = inputs.read_texts(args.texts, args.limit)
    pages = inputs.read_texts(args.pages, args.limit)
    peers = None if args.no_peers else args.student_peers
    yield from students.measure(args.student, peers, texts, args.runs)
    yield from commands.measure(args.student, texts, pages, args.megabytes, args.runs)


def measure_models(args: argparse.Namespace, facts: dict[str, Any]) -> Iterator[Row]:
    """Yield the rows of all the other workloads, and add what they learn to `facts`."""
    # This imports PyTorch. The processes that generate load import this file, and don't need it.
    from benchmarking.suite import Suite

    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(args, Path(scratch) / "repository")
        for row in suite.run():
            facts.update(suite.facts)
            yield row
        facts.update(suite.facts)


def main() -> None:
    args = parse_arguments()
    facts: dict[str, Any] = {"hardware": f"{cores()} CPU cores"}
    workloads = {workload for workload in args.only if has_inputs(workload, args)}
    measurements = []
    if "student" in workloads:  # first, while no model is loaded
        measurements.append(measure_student(args))
    if workloads != {"student"}:
        measurements.append(measure_models(args, facts))

    rows: list[Row] = []
    for row in chain(*measurements):
        if not rows:
            print(report.TABLE_HEADER)
        rows.append(row)
        print(report.table_line(row), flush=True)
        if args.out:  # saved after every row, so that a failure loses none
            save_json(args.out, facts, rows)

    if workloads == {"student"}:
        print(f"\n{facts['hardware']}")
    else:
        conclude(rows, facts, args.out)


def conclude(rows: list[Row], facts: dict[str, Any], out: Path | None) -> None:
    """Print the comparisons, draw the plot, and fail if any of Wayra's scores were wrong."""
    from benchmarking.throughput import within_tolerance

    teraflops = facts["flop_rate"] / 1e12
    print(f"\n{facts['hardware']}; a large matrix product runs at {teraflops:.3g} TFLOP/s")
    for line in report.in_process_beside_served(rows):
        print(line)
    if out:
        report.plot(rows, facts["hardware"], out / "benchmark.png")
    for row in rows:
        if row.is_wayra and not within_tolerance(row, facts["dtype"]):
            sys.exit(f"the scores disagree:\n{report.table_line(row)}")


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
