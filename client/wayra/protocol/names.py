"""A served model's name in Triton: `TASK` if it was given no NAME, else `TASK-NAME`."""

from collections.abc import Collection


def served_as(task: str, name: str | None) -> str:
    return task if name is None else f"{task}-{name}"


def task_of(model: str) -> str:
    return model.partition("-")[0]


def name_of(model: str) -> str | None:
    return model.partition("-")[2] or None


def defaults(models: Collection[str]) -> dict[str, str]:
    """For each task, the model that answers as `TASK`: its unnamed one, or else its first."""
    first: dict[str, str] = {}
    for model in models:
        first.setdefault(task_of(model), model)
    return {task: task if task in models else model for task, model in first.items()}
