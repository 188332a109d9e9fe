#!/usr/bin/env python3
"""Measure the accuracy of an NLI model or of a grounding checker, on labelled JSON Lines.

A checker says whether an answer is supported by its sources. An answer that it calls unsupported
is "flagged". There are three kinds of file:

  by default   NLI pairs, with premise, hypothesis and label
  --grounding  the claims of the WiCE data set, with claim, evidence (a list) and label
  --answers    whole answers, with answer, sources, supported, and perhaps question

The script calls the server at --url, or else runs --model itself. For claims and answers, that may
be a checker or an NLI model. docs/models.md and docs/grounding.md have the results.
"""

import argparse
import random
import sys
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from json_rows import Row, read_rows
from wayra import Grounding, WayraClient, WayraError
from wayra.cli import options
from wayra.corpus.curate.metrics import binary_metrics
from wayra.protocol.nli import LABELS, SCHEMA

_FILLER_PARAGRAPHS = 8
"""How many unrelated paragraphs `--bury-in` puts around each premise."""
_WARM_UP_ANSWERS = 100
_LATENCY_CALLS = 100


def group_of(row: Row, group_field: str | None) -> str:
    """Return the name of the group that a row is reported in."""
    return str(row[group_field]) if group_field else "all"


def evaluate_nli(client: WayraClient, rows: list[Row], args: argparse.Namespace) -> Iterator[str]:
    """Yield a line for each group, with its accuracy and the recall of each label."""
    true_labels = np.array([str(row["label"]).strip().lower() for row in rows])
    if unknown := set(true_labels) - set(LABELS):
        sys.exit(f"the label {min(unknown)!r} is not one of {', '.join(LABELS)}")
    premises = [row["premise"] for row in rows]
    if args.bury_in:
        premises = bury_premises(premises, args.bury_in)
    hypotheses = [row["hypothesis"] for row in rows]
    pairs = zip(premises, hypotheses, strict=True)
    results = client.iter_nli(pairs, passages=args.passages, model=options.model_name(args))
    correct = true_labels == [result.label for result in results]

    groups = np.array([group_of(row, args.by) for row in rows])
    for group in np.unique(groups):
        in_group = groups == group
        recalls = [
            f"{label} {correct[in_group & (true_labels == label)].mean():.1%}"
            for label in np.unique(true_labels[in_group])
        ]
        overall = f"{in_group.sum()} pairs, accuracy {correct[in_group].mean():.2%}"
        yield f"{group}: {overall}; found: {', '.join(recalls)}"


def bury_premises(premises: list[str], texts_file: Path) -> list[str]:
    """Hide each premise among random English paragraphs, to test the reading of long sources."""
    paragraphs = []
    for row in read_rows(texts_file, ["text"]):
        if row.get("lang", "en") == "en":
            paragraphs += row["text"].split("\n\n")
    rng = random.Random(0)
    long_premises = []
    for premise in premises:
        parts = rng.sample(paragraphs, _FILLER_PARAGRAPHS)
        parts.insert(rng.randint(0, _FILLER_PARAGRAPHS), premise)
        long_premises.append("\n\n".join(parts))
    return long_premises


def evaluate_claims(client: WayraClient, rows: list[Row], model: str | None) -> Iterator[str]:
    """Yield one line on how well the checker finds the unsupported claims of WiCE."""
    # An answer that is given as a list is taken as its claims, and is not split again.
    items = [([row["claim"]], " ".join(row["evidence"])) for row in rows]
    results = client.grounding_many(items, model=model)
    metrics = describe_flagging(
        scores=np.array([result.score for result in results]),
        flagged=np.array([not result.supported for result in results]),
        supported=np.array([row["label"] == "supported" for row in rows]),
    )
    yield f"{len(rows)} claims, {metrics}"


