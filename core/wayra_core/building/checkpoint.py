"""Building the stages' files from a transformers checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core import engines, hardware
from wayra_core.building import inspection, vocabulary
from wayra_core.building.job import BuildJob
from wayra_core.manifest import ModelSpec, files_of, tokenizer_of
from wayra_core.models import heads, loading
from wayra_core.pipeline.work import Task
from wayra_core.tasks import TASKS

_SMALLEST_WINDOW = 4
_FEW_THREADS = 4


@contextmanager
def _leaving_cores_free() -> Iterator[None]:
    """Each of PyTorch's steps waits for all its threads, so one busy core stalls every step."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, max(hardware.cores() // 2, _FEW_THREADS)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@_leaving_cores_free()
def build(job: BuildJob, out: Path) -> ModelSpec:
    source, task = job.source, TASKS[job.task].in_format(job.source.format)
    family = loading.load(source.folder, task.head, source.name)
    inspection.check_weights(source, family.model)
    config, context = family.config, family.context()
    tokenizer = vocabulary.prepare(source, tokenizer_of(out, job.task), config.vocab_size)
    if job.window and not _SMALLEST_WINDOW <= job.window <= context:
        raise SetupError(
            f"--window must be from {_SMALLEST_WINDOW} to {context}, the context of {source.name}"
            "; --window NAME=TOKENS sets it for one named model"
        )
    usual = task.window or vocabulary.longest_input(source) or context
    window = job.window or min(usual, context)

    details: dict[str, Any]
    if task.head == "next_token":
        details = vocabulary.language_model_fields(source, tokenizer, config)
    else:
        if sorted(config.id2label) != list(range(config.num_labels)):
            raise SetupError(f"the id2label of {source.name} must number its classes from 0")
        own = [config.id2label[index] for index in range(config.num_labels)]
        labels = task.labels(source.name, own, job.labels)
        details = {
            "labels": labels,
            "problem_type": config.problem_type,
            "token_types": max(getattr(config, "type_vocab_size", 1), 1),
        }
    reach = min((each for each in family.reach() if 0 < each < window), default=0)
    spec = ModelSpec(
        **job.identity(window, details.get("labels", [])),
        **details,
        head=task.head,
        format=source.format,
        architecture=config.model_type,
        parameters=family.model.num_parameters(exclude_embeddings=task.head != "next_token"),
        vocab_size=config.vocab_size,
        window=window,
        profiles=job.profiles,
        sliding_window=reach,
        shared_prefix=task.head == "next_token" and not reach,
        warnings=list(inspection.doubts(source, config, tokenizer, task.head)),
    )
    model = heads.HEADS[task.head](family, spec)
    probes = [
        {"input": item, "expected": _expected(task, model, tokenizer, item)}
        for item in task.probes(spec, tokenizer)
    ]
    folder = files_of(out, job.task, "forward")
    return replace(engines.named(job.engine).save(model, job.dtype, folder), probes=probes)


def _expected(task: Task, model: heads.PackedModel, tokenizer: Tokenizer, item: list[str]) -> Any:
    """A probe's measure, by the plain model."""
    if "reduce" in task.schema.stages:
        return task.expected(model.spec, model.reference(tokenizer, item).numpy())
    texts = (np.array([text.encode()], object) for text in item)
    work = task.prepare(model.spec, tokenizer)(dict(zip(task.schema.required, texts, strict=True)))
    assert work.finish
    values = np.zeros((0, *model.spec.value_shape), np.float32)
    for sequence in np.arange(len(work.lengths)):
        ids, _, types = work.gather(sequence[None]).table
        values = np.vstack([values, model.logits(ids, types).numpy()])
    results = work.finish(values)
    if error := results["error"][0]:
        raise SetupError(
            f"a window of {model.spec.window} is too small for {model.spec.name}: {error.decode()}"
        )
    return float(task.schema.measure(results)[0])
