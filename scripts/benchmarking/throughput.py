"""Bulk rates: Wayra through gRPC and Triton, and its peers in this process, on the same texts."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarking import peers
from benchmarking.arithmetic import layer_flops
from benchmarking.timing import Row, Scorer, Scores, fastest, seconds
from wayra import Classification, WayraClient
from wayra.protocol.classify import compressed

_COMMON_ITEMS = {"documents": 256, "sentences": 2048}
"""For the slowest peer, which also gives the reference scores."""
_LARGE, _FEWER = 200e6, 8
"""A model of more parameters gets this many times fewer."""
_TUNED_ITEMS = 20_000
CLASSIFIED = "documents cut"
_LEAST_TOKENS = 16  # the tolerances hold from here up


@dataclass(frozen=True)
class Settings:
    device: str
    flop_rate: float
    runs: int
    with_peers: bool
    compile: bool
    onednn: bool
    """Whether the tuned peers' products run through oneDNN."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.device == "cuda" else torch.float32

    @property
    def budgets(self) -> tuple[int, ...]:
        """Tokens in a tuned peer's batch."""
        return (16_384, 32_768, 65_536) if self.device == "cuda" else (256, 512, 1024)


@dataclass(frozen=True)
class _Workload:
    name: str
    unit: str
    size: Callable[[Sequence[Any]], tuple[float, float]]
    """Of some items: in the unit, and in FLOP."""
    settings: Settings
    reference: Scores | None
    """NaN where the tolerances do not apply."""

    def row(self, system: str, scorer: Scorer, items: Sequence[Any], repeat: int = 1) -> Row:
        scores = scorer(items)
        if isinstance(scores, list) and isinstance(scores[0], Classification):
            scores = compressed(np.array([[*each.scores.values()] for each in scores]))
        elif isinstance(scores, list):
            scores = np.array(
                [(each.entailment, each.neutral, each.contradiction) for each in scores]
            )
        (amount, flops), repeated = self.size(items), list(items) * repeat
        gc.freeze()  # or each full collection would walk every object of the peers' libraries
        times = seconds(lambda: scorer(repeated), self.settings.runs)
        row = Row.of(self.name, system, self.unit, [amount * repeat / each for each in times])
        row.share_of_limit = (
            row.median / amount * flops / self.settings.flop_rate if flops else None
        )
        if self.reference is not None and not np.isnan(self.reference).all():
            differences = np.abs(scores[: len(self.reference)] - self.reference)[
                ~np.isnan(self.reference)
            ]
            row.median_difference, row.largest_difference = (
                float(np.median(differences)),
                float(differences.max()),
            )
        return row


