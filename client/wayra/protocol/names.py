"""The names that models are served under.

A model is served as `TASK` if the user gave it no NAME, and otherwise as `TASK-NAME`: for instance,
`--nli es=MODEL` is served as `nli-es`. Two more kinds of served name lead to those models:

- A borrowed name, such as `grounding-es`, checks answers with the NLI model `nli-es`.
- An alias, such as `nli`, stands for a task's first named model when the task has no unnamed one.
"""

from collections.abc import Collection, Mapping

from wayra.protocol import SCHEMAS
from wayra.protocol.errors import UnknownModelError

NAME_PATTERN = "[a-z0-9_-]+"


def served_as(task: str, name: str | None) -> str:
    """Return the served name of a task's model, where a NAME of None means the task's default."""
    return task if name is None else f"{task}-{name}"


def task_of(model: str) -> str:
    """Return the task in a served name."""
    return model.partition("-")[0]


def name_of(model: str) -> str | None:
    """Return the NAME in a served name, or None if it has none."""
    return model.partition("-")[2] or None


def defaults(models: Collection[str]) -> dict[str, str]:
    """Map each task to the model that answers by default: its unnamed one, or else its first."""
    chosen: dict[str, str] = {}
    for model in models:
        task = task_of(model)
        chosen.setdefault(task, task if task in models else model)
    return chosen


def borrowed(models: Collection[str]) -> dict[str, str]:
    """Map each grounding name that an NLI model answers for to that NLI model.

    A checker keeps its own NAME, and is the default whenever there is one.
    """
    has_checker = any(task_of(model) == "grounding" for model in models)
    lenders = {}
    for model in models:
        if task_of(model) != "nli":
            continue
        name = name_of(model)
        borrower = served_as("grounding", name)
        if borrower not in models and not (has_checker and name is None):
            lenders[borrower] = model
    return lenders


def aliases(models: Collection[str]) -> dict[str, str]:
    """Map each task whose default model has a NAME to that model's served name."""
    return {task: model for task, model in defaults(models).items() if task != model}


def owners(models: Collection[str]) -> dict[str, str]:
    """Map every name that is served, borrowed names and aliases included, to its own model."""
    owner_of = {model: model for model in models} | borrowed(models)
    return owner_of | {task: owner_of[model] for task, model in aliases(owner_of).items()}


def unknown_model(
    source: str, task: str, name: str | None, checkpoints: Mapping[str, str], advice: str
) -> UnknownModelError:
    """Make the error for a model that `source` does not serve, listing those that it does.

    Args:
        checkpoints: The hub name or folder behind each served name, aliases included.
        advice: How to add a model, for when the task has none at all.
    """
    if task not in SCHEMAS:
        return UnknownModelError(f"there is no task {task!r}; the tasks are {', '.join(SCHEMAS)}")
    if task not in checkpoints:
        return UnknownModelError(f"{source} serves no {task} model; {advice}")
    named = [
        f"{name_of(model)} ({checkpoint})"
        for model, checkpoint in checkpoints.items()
        if task_of(model) == task and model != task
    ]
    return UnknownModelError(
        f"{source} has no {task} model named {name!r}; its names are: "
        f"{', '.join(named) or 'none'}. With no name, {checkpoints[task]} answers"
    )
