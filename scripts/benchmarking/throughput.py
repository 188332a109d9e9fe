"""Measures bulk rates: Wayra through a client, and its peers in this process, on the same items.

`suite.py` calls `perplexity`, `nli` or `classify` with a client of a model and the folder of that
model's checkpoint. Each yields one `Row` of results for Wayra, and one for each peer. A peer is
another library that does the same job, in one of three ways:

- "common use" is float32, in unsorted batches of 16. In transformers, this also gives the
  reference scores that every other system is checked against.
- "tuned" is float16 on a GPU, with batches sorted by length, at the best of several batch sizes.
- "tuned and compiled" adds `torch.compile`.

vLLM is a peer too, on a GPU. `vllm_peer.py` says how it is tuned.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarking import peers, vllm_peer
from benchmarking.arithmetic import layer_flops
from benchmarking.inputs import Pair
from benchmarking.report import WAYRA_IN_FLOAT8, Row
from benchmarking.timing import Scores
from benchmarking.workload import JobSize, Settings, Workload
from wayra import WayraClient
from wayra.protocol import SCHEMAS

_REFERENCE_TEXTS = {"documents": 256, "sentences": 2048}
"""How many texts the "common use" peer reads. It is too slow to read them all."""
_LARGE_MODEL_PARAMETERS = 200e6
_LARGE_MODEL_SAMPLE_DIVISOR = 8
"""For a large language model, that peer reads this many times fewer texts."""
_MAX_PEER_ITEMS = 20_000
_MIN_COMPARED_TOKENS = 16
"""The documented tolerance for perplexity holds for texts of at least this many tokens."""
_CLASSIFY_WORKLOAD_PREFIX = "documents cut"
_TUNED = "transformers, tuned"
_COMPILED = "transformers, tuned and compiled"


@dataclass(frozen=True)
class TextSet:
    """Texts to time a model on."""

    name: str
    """Either "documents", whose rate is in tokens, or "sentences", whose rate is in texts."""
    texts: list[str]
    repeat: int
    """How many copies of the texts Wayra scores in one run, so that it is long enough to time."""


def within_tolerance(row: Row, dtype: str) -> bool:
    """Return whether a row's scores are as close to the reference as Wayra promises.

    The largest difference may reach the task's tolerance, and the median a tenth of that. A row
    whose scores were not compared passes. `dtype` is that of every row that is not in float8.
    """
    if row.short_system == WAYRA_IN_FLOAT8:
        dtype = "float8"
    if row.unit == "pairs/s":
        task = "nli"
    elif row.workload.startswith(_CLASSIFY_WORKLOAD_PREFIX):
        task = "classify"
    else:
        task = "perplexity"
    tolerance: float = SCHEMAS[task].tolerances[dtype]
    if row.largest_difference is None or row.median_difference is None:
        return True
    return row.largest_difference <= tolerance and row.median_difference <= tolerance / 10


def perplexity(
    client: WayraClient, checkpoint: Path, text_sets: list[TextSet], settings: Settings
) -> Iterator[Row]:
    """Time a language model on each set of texts. Scores are compared as log perplexities."""
    model = client.model_info("perplexity")
    wayra = partial(_log_perplexities, client)

    # An estimator only predicts a language model's score. It has no peer, and no known FLOPs.
    if model.estimator:
        for text_set in text_sets:
            name = f"{text_set.name}, {checkpoint.name}"
            workload = Workload(name, "texts/s", _count_texts, settings, reference=None)
            yield workload.measure(settings.wayra_system, wayra, text_set.texts, text_set.repeat)
        return

    reference_peer = peers.LanguageModel(checkpoint, settings.device, torch.float32, model.window)
    tuned_peer = None
    if settings.with_peers:
        tuned_peer = peers.LanguageModel(
            checkpoint, settings.device, settings.tuned_dtype, model.window
        )
        if settings.use_onednn:
            peers.run_through_onednn(tuned_peer.model)

    tuned_jobs = []
    for text_set in text_sets:
        sample = _reference_sample(text_set, reference_peer)
        long_enough = [score.n_tokens >= _MIN_COMPARED_TOKENS for score in client.score(sample)]
        counts_texts = text_set.name == "sentences"
        workload = Workload(
            name=f"{text_set.name}, {Path(model.name).name}",
            unit="texts/s" if counts_texts else "tokens/s",
            size_of=partial(_perplexity_job_size, reference_peer, counts_texts=counts_texts),
            settings=settings,
            reference=np.where(long_enough, reference_peer.score_unsorted(sample), np.nan),
        )
        yield workload.measure(settings.wayra_system, wayra, text_set.texts, text_set.repeat)
        if tuned_peer is not None:
            texts = text_set.texts[:_MAX_PEER_ITEMS]
            candidates = tuned_peer.tuned_scorers(settings.token_budgets)
            yield workload.measure(
                "transformers, common use", reference_peer.score_unsorted, sample
            )
            yield workload.measure_fastest(_TUNED, candidates, texts)
            tuned_jobs.append((workload, texts))
            # vLLM takes minutes to start, so it is timed only on the documents.
            if settings.vllm_python and not counts_texts:
                yield from vllm_peer.language_model_rows(
                    workload, reference_peer, checkpoint, texts, text_set.repeat
                )

    # Compiling changes the peer in place, so it waits until every uncompiled run is over.
    if tuned_peer is not None and settings.compiles_peers:
        torch.compiler.reset()
        tuned_peer.compile()
        candidates = tuned_peer.tuned_scorers(settings.token_budgets[1:])
        for workload, texts in tuned_jobs:
            yield workload.measure_fastest(_COMPILED, candidates, texts)


def nli(
    client: WayraClient, checkpoint: Path, pairs: list[Pair], repeat: int, settings: Settings
) -> Iterator[Row]:
    """Time an NLI model on the pairs that fit its window. Wayra scores `repeat` copies a run."""
    model = client.model_info("nli")
    reference_peer = peers.Classifier(checkpoint, settings.device, torch.float32, model.window)
    # A peer truncates a pair that does not fit, while Wayra reads all of it: that is another job.
    lengths = reference_peer.token_counts(pairs)
    pairs = [pair for pair, length in zip(pairs, lengths, strict=True) if length < model.window]
    if not pairs:
        return

    def size_of(items: Sequence[Pair]) -> JobSize:
        flops = layer_flops(reference_peer.model, "sequence", reference_peer.token_counts(items))
        return JobSize(len(items), flops)

    # transformers gives the classes in the checkpoint's order. Wayra and the CrossEncoder peer
    # give entailment, neutral and contradiction, so they need a reference in that order.
    reference = reference_peer.score_unsorted(pairs[:_MAX_PEER_ITEMS])
    name = f"pairs, {Path(model.name).name}"
    in_checkpoint_order = Workload(name, "pairs/s", size_of, settings, reference)
    columns = peers.nli_columns(reference_peer.model.config)
    in_nli_order = replace(in_checkpoint_order, reference=reference[:, columns])

    yield in_nli_order.measure(settings.wayra_system, client.nli, pairs, repeat)
    if settings.with_peers:
        yield from _tuned_classifier_rows(
            in_checkpoint_order, checkpoint, model.window, pairs, repeat
        )
        if find_spec("sentence_transformers"):
            yield from _cross_encoder_rows(in_nli_order, checkpoint, pairs)


def classify(
    client: WayraClient, checkpoint: Path, documents: TextSet, max_tokens: int, settings: Settings
) -> Iterator[Row]:
    """Time a classifier on the first `max_tokens` tokens of each document."""
    model = client.model_info("classify")
    max_tokens = min(max_tokens, model.window)
    reference_peer = peers.Classifier(checkpoint, settings.device, torch.float32, max_tokens)

    def size_of(texts: Sequence[str]) -> JobSize:
        lengths = reference_peer.token_counts(texts)
        return JobSize(lengths.sum(), layer_flops(reference_peer.model, "sequence", lengths))

    workload = Workload(
        name=f"{_CLASSIFY_WORKLOAD_PREFIX} at {max_tokens} tokens, {Path(model.name).name}",
        unit="tokens/s",
        size_of=size_of,
        settings=settings,
        reference=reference_peer.score_unsorted(documents.texts[: _REFERENCE_TEXTS["documents"]]),
    )
    wayra = partial(client.classify, max_tokens=max_tokens)
    yield workload.measure(settings.wayra_system, wayra, documents.texts, documents.repeat)
    if settings.with_peers:
        yield from _tuned_classifier_rows(
            workload, checkpoint, max_tokens, documents.texts, documents.repeat
        )


def _log_perplexities(client: WayraClient, texts: Sequence[str]) -> Scores:
    return np.log(client.perplexity(texts))


def _count_texts(texts: Sequence[str]) -> JobSize:
    return JobSize(len(texts), flops=0)


def _reference_sample(text_set: TextSet, peer: peers.LanguageModel) -> list[str]:
    """Return the first texts, as many as the slowest peer has time for."""
    count = _REFERENCE_TEXTS[text_set.name]
    if peer.model.num_parameters() > _LARGE_MODEL_PARAMETERS:
        count //= _LARGE_MODEL_SAMPLE_DIVISOR
    return text_set.texts[:count]


def _perplexity_job_size(
    peer: peers.LanguageModel, texts: Sequence[str], *, counts_texts: bool
) -> JobSize:
    """Count the texts or their scored tokens, and the FLOPs that scoring them takes.

    The layers run on every input token of every window, but the head only on the scored tokens.
    """
    windows = list(peer.windows(texts))
    input_lengths = np.array([len(token_ids) - 1 for _, token_ids, _ in windows])
    scored_tokens = sum(scored_count for _, _, scored_count in windows)
    config = peer.model.config
    head_flops = 2.0 * config.hidden_size * config.vocab_size * scored_tokens
    flops = head_flops + layer_flops(peer.model, "next_token", input_lengths)
    return JobSize(len(texts) if counts_texts else scored_tokens, flops)


def _tuned_classifier_rows(
    workload: Workload, checkpoint: Path, max_tokens: int, items: Sequence[Any], repeat: int
) -> Iterator[Row]:
    """Time a transformers classifier on texts or pairs, tuned and then compiled, and vLLM."""
    settings = workload.settings
    items = items[:_MAX_PEER_ITEMS]
    peer = peers.Classifier(checkpoint, settings.device, settings.tuned_dtype, max_tokens)
    if settings.use_onednn:
        peers.run_through_onednn(peer.model)
    yield workload.measure_fastest(_TUNED, peer.tuned_scorers(settings.token_budgets), items)
    if settings.compiles_peers:
        torch.compiler.reset()
        peers.compile_layers(peer.model)
        candidates = peer.tuned_scorers(settings.token_budgets[1:])
        yield workload.measure_fastest(_COMPILED, candidates, items)
    if settings.vllm_python:
        yield from vllm_peer.classifier_rows(workload, peer, checkpoint, items, repeat)


def _cross_encoder_rows(workload: Workload, checkpoint: Path, pairs: list[Pair]) -> Iterator[Row]:
    """Time sentence-transformers' `CrossEncoder`: in common use, and then tuned."""
    settings = workload.settings
    common_peer = peers.CrossEncoder(checkpoint, settings.device, torch.float32)
    common_scorer = partial(common_peer.predict, batch_size=peers.COMMON_BATCH_SIZE)
    yield workload.measure("CrossEncoder, common use", common_scorer, pairs)

    batch_sizes = (256, 512, 1024, 2048) if settings.device == "cuda" else (16, 32, 64)
    tuned_peer = peers.CrossEncoder(checkpoint, settings.device, settings.tuned_dtype)
    if settings.use_onednn:
        peers.run_through_onednn(tuned_peer.model)
    candidates = tuned_peer.tuned_scorers(batch_sizes)
    yield workload.measure_fastest("CrossEncoder, tuned", candidates, pairs)
