"""Faults of a checkpoint that transformers would pass over, and what is in doubt about one."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers.modeling_utils import load_state_dict

from wayra.protocol.errors import SetupError
from wayra_core.building import vocabulary
from wayra_core.building.sources import Source
from wayra_core.manifest import Head

_OLD_NAMES = {"gamma": "weight", "beta": "bias"}


def check_weights(source: Source, model: Any) -> None:
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise SetupError(f"{source.name} has NaN or infinity in its weights, in {name}")
    seen: dict[str, tuple[str, torch.Tensor]] = {}
    for path in source.loaded_weights():
        for name, tensor in load_state_dict(str(path)).items():
            _check_type(source, name, tensor)
            # Of two copies, under one name or under its aliases, transformers keeps the last.
            stem, _, last = name.removeprefix(f"{model.base_model_prefix}.").rpartition(".")
            key, place = f"{stem}.{_OLD_NAMES.get(last, last)}", f"{name} in {path.name}"
            earlier, copy = seen.setdefault(key, (place, tensor))
            if earlier != place and not copy.float().equal(tensor.float()):
                raise SetupError(
                    f"{source.name} has different copies of one weight, {earlier} and {place}; "
                    "remove the stale one"
                )


def _check_type(source: Source, name: str, tensor: torch.Tensor) -> None:
    if name.endswith(".weight") and not (tensor.is_floating_point() and tensor.itemsize > 1):
        raise SetupError(
            f"{source.name} stores {name} as {tensor.dtype}; Wayra needs float32, float16 or "
            "bfloat16 weights"
        )


def doubts(source: Source, config: Any, tokenizer: Tokenizer, head: Head) -> Iterator[str]:
    """Where the files leave open what the makers meant, and how it is served."""
    settings, architecture = vocabulary.settings(source), str(config.architectures or "")
    if any(name.startswith("AutoModel") for name in getattr(config, "auto_map", None) or ()):
        yield f"names code of its own (auto_map), but is served as a plain {config.model_type}"
    if settings.get("do_lower_case") and tokenizer.encode("A").ids != tokenizer.encode("a").ids:
        yield "has do_lower_case, but its tokenizer.json, which is followed, keeps capitals"
    if head == "next_token":
        if architecture and not re.search("CausalLM|Head", architecture):
            yield f"was saved as {architecture}, with no head; its embeddings serve as one"
        return
    if re.search("multi_?label", architecture, re.IGNORECASE) and not config.problem_type:
        yield "looks multi-label, but config.json has no problem_type, so its scores are a softmax"
    if settings.get("truncation_side") == "left":
        yield "has truncation_side left, but Wayra reads a long text from its start"
    untyped = "token_type_ids" not in settings.get("model_input_names", ["token_type_ids"])
    if untyped and getattr(config, "type_vocab_size", 0) > 1:
        yield "leaves token_type_ids out of model_input_names, but Wayra gives them for a pair"
