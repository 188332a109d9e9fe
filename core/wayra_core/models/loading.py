"""Loading a checkpoint through transformers, only if each weight is used or known to be spare."""

import re
from collections.abc import Iterable
from pathlib import Path

import torch
import transformers

from wayra.protocol.errors import SetupError
from wayra_core import models
from wayra_core.manifest import Head
from wayra_core.models.family import Family
from wayra_core.models.heads import HEADS

_SPARE = r"\.(position_ids|token_type_ids|inv_freq)$|^(v_head|value_head)\."
"""Buffers that follow from the config, and the critic of reinforcement learning."""
_LISTED, _LONGEST_REASON = 3, 400


def load(folder: Path, head: Head, name: str | None = None) -> Family:
    """In float32, with transformers' plainest attention."""
    name = name or str(folder)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = HEADS[head].auto.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are in the report
            trust_remote_code=False,
        )
    except Exception as error:  # a wrong field of config.json can raise any kind
        raise SetupError(f"transformers can't load {name}: {one_line(error)}") from None
    for tensor, stored, expected in sorted(report["mismatched_keys"]):
        raise SetupError(
            f"{name} stores {tensor} as {list(stored)}, but its config.json makes that "
            f"{list(expected)}"
        )
    if missing := _listed(report["missing_keys"]):  # they would be random numbers
        raise SetupError(f"{name} is not {HEADS[head].role}: it has no weights for {missing}")
    family = models.family_of(model.eval().requires_grad_(False), head)
    spare = re.compile("|".join(filter(None, (_SPARE, family.spare))))
    if unread := _listed(key for key in report["unexpected_keys"] if not spare.search(key)):
        raise SetupError(
            f"{name} has weights that its config.json gives no place, so it would be served as "
            f"another model: {unread}"
        )
    if field := family.unsupported():
        value = getattr(family.config, field)
        raise SetupError(f"{name} has {field} {value!r} in config.json, which is not supported")
    return family


def one_line(error: Exception) -> str:
    said = " ".join(str(error).split())[:_LONGEST_REASON]
    return f"it knows no {said}" if isinstance(error, KeyError) else said or type(error).__name__


def _listed(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:_LISTED]) + f" and {len(names) - _LISTED} more" * bool(names[_LISTED:])