def evaluate_answers(
    client: WayraClient, rows: list[Row], group_field: str | None, model: str | None
) -> Iterator[str]:
    """Yield the checker's accuracy and rate for each group and for all, and then its latency."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(group_of(row, group_field), []).append(row)
    items = [grounding_item(row) for row in rows]
    warm_up_step = len(items) // _WARM_UP_ANSWERS + 1
    client.grounding_many(items[::warm_up_step], model=model)

    all_rows: list[Row] = []
    all_results: list[Grounding] = []
    total_seconds = 0.0
    for name, group_rows in groups.items():
        start = time.perf_counter()
        results = client.grounding_many(map(grounding_item, group_rows), model=model)
        seconds = time.perf_counter() - start
        if name != "all":
            yield f"{name}: {describe_answers(group_rows, results, seconds)}"
        all_rows += group_rows
        all_results += results
        total_seconds += seconds
    yield f"all: {describe_answers(all_rows, all_results, total_seconds)}"

    latencies = []
    for item in random.Random(0).sample(items, min(_LATENCY_CALLS, len(items))):
        latencies.append(timeit.timeit(partial(client.grounding, *item, model=model), number=1))
    yield f"one answer a call: median {1000 * np.median(latencies):.1f} ms"


def grounding_item(row: Row) -> tuple[Any, Any, Any]:
    """Return a row's answer, sources and question, as the client's `grounding` takes them."""
    return row["answer"], row["sources"], row.get("question")


def describe_answers(rows: list[Row], results: list[Grounding], seconds: float) -> str:
    """Describe the checker's results on labelled answers, which took it `seconds`."""
    metrics = describe_flagging(
        scores=np.array([result.confidence for result in results]),
        flagged=np.array([not result.supported for result in results]),
        supported=np.array([row["supported"] == 1 for row in rows]),  # true, or the number 1
    )
    unchecked = sum(not result.checked for result in results)
    return (
        f"{len(rows)} answers, of which {unchecked} had nothing to check, {metrics}; "
        f"{len(rows) / seconds:,.0f} a second"
    )


def describe_flagging(
    scores: NDArray[Any], flagged: NDArray[np.bool_], supported: NDArray[np.bool_]
) -> str:
    """Describe how well the checker's scores and flags match the true labels, `supported`.

    A higher score means better supported. For F1, the positive class is the unsupported one.
    """
    if supported.all() or not supported.any():  # the other metrics need both classes
        return f"{flagged.mean():.1%} flagged"
    unsupported = ~supported
    auc = binary_metrics(scores, supported.astype(float)).auc
    false_alarm_rate = flagged[supported].mean()
    recall = flagged[unsupported].mean()
    balanced_accuracy = (1 - false_alarm_rate + recall) / 2
    f1 = 2 * flagged[unsupported].sum() / (flagged.sum() + unsupported.sum())
    return (
        f"AUC {auc:.3f}, "
        f"flagged {false_alarm_rate:.1%} of the supported and {recall:.1%} of the others, "
        f"balanced accuracy {balanced_accuracy:.1%}, F1 {f1:.3f}"
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the labelled JSON Lines")
    parser.add_argument("--by", metavar="FIELD", help="report each value of this field separately")
    parser.add_argument(
        "--sample", type=options.positive_int, help="use this many rows, drawn with a fixed seed"
    )
    parser.add_argument(
        "--bury-in",
        type=Path,
        metavar="TEXTS",
        help="hide each premise among eight English paragraphs of these JSON Lines",
    )
    parser.add_argument("--grounding", action="store_true", help="the file has WiCE's claims")
    parser.add_argument("--answers", action="store_true", help="the file has whole answers")
    parser.add_argument(
        "--passages", action="store_true", help="split even the premises that fit the model"
    )
    options.add_connection(parser)
    options.add_own_model(parser, SCHEMA)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    if args.answers:
        fields = ["answer", "sources", "supported"]
    elif args.grounding:
        fields = ["claim", "evidence", "label"]
    else:
        fields = ["premise", "hypothesis", "label"]
    if args.by:
        fields.append(args.by)
    rows = read_rows(args.file, fields)
    if args.sample and args.sample < len(rows):
        rows = random.Random(0).sample(rows, args.sample)

    task = "grounding" if args.answers or args.grounding else "nli"
    with options.connect_or_start(args, task) as client:
        if args.answers:
            lines = evaluate_answers(client, rows, args.by, options.model_name(args))
        elif args.grounding:
            lines = evaluate_claims(client, rows, options.model_name(args))
        else:
            lines = evaluate_nli(client, rows, args)
        for line in lines:
            print(line)


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
