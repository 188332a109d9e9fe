#!/usr/bin/env python3
"""Fit the model of `wayra clean` on pages with marked articles, and judge it on held-out sites.

With --out, it is also fitted on all the pages and written as JSON, which is how
client/wayra/corpus/cleaning/model.json is made.
"""

import argparse
import json
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitting.articles import Line, label_lines, precision_recall_f1
from fitting.layouts import variants, with_article_of
from fitting.network import fit_network
from wayra.corpus.cleaning.lines import describe
from wayra.corpus.cleaning.model import MODEL_FILE_NAME, Inputs, LineModel
from wayra.corpus.cleaning.pages import clean_texts

_NETWORKS = 3
_SEED = 0
_SWAPS = 5
"""Each page is also given the articles of this many others."""
# A real page has the weight 1, and the texts that are made from it have these.
_SWAP_WEIGHT = 0.25
_VARIANT_WEIGHT = 0.1
_CLEAN_WEIGHT = 0.02
"""A variant that has no menus counts for little, since a rule leaves most such texts alone."""
_LINE_WEIGHT_CHARACTERS = 30
"""A line counts by its length plus this, so that headings and menus' items matter too."""


class Example(NamedTuple):
    """A labelled text to fit on."""

    lines: list[Line]
    weight: float


def make_examples(pages: list[list[Line]]) -> list[Example]:
    """Return the labelled pages, and the texts that are made from them."""
    rng = Random(_SEED)
    pages = [page for page in pages if any(line.is_main for line in page)]
    examples = []
    for page in pages:
        examples.append(Example(page, 1.0))
        for other in rng.sample(pages, min(_SWAPS, len(pages))):
            examples.append(Example(with_article_of(other, page, rng), _SWAP_WEIGHT))
        for made in filter(None, variants(page, rng)):
            is_clean = all(line.is_main for line in made)
            examples.append(Example(made, _CLEAN_WEIGHT if is_clean else _VARIANT_WEIGHT))
    return examples


def fit(pages: list[list[Line]]) -> LineModel:
    """Fit on labelled pages. Each network starts from the guesses of the one before it."""
    examples = make_examples(pages)
    lines = describe([[line.text for line in example.lines] for example in examples])
    labels = np.array([line.is_main for example in examples for line in example.lines], np.float32)
    # Each text weighs the same whatever its length, as it does in the measure.
    weights = lines.length.astype(float) + _LINE_WEIGHT_CHARACTERS
    text_weights = np.array([example.weight for example in examples])
    weights *= (text_weights / np.bincount(lines.page, weights))[lines.page]

    inputs = Inputs(lines)
    networks = []
    for seed in range(_SEED, _SEED + _NETWORKS):
        networks.append(fit_network(inputs.features, labels, weights, seed))
        inputs.set_guess(networks[-1].predict(inputs))
    return LineModel(tuple(networks))


def clean_held_out(
    pages: list[dict[str, str]], labelled: list[list[Line]], folds: int
) -> list[str]:
    """Clean each page with a model that was fitted on other sites."""
    sites = sorted({page["site"] for page in pages})
    cleaned = [""] * len(pages)
    for fold in range(folds):
        held_out = set(sites[fold::folds])
        is_training = [page["site"] not in held_out for page in pages]
        model = fit(list(compress(labelled, is_training)))
        for index, page in enumerate(pages):
            if not is_training[index]:
                (cleaned[index],) = clean_texts([page["text"]], model)
    return cleaned


def save_model(model: LineModel, path: Path) -> None:
    """Write the model as JSON, with a line for each array."""
    networks = []
    for network in model.networks:
        arrays = (
            f'  "{name}": {json.dumps(values.astype(float).round(4).tolist())}'
            for name, values in asdict(network).items()
        )
        networks.append(" {\n" + ",\n".join(arrays) + "\n }")
    path.write_text("[\n" + ",\n".join(networks) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="JSON Lines with site, text and main_text")
    parser.add_argument("--out", type=Path, help=f"where to write the model, {MODEL_FILE_NAME}")
    parser.add_argument("--held-out", type=Path, help="the pages, each cleaned as a held-out one")
    parser.add_argument("--folds", type=int, default=5, help="of sites (default: %(default)s)")
    args = parser.parse_args()

    with pa.input_stream(args.pages) as stream:  # this decompresses by the file's suffix
        pages = [json.loads(line) for line in stream.read().splitlines() if line.strip()]
    labelled = [label_lines(page["text"], page["main_text"]) for page in pages]
    cleaned = clean_held_out(pages, labelled, args.folds)
    articles = [page["main_text"] for page in pages]
    for name, texts in (("whole pages", [page["text"] for page in pages]), ("cleaned", cleaned)):
        precision, recall, f1 = precision_recall_f1(texts, articles)
        print(f"{name}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}")
    if args.held_out:
        with args.held_out.open("w") as file:
            for page, text in zip(pages, cleaned, strict=True):
                file.write(json.dumps(page | {"text": text}) + "\n")
    if args.out:
        save_model(fit(labelled), args.out)


if __name__ == "__main__":
    main()
