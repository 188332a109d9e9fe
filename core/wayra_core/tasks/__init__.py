"""The tasks that Wayra serves: perplexity, NLI, classification and grounding.

Each task's module or package exports `TASK`, which says how a request's texts become token
sequences, and how the model's outputs become results. To add a task, list its `TASK` here.

A *served name* is a task, such as `nli`, or a task and the user's label for one model: `nli-es`. A
task may have a variant for an *estimator*, which is a ready-made graph that gives a text's
perplexity directly.
"""

from wayra.protocol import names
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline.task import Task
from wayra_core.tasks import classify, grounding, nli, perplexity

TASKS: dict[str, Task] = {
    task.schema.name: task for task in (perplexity.TASK, nli.TASK, classify.TASK, grounding.TASK)
}


def task_for_model(model: str, spec: ModelSpec) -> Task:
    """Return the task that the served name `model` stands for, in the variant that `spec` needs."""
    task = TASKS[names.task_of(model)].in_format(spec.format)
    if spec.is_estimator:  # an estimator, whose ready-made graph takes padded rows
        return task.estimator or task
    return task
