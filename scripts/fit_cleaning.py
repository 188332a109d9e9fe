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
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fitting.alphabets import in_other_script
from fitting.articles import Line, label_lines, precision_recall_f1
from fitting.layouts import small_page, variants, with_article_of, with_short_article
from fitting.network import fit_network
from wayra.corpus.cleaning.lines import describe
from wayra.corpus.cleaning.model import MODEL_FILE_NAME, Inputs, LineModel
from wayra.corpus.cleaning.pages import clean_texts

_NETWORKS = 3
_SEED = 0
_SWAPS = 10
"""Each page is also given the articles of this many others."""
_SMALL_PAGES = 6
"""Each page also gives this many small ones, of a few paragraphs and a few items of its menus."""
_OTHER_SCRIPT_SHARE = 0.2
"""This share of the made-up texts are rewritten as if in another script."""
# A real page has the weight 1, and the texts that are made from it have these.
_SWAP_WEIGHT = 0.125
_VARIANT_WEIGHT = 0.06
_CLEAN_WEIGHT = 0.012
"""A variant that has no menus counts for little, since a rule leaves most such texts alone."""
_LINE_WEIGHT_CHARACTERS = 30
"""A line counts by its length plus this, so that headings and menus' items matter too."""
_SHORT_DRAWS = 3
"""To judge short articles, each page is cut in this many ways."""


class Example(NamedTuple):
    """A labelled text to fit on."""

    lines: list[Line]
    weight: float


def has_article(page: list[Line]) -> bool:
    """Return whether any line of a page is main text."""
    return any(line.is_main for line in page)


def make_examples(pages: list[list[Line]]) -> list[Example]:
    """Return the labelled pages, and the texts that are made from them."""
    rng = Random(_SEED)
    pages = list(filter(has_article, pages))
    examples = []
    for page in pages:
        examples.append(Example(page, 1.0))
        for other in rng.sample(pages, min(_SWAPS, len(pages))):
            examples.append(Example(with_article_of(other, page, rng), _SWAP_WEIGHT))
        small_pages = [small_page(page, rng) for _ in range(_SMALL_PAGES)]
        for made in filter(None, [*variants(page, rng), *small_pages]):
            is_clean = all(line.is_main for line in made)
            if rng.random() < _OTHER_SCRIPT_SHARE:
                made = in_other_script(made, rng)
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
    return LineModel(inputs.names, tuple(networks))


def fit_held_out(sites: list[str], labelled: list[list[Line]], folds: int) -> list[LineModel]:
    """Return for each page a model that was fitted on other sites. `sites` has each page's."""
    model_by_site: dict[str, LineModel] = {}
    for fold in range(folds):
        held_out = sorted(set(sites))[fold::folds]
        model = fit(list(compress(labelled, [site not in held_out for site in sites])))
        model_by_site |= dict.fromkeys(held_out, model)
    return [model_by_site[site] for site in sites]


def clean_each(texts: list[str], models: list[LineModel]) -> list[str]:
    """Clean each text with its own model."""
    return [clean_texts([text], model)[0] for text, model in zip(texts, models, strict=True)]


def print_accuracy(name: str, texts: list[str], cleaned: list[str], articles: list[str]) -> None:
    """Print how close some pages are to their articles, before and after cleaning."""
    for state, found in (("uncleaned", texts), ("cleaned", cleaned)):
        precision, recall, f1 = precision_recall_f1(found, articles)
        print(f"{name}, {state}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}")


def judge_short_articles(labelled: list[list[Line]], models: list[LineModel]) -> None:
    """Print the accuracy on the pages with their articles cut short, in several draws of each."""
    pairs = [pair for pair in zip(labelled, models, strict=True) if has_article(pair[0])]
    pairs *= _SHORT_DRAWS
    for name, shorten in (("short articles", with_short_article), ("small pages", small_page)):
        rng = Random(0)
        pages = [shorten(page, rng) for page, _ in pairs]
        texts = ["\n".join(line.text for line in page) for page in pages]
        articles = ["\n".join(line.text for line in page if line.is_main) for page in pages]
        cleaned = clean_each(texts, [model for _, model in pairs])
        print_accuracy(name, texts, cleaned, articles)
        exact = fmean(text == article for text, article in zip(cleaned, articles, strict=True))
        print(f"{name}: exactly the article is left of {exact:.0%}")


def save_model(model: LineModel, path: Path) -> None:
    """Write the model as JSON, with a line for each array."""
    networks = []
    for network in model.networks:
        arrays = (
            f'   "{name}": {json.dumps(values.astype(float).round(4).tolist())}'
            for name, values in asdict(network).items()
        )
        networks.append("  {\n" + ",\n".join(arrays) + "\n  }")
    names = f' "feature_names": {json.dumps(model.feature_names)},\n'
    path.write_text("{\n" + names + ' "networks": [\n' + ",\n".join(networks) + "\n ]\n}\n")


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
    models = fit_held_out([page["site"] for page in pages], labelled, args.folds)
    texts = [page["text"] for page in pages]
    cleaned = clean_each(texts, models)
    print_accuracy("whole pages", texts, cleaned, [page["main_text"] for page in pages])
    judge_short_articles(labelled, models)
    if args.held_out:
        with args.held_out.open("w") as file:
            for page, text in zip(pages, cleaned, strict=True):
                file.write(json.dumps(page | {"text": text}) + "\n")
    if args.out:
        save_model(fit(labelled), args.out)


if __name__ == "__main__":
    main()
