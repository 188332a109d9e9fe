#!/usr/bin/env python3
"""Train the checker that ships with Wayra, and measure it on sources that it has not seen.

    scripts/train_shipped_checker.py DATA -o core/wayra_core/checkers/shipped

The model card in that folder lists the files that DATA must hold, and where each comes from. The
training has four stages. The first uses constructed and model-written answers and NLI pairs. The
second goes on with the answers that people labelled, and with a sample of the first stage's.

The second stage is run once for each of four folds, without that fold's sources, and then once on
everything. The folds give the figures and the threshold. The five runs' weights are then averaged,
and two short stages train that average further. The third stage is about numbers, and the fourth
is about replies of yes or no and about times of day.
"""

import argparse
import copy
import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from checker_data import clock_times, first_stage, labelled, quantities, yes_or_no
from wayra_core.building import sources
from wayra_core.checkers import adapter
from wayra_core.checkers.format import CheckerConfig
from wayra_core.training.checker import measuring
from wayra_core.training.checker.examples import Example
from wayra_core.training.checker.fitting import fit
from wayra_core.training.checker.measuring import Verdicts
from wayra_core.training.checker.network import Encoded, Network

BASE = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli@8adb042d524ecd5c26d3e3ba0e3fbcf7e2d0864c"
FOLDS = 4
SEED = 0
FIRST_STAGE_RATE = 1e-3
SECOND_STAGE_RATE = 9e-4
SECOND_STAGE_EPOCHS = 3
REPLAYED_PER_EPOCH = {
    "written": 700,
    "templated": 1000,
    "constructed": 250,
    "nli": 200,
    "polar": 600,
}
"""How many of the first stage's answers each epoch of the second stage sees again."""
ALWAYS_REPLAYED = "examples_questions"
"""Every epoch sees all the answers of this file, which show that a question is no evidence."""
SUMMARIES_PER_DOCUMENT = 10
"""SummEdits has about 29 edits of each document. An epoch takes a sample of them."""
SHORT_STAGE_TOKENS_PER_BATCH = 1024
"""The last stages' answers are few and short, so the usual batches would give too few steps."""
MAKERS = {
    "quantities": quantities.examples,
    "yes_or_no": yes_or_no.examples,
    "clock_times": clock_times.examples,
}

Sets = dict[str, list[Example]]
Encodings = dict[str, list[Encoded]]


class ShortStage(NamedTuple):
    """A stage that mends a weakness of the averaged weights, and is short enough for a CPU."""

    counts: dict[str, int]
    """The stage reads this many answers of each set. Earlier stages' sets serve as reminders."""
    learning_rate: float
    kept_share: float
    """Only this share of the stage's change to the weights is kept."""


