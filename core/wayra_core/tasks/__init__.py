"""The server's side of each task: from texts to sequences, and from outputs to results."""

from wayra.protocol import names
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline.work import Task
from wayra_core.tasks import classify, grounding, nli, perplexity

TASKS: dict[str, Task] = {
    each.TASK.schema.name: each.TASK for each in (perplexity, nli, classify, grounding)
}


def served_by(model: str, spec: ModelSpec) -> Task:
    task = TASKS[names.task_of(model)].in_format(spec.format)
    variant = task.student if spec.head == "block" else task.estimator if spec.padded else None
    return variant or task
