"""Loads a checkpoint through transformers, and refuses one that would be served as another model.

transformers fills missing weights with random numbers and skips those that it has no use for, with
only a warning. `load` makes each of these an error, except for weights that are known to be
unused. Builds call it, and so does the eager engine.

A `Family` is the wrapper that adapts one architecture to Wayra's engines. The `head` says what the
model must output: "next_token", or a class for each "sequence" or each "token".
"""

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from wayra.protocol.errors import SetupError
from wayra_core import models
from wayra_core.manifest import Head
from wayra_core.models.family import Family
from wayra_core.models.heads import HEADS

_ALWAYS_UNUSED = r"\.(position_ids|token_type_ids|inv_freq)$|^(v_head|value_head)\."
"""This matches buffers that follow from the config, and the critic of reinforcement learning."""
_MAX_NAMES_LISTED = 3
_MAX_REASON_CHARACTERS = 400
_TRANSFORMERS_LOCK = threading.RLock()


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars, and put the caller's settings back after.

    The settings belong to the whole process, so only one thread is inside at a time.
    """
    logger = transformers.logging.get_logger()
    with _TRANSFORMERS_LOCK:
        previous_level = logger.level
        previous_hook = transformers.logging.set_tqdm_hook(_hidden_progress_bar)
        logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            logger.setLevel(previous_level)
            transformers.logging.set_tqdm_hook(previous_hook)


def _hidden_progress_bar(_factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return transformers.logging.EmptyTqdm(*args, **kwargs)


# Tensors that are made in a caller's inference mode could not be changed or exported outside it.
@torch.inference_mode(False)
def load(folder: Path, head: Head, name: str | None = None) -> Family:
    """Load a checkpoint in float32 with transformers' eager attention, wrapped in its family.

    Raises `SetupError`, which calls the model `name`, if the checkpoint doesn't load, if its
    weights don't match its config and `head`, or if it needs something that Wayra lacks.
    """
    name = name or str(folder)
    model, report = _from_pretrained(folder, head, name)
    if report["mismatched_keys"]:
        tensor, stored_shape, expected_shape = min(report["mismatched_keys"])
        raise SetupError(
            f"{name} stores {tensor} as {list(stored_shape)}, but its config.json makes that "
            f"{list(expected_shape)}"
        )
    if report["missing_keys"]:
        missing = _summarize(report["missing_keys"])
        raise SetupError(
            f"{name} is not {HEADS[head].description}: it has no weights for {missing}"
        )

    family = models.family_of(model.eval().requires_grad_(False), head)
    unexpected = [key for key in report["unexpected_keys"] if not _is_known_unused(key, family)]
    if unexpected:
        raise SetupError(
            f"{name} has weights that its config.json gives no place, so it would be served as "
            f"another model: {_summarize(unexpected)}"
        )
    if field := family.unsupported_field():
        value = getattr(family.config, field)
        raise SetupError(f"{name} has {field} {value!r} in config.json, which is not supported")
    return family


def _from_pretrained(folder: Path, head: Head, name: str) -> tuple[Any, dict[str, Any]]:
    """Return transformers' model, and its report of the weights that did not match."""
    try:
        with quiet_transformers():
            model, report = HEADS[head].auto_class.from_pretrained(
                folder,
                dtype=torch.float32,
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are in the report
                trust_remote_code=False,
            )
    except Exception as error:  # a wrong field of config.json can raise any kind
        raise SetupError(f"transformers can't load {name}: {_one_line_reason(error)}") from None
    return model, report


def _is_known_unused(weight_name: str, family: Family) -> bool:
    patterns = (_ALWAYS_UNUSED, family.unused_weights)
    return any(re.search(pattern, weight_name) for pattern in patterns if pattern)


def _one_line_reason(error: Exception) -> str:
    reason = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
    if isinstance(error, KeyError):  # its message is only the key
        return f"it knows no {reason}"
    return reason or type(error).__name__


def _summarize(names: Iterable[str]) -> str:
    """List the first few names in order, and count the rest."""
    names = sorted(names)
    summary = ", ".join(names[:_MAX_NAMES_LISTED])
    if len(names) > _MAX_NAMES_LISTED:
        summary += f" and {len(names) - _MAX_NAMES_LISTED} more"
    return summary
