"""Builds a transformers checkpoint into the files that an engine runs.

`build` is called once for each model that is missing from the cache. It loads and checks the
checkpoint, saves its tokenizer, has the engine save the model, and returns a `ModelSpec`, which is
the model's entry in the built folder's manifest.

Three terms recur here:

- The *head* is what the model gives. A "next_token" head is a language model's, and any other is
  a classifier's.
- The *window* is the most tokens that Wayra gives the model at once. It can't exceed the
  *context*, which is the most that the architecture allows.
- A *probe* is a test input with the result that transformers gives for it in float32. The
  self-check later sends the probes through the engine, and compares.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core import engines
from wayra_core.building import inspection, process_state, vocabulary
from wayra_core.building.job import BuildJob
from wayra_core.checkers import adapter
from wayra_core.manifest import ModelSpec, files_of, tokenizer_of
from wayra_core.models import family_of, heads, loading
from wayra_core.models.family import Family
from wayra_core.pipeline.task import Task
from wayra_core.tasks import TASKS

_MIN_WINDOW_TOKENS = 4


@loading.quiet_transformers()
@process_state.fewer_torch_threads()
@process_state.torch_random_state_kept()
def build(job: BuildJob, out: Path) -> ModelSpec:
    """Write the job's tokenizer and model into their existing folders under `out`.

    Raises:
        SetupError: The checkpoint is damaged, or Wayra could not score as its makers meant.
    """
    source = job.source
    task = TASKS[job.task].in_format(source.format)
    if source.checker:
        family = family_of(adapter.merged(adapter.load(source.folder, source.checker)), task.head)
    else:
        family = loading.load(source.folder, task.head, source.name)
    inspection.check_weights(source, family.model)
    tokenizer = vocabulary.save_tokenizer(
        source, tokenizer_of(out, job.task), family.config.vocab_size
    )
    spec = _describe(job, task, family, tokenizer)
    model = heads.HEADS[task.head](family, spec)
    # The probes come first, because an engine may alter the model as it saves it.
    probes = [
        {"input": item, "expected": _reference_result(task, model, tokenizer, item)}
        for item in task.probes(spec, tokenizer)
    ]
    if job.model_dtype != job.dtype:  # The self-check then holds it to its own dtype's bound.
        probes = [probe | {"dtype": job.model_dtype} for probe in probes]
    forward_folder = files_of(out, job.task, "forward")
    saved_spec = engines.named(job.engine).save(model, job.model_dtype, forward_folder)
    return replace(saved_spec, probes=probes)


def _describe(job: BuildJob, task: Task, family: Family, tokenizer: Tokenizer) -> ModelSpec:
    """Make the model's spec, but for its probes and for the fields that its engine fills in."""
    source, config = job.source, family.config
    window = _choose_window(job, task, family)
    is_language_model = task.head == "next_token"
    if is_language_model:
        head_fields = vocabulary.language_model_fields(source, tokenizer, config)
    else:
        head_fields = _classifier_fields(job, task, config)
    # A layer has 0 here if it attends to everything, as in effect it does if the window is shorter.
    sliding_window = min(
        (tokens for tokens in family.sliding_windows() if 0 < tokens < window), default=0
    )
    return ModelSpec(
        **job.identity(window, head_fields.get("labels", [])),
        **head_fields,
        head=task.head,
        format=source.format,
        architecture=config.model_type,
        parameters=family.model.num_parameters(exclude_embeddings=not is_language_model),
        vocab_size=config.vocab_size,
        window=window,
        profiles=job.profiles,
        sliding_window=sliding_window,
        shared_prefix=is_language_model and not sliding_window,
        warnings=list(inspection.find_warnings(source, config, tokenizer, task.head)),
    )


def _choose_window(job: BuildJob, task: Task, family: Family) -> int:
    """Take the user's window, or else the task's, the tokenizer's or the model's own limit."""
    context = family.context_length()
    if not job.window:
        limit = context if task.outgrows_trained_length else family.trained_length()
        return min(task.window or vocabulary.max_input_tokens(job.source) or limit, limit)
    if not _MIN_WINDOW_TOKENS <= job.window <= context:
        raise SetupError(
            f"--window must be from {_MIN_WINDOW_TOKENS} to {context}, the context of "
            f"{job.source.name}; --window NAME=TOKENS sets it for one named model"
        )
    return job.window


def _classifier_fields(job: BuildJob, task: Task, config: Any) -> dict[str, Any]:
    """Return the fields of a `ModelSpec` that only a classifier has."""
    name = job.source.name
    class_ids = list(range(config.num_labels))
    if sorted(config.id2label) != class_ids:
        raise SetupError(f"the id2label of {name} must number its classes from 0")
    checkpoint_labels = [config.id2label[class_id] for class_id in class_ids]
    return {
        "labels": task.labels(name, checkpoint_labels, job.labels),
        "problem_type": config.problem_type,
        "token_types": max(getattr(config, "type_vocab_size", 1), 1),
    }


def _reference_result(
    task: Task, model: heads.PackedModel, tokenizer: Tokenizer, item: list[str]
) -> Any:
    """Compute what the self-check must find for one probe, whose texts are `item`."""
    # A task with a reduce stage gets its results from the model's outputs alone.
    if "reduce" in task.schema.stages:
        return task.expected(model.spec, model.reference(tokenizer, item).numpy())
    return _run_whole_task(task, model, tokenizer, item)


def _run_whole_task(
    task: Task, model: heads.PackedModel, tokenizer: Tokenizer, item: list[str]
) -> float:
    """Score one item with the task's own logic, but with transformers in place of an engine.

    This is for a task such as grounding, which makes several sequences of an item, and needs the
    item's texts again to make a result of their logits.
    """
    spec = model.spec
    request = {
        name: np.array([text.encode()], object)
        for name, text in zip(task.schema.required, item, strict=True)
    }
    work = task.prepare(spec, tokenizer)(request)
    assert work.finish is not None
    logits = np.zeros((0, *spec.value_shape), np.float32)
    for sequence_index in range(len(work.lengths)):
        token_ids, _positions, token_types = work.gather(np.array([sequence_index])).table
        logits = np.vstack([logits, model.logits(token_ids, token_types).numpy()])
    results = work.finish(logits)
    if error := results["error"][0]:
        raise SetupError(
            f"a window of {spec.window} is too small for {spec.name}: {error.decode()}"
        )
    return float(task.schema.measure(results)[0])
