#!/usr/bin/env python3
"""Fit the `junk` signal on labelled pages, and judge each language by a fit on the others.

The signal is a logistic regression on the shares of a page's characters that are symbols, repeats,
running prose and so on. With --out, it is also fitted on all the pages and written as JSON, which
is how client/wayra/corpus/signals/junk.json is made.
"""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from wayra.corpus.curate.metrics import binary_metrics
from wayra.corpus.signals import features, junk
from wayra.corpus.signals.normalize import normalize
from wayra.protocol.schema import Array

_L2_PENALTY = 30.0
"""This applies to the weights of the standardized shares, and not to the bias."""
_CAP_PERCENTILE = 99.5
"""Each share is capped at the value that it has at this percentile of the pages."""
_NEWTON_STEPS = 25
_JUNK_THRESHOLD = 0.5


def fit(counts: Array, lengths: Array, is_junk: Array) -> junk.JunkModel:
    """Fit the model on some pages.

    `counts` has the shape [pages, features], and counts each page's characters of each kind.
    `lengths` has each page's number of characters, and `is_junk` its label.
    """
    typical_shares = junk.input_counts(counts).sum(axis=0) / lengths.sum()
    no_caps = [1.0] * len(typical_shares)
    model = junk.JunkModel(usual=typical_shares.tolist(), most=no_caps, weights=[], bias=0.0)
    caps = np.percentile(model.shares(counts, lengths), _CAP_PERCENTILE, axis=0)
    model = replace(model, most=caps.tolist())

    shares = model.shares(counts, lengths)
    mean = shares.mean(axis=0)
    deviation = shares.std(axis=0)
    standardized_weights, intercept = _logistic_regression((shares - mean) / deviation, is_junk)
    # The standardization is folded into the parameters, so that the model takes plain shares.
    weights = standardized_weights / deviation
    return replace(model, weights=weights.tolist(), bias=float(intercept - weights @ mean))


def _logistic_regression(inputs: Array, labels: Array) -> tuple[Array, float]:
    """Return the weights and the intercept that Newton's method finds.

    The two classes weigh the same in total, so that a prediction of 0.5 means even odds.
    """
    row_count, input_count = inputs.shape
    design = np.column_stack([inputs, np.ones(row_count)])
    row_weights = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    penalty = np.diag([_L2_PENALTY] * input_count + [0])
    parameters = np.zeros(input_count + 1)
    for _ in range(_NEWTON_STEPS):
        predictions = 1 / (1 + np.exp(-design @ parameters))
        gradient = design.T @ (row_weights * (predictions - labels)) + penalty @ parameters
        hessian = (design.T * row_weights * predictions * (1 - predictions)) @ design + penalty
        parameters -= np.linalg.solve(hessian, gradient)
    return parameters[:-1], parameters[-1]


def predict_held_out(counts: Array, lengths: Array, is_junk: Array, languages: Array) -> Array:
    """Predict each page's junk with a model that was fitted on the other languages' pages."""
    predictions = np.empty(len(lengths))
    for language in np.unique(languages):
        held_out = languages == language
        model = fit(counts[~held_out], lengths[~held_out], is_junk[~held_out])
        predictions[held_out] = model.predict(counts[held_out], lengths[held_out])
    return predictions


def print_accuracy(predictions: Array, is_junk: Array, languages: Array) -> None:
    """Print the AUC of each language that has both labels, and then a line for all pages."""
    aucs = []
    for language in np.unique(languages):
        in_language = languages == language
        metrics = binary_metrics(predictions[in_language], is_junk[in_language].astype(float))
        if metrics.auc is not None:
            aucs.append(metrics.auc)
            pages = f"{metrics.true} junk in {metrics.rows} pages"
            print(f"{language}: AUC {metrics.auc:.3f}, with {pages}")
    is_dropped = predictions >= _JUNK_THRESHOLD
    print(
        f"mean AUC {np.mean(aucs):.3f}; {_JUNK_THRESHOLD} drops {is_dropped[is_junk].mean():.0%} "
        f"of junk, {is_dropped[~is_junk].mean():.0%} of the rest"
    )


def save_model(model: junk.JunkModel, path: Path) -> None:
    """Write the model as JSON, with each number rounded to four significant digits."""
    exact = json.dumps(asdict(model))
    rounded = json.loads(exact, parse_float=lambda number: float(f"{float(number):.4g}"))
    path.write_text(json.dumps(rounded, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pages", type=Path, help="JSON Lines with text, lang, and junk as a boolean"
    )
    parser.add_argument(
        "--out", type=Path, help=f"where to write the model, {junk.MODEL_FILE_NAME}"
    )
    parser.add_argument("--held-out", type=Path, help='the pages, each with "held_out_junk"')
    args = parser.parse_args()

    pages = [json.loads(line) for line in args.pages.read_bytes().splitlines() if line.strip()]
    texts = [normalize(page["text"]) for page in pages]
    counts = features.count_features(texts)
    lengths = np.array([len(text) for text in texts])
    is_junk = np.array([page["junk"] for page in pages])
    languages = np.array([page["lang"] for page in pages])

    predictions = predict_held_out(counts, lengths, is_junk, languages)
    print_accuracy(predictions, is_junk, languages)
    if args.held_out:
        with args.held_out.open("w") as file:
            for page, prediction in zip(pages, predictions, strict=True):
                file.write(json.dumps(page | {"held_out_junk": prediction}) + "\n")
    if args.out:
        save_model(fit(counts, lengths, is_junk), args.out)


if __name__ == "__main__":
    main()
