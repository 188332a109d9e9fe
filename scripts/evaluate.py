#!/usr/bin/env python3
"""Measure an NLI model or a checker on labelled data, through the server.

docs/models.md and docs/grounding.md have the results.
"""

import argparse
import json
import random
import sys
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wayra import WayraClient, WayraError
from wayra.cli import options
from wayra.corpus.curate.separation import separation
from wayra.protocol.nli import LABELS, SCHEMA
from wayra.protocol.schema import Array

_PARAGRAPHS = 8
_CALLS = 100


def read(path: Path, *fields: str) -> list[dict[str, Any]]:
    try:
        rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError as error:
        sys.exit(f"{path} is not JSON Lines: {error}")
    if not rows or not all(isinstance(row, dict) and row.keys() >= set(fields) for row in rows):
        sys.exit(f"{path} needs rows that each have {', '.join(fields)}")
    return rows


def accuracy(
    client: WayraClient, rows: list[dict[str, Any]], args: argparse.Namespace
) -> Iterator[str]:
    truth = np.array([str(row["label"]).strip().lower() for row in rows])
    if unknown := set(truth) - set(LABELS):
        sys.exit(f"the label {min(unknown)!r} is not one of {', '.join(LABELS)}")
    premises = [row["premise"] for row in rows]
    if args.bury_in:
        premises = list(buried(premises, args.bury_in))
    pairs = zip(premises, (row["hypothesis"] for row in rows), strict=True)
    right = truth == [result.label for result in client.iter_nli(pairs, passages=args.passages)]
    groups = np.array([str(row[args.by]) if args.by else "all" for row in rows])
    for group in np.unique(groups):
        inside = groups == group
        found = (
            f"{label} {right[inside & (truth == label)].mean():.1%}"
            for label in np.unique(truth[inside])
        )
        overall = f"{inside.sum()} pairs, accuracy {right[inside].mean():.2%}"
        yield f"{group}: {overall}; found: {', '.join(found)}"


def buried(premises: list[str], texts: Path) -> Iterator[str]:
    english = (row["text"] for row in read(texts, "text") if row.get("lang", "en") == "en")
    paragraphs = [paragraph for text in english for paragraph in text.split("\n\n")]
    chance = random.Random(0)
    for premise in premises:
        around = chance.sample(paragraphs, _PARAGRAPHS)
        around.insert(chance.randint(0, _PARAGRAPHS), premise)
        yield "\n\n".join(around)


def grounding(
    client: WayraClient, rows: list[dict[str, Any]], args: argparse.Namespace
) -> Iterator[str]:
    results = client.grounding_many(([row["claim"]], " ".join(row["evidence"])) for row in rows)
    scores = np.array([result.score for result in results])
    supported = np.array([row["label"] == "supported" for row in rows])
    flagged = np.array([not result.supported for result in results])
    yield f"{len(rows)} claims, {verdicts(scores, flagged, supported)}"


def answers(
    client: WayraClient, rows: list[dict[str, Any]], args: argparse.Namespace
) -> Iterator[str]:
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(str(row[args.by]) if args.by else "all", []).append(row)
    items = [(row["answer"], row["sources"], row.get("question")) for row in rows]
    client.grounding_many(items[:: len(items) // _CALLS + 1])  # warms the server
    tables, took = {}, {}
    for name, own in groups.items():
        began = time.perf_counter()
        results = client.grounding_many((r["answer"], r["sources"], r.get("question")) for r in own)
        took[name] = time.perf_counter() - began
        paired = zip(results, own, strict=True)
        tables[name] = np.array([(g.confidence, g.supported, r["supported"]) for g, r in paired])
    tables["all"], took["all"] = np.vstack(list(tables.values())), sum(took.values())
    for name, table in tables.items():
        found = verdicts(table[:, 0], table[:, 1] == 0, table[:, 2] == 1)
        yield f"{name}: {len(table)} answers, {found}; {len(table) / took[name]:,.0f} a second"
    alone = random.Random(0).sample(items, min(_CALLS, len(items)))
    seconds = [timeit.timeit(partial(client.grounding, *item), number=1) for item in alone]
    yield f"one answer a call: median {1000 * np.median(seconds):.1f} ms"


def verdicts(scores: Array, flagged: Array, supported: Array) -> str:
    """F1 is that of flagging the unsupported."""
    if supported.all() or not supported.any():
        return f"{flagged.mean():.1%} flagged"
    false_alarms, caught = flagged[supported].mean(), flagged[~supported].mean()
    f1 = 2 * flagged[~supported].sum() / (flagged.sum() + (~supported).sum())
    return (
        f"AUC {separation(scores, supported.astype(float)).auc:.3f}, "
        f"flagged {false_alarms:.1%} of the supported and {caught:.1%} of the others, "
        f"balanced accuracy {(1 - false_alarms + caught) / 2:.1%}, F1 {f1:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSON Lines with premise, hypothesis and label")
    parser.add_argument("--by", metavar="FIELD", help="report each value of this field apart")
    parser.add_argument(
        "--sample", type=options.positive_int, help="this many rows, drawn with a fixed seed"
    )
    parser.add_argument(
        "--bury-in",
        type=Path,
        metavar="TEXTS",
        help="hide each premise among eight of their English paragraphs",
    )
    parser.add_argument(
        "--grounding",
        action="store_true",
        help="the file is WiCE's: claim, evidence (a list) and label",
    )
    parser.add_argument(
        "--answers",
        action="store_true",
        help="the file has answer, sources, perhaps question, and supported; for a checker, --url",
    )
    parser.add_argument("--passages", action="store_true", help="split premises that fit, too")
    options.add_connection(parser)
    options.add_private_server(parser, SCHEMA)
    args = parser.parse_args()
    measure, fields = accuracy, ["premise", "hypothesis", "label"]
    if args.grounding:
        measure, fields = grounding, ["claim", "evidence", "label"]
    if args.answers:
        measure, fields = answers, ["answer", "sources", "supported"]
    rows = read(args.file, *fields, *filter(None, [args.by]))
    if args.sample and args.sample < len(rows):
        rows = random.Random(0).sample(rows, args.sample)
    with options.connect_or_start(args, "nli") as client:
        for line in measure(client, rows, args):
            print(line)


if __name__ == "__main__":
    try:
        main()
    except (WayraError, OSError) as error:
        sys.exit(f"error: {error}")
