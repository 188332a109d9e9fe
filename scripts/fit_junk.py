#!/usr/bin/env python3
"""Fit the `junk` signal on labelled pages, and judge each language by a fit on the others."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from wayra.corpus.curate.separation import separation
from wayra.corpus.signals import junk, shares
from wayra.protocol.schema import Array

_PENALTY = 30.0
"""On the squares of the weights of standardised signals."""
_MOST = 99.5
"""The percentile of the pages at which a share stops counting."""
_NEWTON_STEPS = 25


def fit(counts: Array, lengths: Array, labels: Array) -> junk.JunkModel:
    """Junk and good pages weigh the same in all, so that 0.5 is even odds."""
    usual = counts[:, 1:].sum(axis=0) / lengths.sum()
    model = junk.JunkModel(usual.tolist(), [1.0] * len(usual), [], 0.0)
    model = replace(model, most=np.percentile(model.shares(counts, lengths), _MOST, 0).tolist())
    signals = model.shares(counts, lengths)
    mean, deviation = signals.mean(axis=0), signals.std(axis=0)
    x = np.column_stack([(signals - mean) / deviation, np.ones(len(signals))])
    weight = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    penalty, w = np.diag([_PENALTY] * len(usual) + [0]), np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        p = 1 / (1 + np.exp(-x @ w))
        curvature = (x.T * weight * p * (1 - p)) @ x + penalty
        w -= np.linalg.solve(curvature, x.T @ (weight * (p - labels)) + penalty @ w)
    weights = w[:-1] / deviation
    return replace(model, weights=weights.tolist(), bias=float(w[-1] - weights @ mean))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pages", type=Path, help="JSON Lines with text, lang, and junk as a boolean"
    )
    parser.add_argument("--out", type=Path, help=f"where to write the model, {junk.FILE}")
    parser.add_argument("--held-out", type=Path, help='the pages, each with "held_out_junk"')
    args = parser.parse_args()
    pages = [json.loads(line) for line in args.pages.read_bytes().splitlines() if line.strip()]
    texts = [page["text"] for page in pages]
    counts, lengths = shares.counts(texts), np.array(list(map(len, texts)))
    labels, languages = (np.array([page[name] for page in pages]) for name in ("junk", "lang"))

    held_out, aucs = np.empty(len(pages)), []
    for language in np.unique(languages):
        own = languages == language
        held_out[own] = fit(counts[~own], lengths[~own], labels[~own])(counts[own], lengths[own])
        found = separation(held_out[own], labels[own].astype(float))
        if found.auc is not None:
            aucs.append(found.auc)
            print(f"{language}: AUC {found.auc:.3f}, with {found.true} junk in {found.rows} pages")
    caught, lost = ((held_out[side] >= 0.5).mean() for side in (labels, ~labels))
    print(f"mean AUC {np.mean(aucs):.3f}; 0.5 drops {caught:.0%} of junk, {lost:.0%} of the rest")
    if args.held_out:
        rows = (page | {"held_out_junk": x} for page, x in zip(pages, held_out, strict=True))
        args.held_out.write_text("".join(json.dumps(row) + "\n" for row in rows))
    if args.out:
        stored = json.dumps(asdict(fit(counts, lengths, labels)), indent=1)
        rounded = json.loads(stored, parse_float=lambda text: float(f"{float(text):.4g}"))
        args.out.write_text(json.dumps(rounded, indent=1) + "\n")


if __name__ == "__main__":
    main()
