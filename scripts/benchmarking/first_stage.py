"""Measures the first stage of scoring alone: from strings to token ids on the device.

It runs in one process, with no model. Wayra's tokenize stage packs a batch's texts end to end,
and its peer, transformers' tokenizer, pads them to one length. `suite.py` calls `measure`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarking.report import Row
from benchmarking.timing import time_runs
from wayra_core.manifest import Manifest
from wayra_core.runner import Runner

_MAX_TEXTS = 1024
_TEXTS_PER_BATCH = 32
_MODEL_INPUTS = ("input_ids", "position_ids", "target_ids")


def measure(
    repository: Path, checkpoint: Path, texts: list[str], device: str, runs: int
) -> Iterator[Row]:
    """Yield the rate of Wayra's tokenize stage, and that of transformers' tokenizer.

    `repository` is a built folder with a perplexity model, and `checkpoint` is the Hugging Face
    folder that the model was built from.
    """
    manifest = Manifest.load(repository)
    spec = manifest.models["perplexity"]
    runner = Runner(repository, manifest, "perplexity")
    staging_buffer = torch.empty(
        len(_MODEL_INPUTS) * spec.capacity, dtype=torch.int32, pin_memory=device == "cuda"
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(checkpoint / "tokenizer.json")
    )
    tokenizer.pad_token_id = spec.prefix_id

    # `capacity` is the most tokens that one forward pass holds. The stage refuses a batch that
    # does not fit, which a server would score in slices, so those that come near it are left out.
    batches, token_count = _batches_below(spec.capacity / 2, texts, tokenizer)
    if not batches:
        return

    def run_wayra() -> None:
        for batch in batches:
            request = {"text": np.array([text.encode() for text in batch], object)}
            tensors = runner.tokenize(request)
            # The inputs share one pinned buffer, so that they reach the device in one copy.
            staged = staging_buffer[: len(_MODEL_INPUTS) * tensors["input_ids"].size]
            np.concatenate([tensors[name] for name in _MODEL_INPUTS], axis=None, out=staged.numpy())
            staged.to(device)

    def run_transformers() -> None:
        for batch in batches:
            tokenizer(batch, add_special_tokens=False, padding=True, return_tensors="pt").to(device)

    systems = {"Wayra's tokenize stage": run_wayra, "transformers' tokenizer": run_transformers}
    for system, run in systems.items():
        run()  # to warm up
        rates = [token_count / seconds for seconds in time_runs(run, runs)]
        yield Row.from_runs("first stage alone", system, "tokens/s", rates)


def _batches_below(
    token_limit: float, texts: list[str], tokenizer: Any
) -> tuple[list[list[str]], int]:
    """Batch the first texts. Return the batches that are below the limit, and their tokens."""
    batches = []
    total_tokens = 0
    for start in range(0, min(len(texts), _MAX_TEXTS), _TEXTS_PER_BATCH):
        batch = texts[start : start + _TEXTS_PER_BATCH]
        encoded = tokenizer(batch, add_special_tokens=False)
        batch_tokens = sum(len(token_ids) for token_ids in encoded.input_ids)
        if batch_tokens < token_limit:
            batches.append(batch)
            total_tokens += batch_tokens
    return batches, total_tokens
