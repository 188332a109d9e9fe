#!/usr/bin/env python3
"""Fit the model of `wayra clean` on pages with marked articles, and judge it on held-out sites.

With --out, it is also fitted on all the pages and written as JSON, which is how
client/wayra/corpus/cleaning/model.json is made.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitting.articles import Line, label_lines, precision_recall_f1
from fitting.layouts import variants
from fitting.network import fit_network
from wayra.corpus.cleaning import context
from wayra.corpus.cleaning.lines import describe
from wayra.corpus.cleaning.model import MODEL_FILE_NAME, LineModel, network_inputs
from wayra.corpus.cleaning.pages import clean_texts

_NETWORKS = 2
_FOLDS = 5
_VARIANT_WEIGHT = 0.08
"""A made-up text counts for this much of a real page."""
_LINE_WEIGHT_CHARACTERS = 30
"""A line counts by its length plus this, so that headings and menus' items matter too."""


class Example(NamedTuple):
    """A labelled text to fit on."""

    site: str
    lines: list[Line]
    weight: float


def make_examples(pages: list[dict[str, str]]) -> list[Example]:
    """Label each page's lines, and add the texts that are made from it."""
    rng = Random(0)
    examples = []
    for page in pages:
        lines = label_lines(page["text"], page["main_text"])
        examples.append(Example(page["site"], lines, 1.0))
        examples += [Example(page["site"], made, _VARIANT_WEIGHT) for made in variants(lines, rng)]
    return [example for example in examples if example.lines]


def fit(examples: list[Example]) -> LineModel:
    """Fit each network on what the ones before it make of the examples."""
    lines = describe([[line.text for line in example.lines] for example in examples])
    labels = np.array([line.is_main for example in examples for line in example.lines], np.float32)
    # Each text weighs the same whatever its length, as it does in the measure.
    weights = lines.length.astype(float) + _LINE_WEIGHT_CHARACTERS
    text_weights = np.array([example.weight for example in examples])
    weights *= (text_weights / np.bincount(lines.page, weights))[lines.page]

    form = context.form_features(lines)
    model = LineModel(())
    for seed in range(_NETWORKS):
        features = network_inputs(lines, form, model.predict(lines))
        model = LineModel((*model.networks, fit_network(features, labels, weights, seed)))
    return model


def clean_held_out(pages: list[dict[str, str]], examples: list[Example]) -> list[str]:
    """Clean each page with a model that was fitted on other sites."""
    sites = sorted({page["site"] for page in pages})
    cleaned = [""] * len(pages)
    for fold in range(_FOLDS):
        held_out = set(sites[fold::_FOLDS])
        model = fit([example for example in examples if example.site not in held_out])
        for index, page in enumerate(pages):
            if page["site"] in held_out:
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
    args = parser.parse_args()

    with pa.input_stream(args.pages) as stream:  # this decompresses by the file's suffix
        pages = [json.loads(line) for line in stream.read().splitlines() if line.strip()]
    examples = make_examples(pages)
    cleaned = clean_held_out(pages, examples)
    articles = [page["main_text"] for page in pages]
    for name, texts in (("whole pages", [page["text"] for page in pages]), ("cleaned", cleaned)):
        precision, recall, f1 = precision_recall_f1(texts, articles)
        print(f"{name}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}")
    if args.held_out:
        with args.held_out.open("w") as file:
            for page, text in zip(pages, cleaned, strict=True):
                file.write(json.dumps(page | {"text": text}) + "\n")
    if args.out:
        save_model(fit(examples), args.out)


if __name__ == "__main__":
    main()
