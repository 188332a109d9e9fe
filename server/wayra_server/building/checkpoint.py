"""Building the stages' files from a transformers checkpoint."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_server import engines
from wayra_server.building import vocabulary
from wayra_server.building.job import BuildJob
from wayra_server.manifest import ModelSpec, files_of
from wayra_server.models import heads
from wayra_server.tasks import TASKS

_SMALLEST_WINDOW = 4


def build(job: BuildJob, out: Path) -> ModelSpec:
    source, task = job.source, TASKS[job.task]
    tokenizer = vocabulary.prepare(source, files_of(out, job.task, "tokenize"))
    family = heads.load(source.folder, task.head, source.name)
    config, context = family.config, family.context()
    if (known := tokenizer.get_vocab_size(with_added_tokens=False)) > config.vocab_size:
        raise SetupError(
            f"{source.name} has a tokenizer of {known} tokens and embeddings for "
            f"{config.vocab_size}"
        )
    if job.window and not _SMALLEST_WINDOW <= job.window <= context:
        raise SetupError(
            f"--window must be from {_SMALLEST_WINDOW} to {context}, the context of {source.name}"
        )
    window = job.window or min(task.window, context)

    details: dict[str, Any]
    if task.head == "next_token":
        prefix = vocabulary.prefix(source, tokenizer, config)
        details = {
            "prefix_id": prefix,
            "prefix_contexts": tokenizer.encode("a").ids[:1] == [prefix],
        }
    else:
        own = [config.id2label[index] for index in range(config.num_labels)]
        labels = task.labels(source.name, own, job.labels)
        details = {"labels": labels, "token_types": max(getattr(config, "type_vocab_size", 1), 1)}
    spec = ModelSpec(
        **job.identity(window, details.get("labels", [])),
        **details,
        head=task.head,
        architecture=config.model_type,
        parameters=family.model.num_parameters(exclude_embeddings=task.head != "next_token"),
        vocab_size=config.vocab_size,
        window=window,
        profiles=job.profiles,
    )
    model = heads.HEADS[task.head](family, spec)
    probes = [
        {"input": item, "expected": task.expected(spec, model.reference(tokenizer, item).numpy())}
        for item in task.probes(spec, tokenizer)
    ]
    folder = files_of(out, job.task, "forward")
    return replace(engines.named(job.engine).save(model, job.dtype, folder), probes=probes)
