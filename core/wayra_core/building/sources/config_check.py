"""Decides from a checkpoint's config.json alone whether the checkpoint can serve a task.

Both local and downloaded models are checked here. The check needs no weights, so an unsuitable
model on the hub is refused before they are downloaded.

A task needs a model with a certain *head*. A "next_token" head is a language model's, a "sequence"
head classifies a whole text, and a "token" head classifies each token. `FAMILIES[head]` holds the
`model_type`s that Wayra supports with that head. Some tasks know several input *formats*, and the
format then decides the head.
"""

import re
from typing import Any, NamedTuple

from wayra.protocol.errors import SetupError
from wayra_core.building.sources.source import student_config
from wayra_core.manifest import Head
from wayra_core.models import FAMILIES
from wayra_core.students.format import MODEL_TYPE, StudentConfig
from wayra_core.tasks import TASKS


class CheckpointKind(NamedTuple):
    """What an accepted config.json says about its checkpoint."""

    student: StudentConfig | None
    """A small model that `wayra distill` trained has its parsed config here. Others have None."""
    format: str
    """The checkpoint wants its input in this format. It is empty if the task knows only one."""


def check_config(
    name: str, task: str, config: dict[str, Any], format: str | None
) -> CheckpointKind:
    """Say what kind of checkpoint `name` is, or raise `SetupError` if it can't serve `task`.

    `format` is the input format that the user asked for, or None to infer it.
    """
    if config.get("model_type") == MODEL_TYPE:
        return CheckpointKind(student_config(name, task, config), format="")

    format = format or TASKS[task].format_of(name, config)
    head = TASKS[task].in_format(format).head
    _check_model_type(name, task, config, head)
    if config.get("quantization_config"):
        raise SetupError(f"{name} is quantized; Wayra needs float32, float16 or bfloat16 weights")
    _check_attention_direction(name, task, config, needs_causal=head == "next_token")
    _check_saved_head(name, config, head, format)
    return CheckpointKind(student=None, format=format)


def _check_model_type(name: str, task: str, config: dict[str, Any], head: Head) -> None:
    """Refuse an unsupported architecture, and suggest the tasks that do support it."""
    model_type = str(config.get("model_type"))
    if model_type in FAMILIES[head]:
        return
    message = (
        f"{name} has the architecture {model_type!r}, which Wayra does not support for {task} "
        f"(supported: {', '.join(FAMILIES[head])})"
    )
    other_options = [
        f"--{other_name}"
        for other_name, other_task in TASKS.items()
        if model_type in FAMILIES[other_task.head] and not other_task.formats
    ]
    # A user who gives a classifier to a classifying task has not mistaken the option.
    meant_to_classify = head != "next_token" and "Classification" in _saved_classes(config)
    if task == "classify" and model_type in FAMILIES["next_token"]:
        # Such a checkpoint is often saved as a language model, but --perplexity would not rerank.
        message += (
            "; Wayra classifies and reranks with encoders, and not with decoders such as "
            "Qwen3-Reranker. For a multilingual reranker, try BAAI/bge-reranker-v2-m3"
        )
    elif other_options and not meant_to_classify:
        message += f"; did you mean {' or '.join(other_options)}?"
    raise SetupError(message)


def _check_attention_direction(
    name: str, task: str, config: dict[str, Any], *, needs_causal: bool
) -> None:
    """Refuse a causal model where an encoder is needed, and the reverse."""
    if not needs_causal and config.get("is_decoder"):
        raise SetupError(f"{name} is a {config['model_type']} decoder; {task} needs an encoder")
    is_causal = config.get("is_causal")
    if isinstance(is_causal, bool) and is_causal != needs_causal:
        raise SetupError(
            f"{name} has is_causal {is_causal} in config.json; {task} needs the opposite"
        )


def _check_saved_head(name: str, config: dict[str, Any], head: Head, format: str) -> None:
    """Refuse a checkpoint that was saved with another kind of head than the task needs.

    Loading would not notice, because a head that labels tokens can have the very same weights as
    one that labels a whole text.
    """
    if head == "token":
        wrong_classes = r"\w+For(Sequence\w+|QuestionAnswering)"
        reason = f"and the format {format} marks each token"
    else:
        wrong_classes = r"\w+For(TokenClassification|QuestionAnswering)"
        reason = "which labels each token, not a whole text"
    if match := re.search(wrong_classes, _saved_classes(config)):
        raise SetupError(f"{name} is a {match[0]}, {reason}")


def _saved_classes(config: dict[str, Any]) -> str:
    """Return the transformers classes that the checkpoint was saved from, as a text to search."""
    return str(config.get("architectures"))
