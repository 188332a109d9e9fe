"""Strings to token ids on the device, in one process, with no model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarking.timing import Row, seconds
from wayra_core.manifest import Manifest
from wayra_core.runner import Pipeline
from wayra_core.tasks.perplexity import TASK

_TEXTS, _TEXTS_A_STEP = 1024, 32


def rows(
    repository: Path, checkpoint: Path, texts: list[str], device: str, runs: int
) -> Iterator[Row]:
    manifest = Manifest.load(repository)
    spec, pipeline = (
        manifest.models["perplexity"],
        Pipeline(repository, manifest, "perplexity", TASK),
    )
    pinned = torch.empty(3, spec.capacity, dtype=torch.int32, pin_memory=device == "cuda")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(checkpoint / "tokenizer.json")
    )
    tokenizer.pad_token_id = spec.prefix_id
    steps = [
        texts[at : at + _TEXTS_A_STEP] for at in range(0, min(len(texts), _TEXTS), _TEXTS_A_STEP)
    ]
    sizes = [sum(map(len, tokenizer(step, add_special_tokens=False).input_ids)) for step in steps]
    # A step that one pass can't hold would go to the sliced model.
    kept = [
        (step, size) for step, size in zip(steps, sizes, strict=True) if size < spec.capacity / 2
    ]
    if not kept:
        return
    steps, tokens = [step for step, _ in kept], sum(size for _, size in kept)

    def wayra() -> None:
        for step in steps:
            found = pipeline.tokenize({"text": np.array([text.encode() for text in step], object)})
            size = found["input_ids"].size
            staged = pinned.view(-1)[: 3 * size]
            np.concatenate(
                [found[name] for name in ("input_ids", "position_ids", "target_ids")],
                axis=None,
                out=staged.numpy(),
            )
            staged.to(device)

    def peer() -> None:
        for step in steps:
            tokenizer(step, add_special_tokens=False, padding=True, return_tensors="pt").to(device)

    for system, run in (("Wayra's tokenize stage", wayra), ("transformers' tokenizer", peer)):
        run()
        yield Row.of(
            "first stage alone", system, "tokens/s", [tokens / each for each in seconds(run, runs)]
        )