NUMBERS_STAGE = ShortStage(
    {"quantities": 1000, "written": 150, "polar": 180, "nli": 30},
    learning_rate=2e-4,
    kept_share=0.75,  # With all of the change, "nine" fails against 9:00.
)
REPLIES_STAGE = ShortStage(
    {
        "yes_or_no": 4200,
        "clock_times": 600,
        "quantities": 500,
        "written": 600,
        "polar": 400,
        "nli": 100,
        "templated": 120,
        "ragtruth": 130,
        ALWAYS_REPLAYED: 104,
    },
    learning_rate=2.5e-4,
    kept_share=0.5,  # More gains nothing on replies, and moves the other verdicts further.
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--keep-folds", type=Path, help="also write each fold's checker here")
    args = parser.parse_args()

    rng = Random(SEED)
    network = Network(sources.find_base(BASE))
    early, early_held_out = split_first_stage(first_stage.read(args.data, rng))
    late = labelled.read(args.data)
    encoded = {name: list(network.encode(each)) for name, each in (early | late).items()}
    train_first_stage(network, encoded)
    after_first_stage = copy.deepcopy(adapter.trainable(network.model))

    pooled: dict[str, list[Verdicts]] = defaultdict(list)
    fold_weights = []
    for fold in range(FOLDS):
        network.model.load_state_dict(after_first_stage, strict=False)
        train_second_stage(network, encoded, rng, held_out_fold=fold)
        for name, examples in (late | early_held_out).items():
            held_out = [example for example in examples if fold_of(example) == fold]
            pooled[name].append(check(network, held_out))
        fold_weights.append(copy.deepcopy(adapter.trainable(network.model)))
    verdicts = {name: concatenate(parts) for name, parts in pooled.items()}
    threshold = measuring.best_threshold(list(verdicts.values()))
    figures = {name: each.figures(threshold) for name, each in verdicts.items()}
    print(json.dumps(figures, indent=1))

    if args.keep_folds:
        for fold, weights in enumerate(fold_weights):
            network.model.load_state_dict(weights, strict=False)
            measuring.set_threshold(network, threshold)
            save(network, CheckerConfig(base=BASE), args.keep_folds / str(fold))
    network.model.load_state_dict(after_first_stage, strict=False)
    train_second_stage(network, encoded, rng, held_out_fold=None)
    runs = [*fold_weights, adapter.trainable(network.model)]
    network.model.load_state_dict(average(runs), strict=False)
    measuring.set_threshold(network, threshold)
    counts = Counter({name: len(each) for name, each in encoded.items()})
    questions = [each for each in early["written"] if is_always_replayed(each)]
    for stage in (NUMBERS_STAGE, REPLIES_STAGE):
        train_short_stage(network, stage, early | late | {ALWAYS_REPLAYED: questions})
        counts.update({name: count for name, count in stage.counts.items() if name in MAKERS})
    training = {"answers": dict(counts), "seed": SEED}
    save(network, CheckerConfig(base=BASE, training=training, held_out=figures), args.output)


def fold_of(example: Example) -> int:
    """SummEdits is held out by domain, and every other set by source."""
    if example.group in labelled.SUMMARY_DOMAINS:
        return labelled.SUMMARY_DOMAINS.index(example.group)
    return sha256(example.group.encode()).digest()[0] % FOLDS


def is_always_replayed(example: Example) -> bool:
    return example.group.startswith(ALWAYS_REPLAYED)


def split_first_stage(sets: Sets) -> tuple[Sets, Sets]:
    """Hold a tenth of the first stage's sources out of every run."""
    trained: Sets = defaultdict(list)
    held_out: Sets = defaultdict(list)
    for name, examples in sets.items():
        for example in examples:
            (held_out if first_stage.is_held_out(example.group) else trained)[name].append(example)
    return trained, held_out


def train_first_stage(network: Network, encoded: Encodings) -> None:
    """Read the written answers twice, and the others once."""
    others = encoded["templated"] + encoded["constructed"] + encoded["nli"] + encoded["polar"]
    others = Random(SEED).sample(others, len(others))
    epochs = [encoded["written"] + others[half::2] for half in range(2)]
    timed_fit(network, epochs, FIRST_STAGE_RATE)


def train_second_stage(
    network: Network, encoded: Encodings, rng: Random, held_out_fold: int | None
) -> None:
    kept = {
        name: [each for each in encoded[name] if fold_of(each.example) != held_out_fold]
        for name in labelled.SETS
    }
    by_document = defaultdict(list)
    for each in rng.sample(kept["summedits"], len(kept["summedits"])):
        by_document[each.example.sources_json].append(each)
    always = [each for each in encoded["written"] if is_always_replayed(each.example)]
    epochs = []
    for number in range(SECOND_STAGE_EPOCHS):
        epoch = always + kept["ragtruth"] + kept["expertqa"][number::SECOND_STAGE_EPOCHS]
        for summaries in by_document.values():
            epoch += summaries[number::SECOND_STAGE_EPOCHS][:SUMMARIES_PER_DOCUMENT]
        for name, count in REPLAYED_PER_EPOCH.items():
            epoch += rng.sample(encoded[name], min(count, len(encoded[name])))
        epochs.append(epoch)
    timed_fit(network, epochs, SECOND_STAGE_RATE)


@torch.no_grad()
def average(runs: Sequence[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    """Average the weights of runs that began alike. That evens out each run's chance mistakes."""
    return {name: torch.stack([run[name] for run in runs]).mean(dim=0) for name in runs[0]}


def train_short_stage(network: Network, stage: ShortStage, earlier_sets: Sets) -> None:
    """Read a stage's answers once. They are made anew, or else drawn from the earlier sets."""
    rng = Random(SEED)
    examples: list[Example] = []
    for name, count in stage.counts.items():
        if name in MAKERS:
            examples += MAKERS[name](count, rng)
        else:
            examples += rng.sample(earlier_sets[name], min(count, len(earlier_sets[name])))
    network.tokens_per_batch = SHORT_STAGE_TOKENS_PER_BATCH
    before = copy.deepcopy(adapter.trainable(network.model))
    timed_fit(network, [list(network.encode(examples))], stage.learning_rate)
    with torch.no_grad():
        for name, weights in adapter.trainable(network.model).items():
            weights.lerp_(before[name], 1 - stage.kept_share)


def timed_fit(network: Network, epochs: list[list[Encoded]], learning_rate: float) -> None:
    started = time.monotonic()
    fit(network, epochs, learning_rate, SEED, quiet=False)
    tokens = sum(len(each) for epoch in epochs for each in epoch)
    print(f"trained on {tokens:,} tokens in {time.monotonic() - started:.0f} s", flush=True)


def check(network: Network, examples: Sequence[Example]) -> Verdicts:
    is_supported = np.array([example.is_supported for example in examples], bool)
    return Verdicts(network.confidences(examples), is_supported)


def concatenate(parts: Sequence[Verdicts]) -> Verdicts:
    return Verdicts(
        np.concatenate([part.confidence for part in parts]),
        np.concatenate([part.is_supported for part in parts]),
    )


def save(network: Network, config: CheckerConfig, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    adapter.save(network.model, folder)
    config.save(folder)


if __name__ == "__main__":
    main()