def perplexity(
    client: WayraClient, folder: Path, texts: dict[str, tuple[list[str], int]], settings: Settings
) -> Iterator[Row]:
    """`texts` has `documents`, `sentences` or both: the texts, and how often Wayra repeats them."""
    model = client.info().models["perplexity"]
    system = f"Wayra ({client.info().engine})"

    def wayra(some: Sequence[str]) -> Scores:
        return np.log(client.perplexity(some))

    if model.estimator:  # it has no peer, and no known arithmetic
        for name, (items, repeat) in texts.items():
            workload = _Workload(
                f"{name}, {folder.name}", "texts/s", lambda some: (len(some), 0), settings, None
            )
            yield workload.row(system, wayra, items, repeat)
        return

    exact = peers.Transformers(folder, settings.device, torch.float32, model.window)
    fast = peers.Transformers(folder, settings.device, settings.dtype, model.window)
    if settings.onednn:
        peers.through_onednn(fast.model)

    def size(by_text: bool, some: Sequence[str]) -> tuple[float, float]:
        lengths, scored = np.array(
            [(len(ids) - 1, scored) for _, ids, scored in exact.windows(some)]
        ).T
        head = 2.0 * exact.config.hidden_size * exact.config.vocab_size * scored.sum()
        layers = layer_flops(exact.model, "next_token", lengths)
        return len(some) if by_text else scored.sum(), head + layers

    budgets = settings.budgets
    tuned, fewer = [], _FEWER if exact.model.num_parameters() > _LARGE else 1
    for name, (items, repeat) in texts.items():
        sample, share = items[: _COMMON_ITEMS[name] // fewer], items[:_TUNED_ITEMS]
        long_enough = [score.n_tokens >= _LEAST_TOKENS for score in client.score(sample)]
        reference = np.where(long_enough, exact.common(sample), np.nan)
        by_text = name == "sentences"
        workload = _Workload(
            f"{name}, {Path(model.name).name}",
            "texts/s" if by_text else "tokens/s",
            partial(size, by_text),
            settings,
            reference,
        )
        yield workload.row(system, wayra, items, repeat)
        if settings.with_peers:
            yield workload.row("transformers, common use", exact.common, sample)
            setting, scorer = fastest(fast.tuned(budgets), share)
            yield workload.row(f"transformers, tuned ({setting})", scorer, share)
            tuned.append((workload, share))
    if settings.compile and tuned and not settings.onednn:  # the two are not combined
        torch.compiler.reset()
        fast.compile()
        for workload, items in tuned:
            setting, scorer = fastest(fast.tuned(budgets[1:]), items)
            yield workload.row(f"transformers, tuned and compiled ({setting})", scorer, items)


def nli(
    client: WayraClient, folder: Path, pairs: list[tuple[str, str]], repeat: int, settings: Settings
) -> Iterator[Row]:
    model = client.info().models["nli"]
    exact = peers.Classifier(folder, settings.device, torch.float32, model.window)
    # The peer cuts a pair that does not fit, where Wayra reads all of it: that is another job.
    pairs = [pair for pair, n in zip(pairs, exact.lengths(pairs), strict=True) if n < model.window]
    if not pairs:
        return

    def size(some: Sequence[tuple[str, str]]) -> tuple[float, float]:
        return len(some), layer_flops(exact.model, "sequence", exact.lengths(some))

    reference = exact.common(pairs[:_TUNED_ITEMS])
    workload = _Workload(f"pairs, {Path(model.name).name}", "pairs/s", size, settings, reference)
    named = replace(workload, reference=reference[:, peers.nli_columns(exact.model.config)])
    yield named.row(f"Wayra ({client.info().engine})", client.nli, pairs, repeat)
    yield from _classifier_peers(workload, folder, model.window, pairs)
    if settings.with_peers and find_spec("sentence_transformers"):
        common = peers.CrossEncoder(folder, settings.device, torch.float32)
        yield named.row("CrossEncoder, common use", partial(common.predict, 16), pairs)
        sizes = (256, 512, 1024, 2048) if settings.device == "cuda" else (16, 32, 64)
        fast = peers.CrossEncoder(folder, settings.device, settings.dtype)
        if settings.onednn:
            peers.through_onednn(fast.model)
        setting, scorer = fastest(fast.tuned(sizes), pairs)
        yield named.row(f"CrossEncoder, tuned ({setting})", scorer, pairs)


def classify(
    client: WayraClient, folder: Path, texts: list[str], most: int, repeat: int, settings: Settings
) -> Iterator[Row]:
    model = client.info().models["classify"]
    exact = peers.Classifier(
        folder, settings.device, torch.float32, most := min(most, model.window)
    )

    def size(some: Sequence[str]) -> tuple[float, float]:
        lengths = exact.lengths(some)
        return lengths.sum(), layer_flops(exact.model, "sequence", lengths)

    name = f"{CLASSIFIED} at {most} tokens, {Path(model.name).name}"
    reference = exact.common(texts[: _COMMON_ITEMS["documents"]])
    workload = _Workload(name, "tokens/s", size, settings, reference)
    wayra = partial(client.classify, max_tokens=most)
    yield workload.row(f"Wayra ({client.info().engine})", wayra, texts, repeat)
    yield from _classifier_peers(workload, folder, most, texts)


def _classifier_peers(
    workload: _Workload, folder: Path, window: int, items: Sequence[Any]
) -> Iterator[Row]:
    settings, items = workload.settings, items[:_TUNED_ITEMS]
    if not settings.with_peers:
        return
    fast = peers.Classifier(folder, settings.device, settings.dtype, window)
    if settings.onednn:
        peers.through_onednn(fast.model)
    setting, scorer = fastest(fast.tuned(settings.budgets), items)
    yield workload.row(f"transformers, tuned ({setting})", scorer, items)
    if settings.compile and not settings.onednn:
        torch.compiler.reset()
        peers.compile_layers(fast.model)
        setting, scorer = fastest(fast.tuned(settings.budgets[1:]), items)
        yield workload.row(f"transformers, tuned and compiled ({setting})", scorer, items)
