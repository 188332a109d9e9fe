"""Describing built models to a caller, for `client.info()` on a server and in process alike.

A `ModelSpec` is what a build recorded of a model. A *served name* is a task, such as `nli`, or a
task with the user's label for one model, such as `nli-es`. A *pass* is one run of the model on a
batch. A *student* is a small model that `wayra distill` made, and an *estimator* is a ready-made
graph that gives a text's perplexity directly.
"""

from wayra.protocol import names
from wayra.protocol.constants import BYTES_PER_TOKEN, MAX_TEXT_BYTES, VERSION
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra_core import limits
from wayra_core.manifest import ModelSpec


def describe_models(
    specs: dict[str, ModelSpec], engine: str, dtype: str, queue_length: int | None = None
) -> ServerInfo:
    """Describe these models by served name, and list each task's default under the task too."""
    defaults = {task: specs[model] for task, model in names.defaults(specs).items()}
    models = {name: describe_model(name, spec, engine) for name, spec in (defaults | specs).items()}
    request_limits = Limits(
        text_bytes=MAX_TEXT_BYTES,
        request_texts=limits.REQUEST_TEXTS,
        request_bytes=limits.REQUEST_BYTES,
        request_tokens=limits.REQUEST_TOKENS,
        queue_length=queue_length or limits.default_queue_length(engine),
    )
    return ServerInfo(VERSION, engine, dtype, models, request_limits)


def describe_model(served_name: str, spec: ModelSpec, engine: str) -> ModelInfo:
    """Describe one model."""
    return ModelInfo(
        name=spec.name,
        revision=spec.revision,
        fingerprint=spec.fingerprint,
        architecture=spec.architecture,
        estimator=spec.is_estimator,
        window=spec.window,
        labels=spec.labels,
        batch_bytes=_batch_bytes(served_name, spec, engine),
        student=spec.is_student,
        format=spec.format or None,
        shares_contexts=spec.shared_prefix,
        adds_bos=spec.prefix_contexts,
        chat_fingerprint=spec.chat_fingerprint,
        problem_type=spec.problem_type,
    )


def _batch_bytes(served_name: str, spec: ModelSpec, engine: str) -> int:
    """Return the size of request that fills about one pass of the model."""
    if spec.is_student:
        return limits.STUDENT_BATCH_BYTES
    from wayra_core import tasks  # it imports tokenizers, which a student runs without

    passes_per_token = tasks.task_for_model(served_name, spec).rereads
    return BYTES_PER_TOKEN * limits.step_tokens(spec, engine) // passes_per_token
