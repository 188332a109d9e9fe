"""Looks for problems in a checkpoint that transformers would load without complaint.

The build of a checkpoint calls both public functions. `check_weights` refuses weights that would
give wrong scores. `find_warnings` reports files that leave open what the model's makers meant.
Such a model is served all the same, and its warnings are shown at each build and each start.
"""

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

_LAYER_NORM_ALIASES = {"gamma": "weight", "beta": "bias"}
"""transformers also accepts the names that TensorFlow gave to a layer norm's parameters."""


def check_weights(source: Source, model: Any) -> None:
    """Raise `SetupError` if a weight is not finite, is quantized, or has two different copies.

    `model` is the transformers model that was loaded from `source`. Loading converts types and
    keeps only the last copy of a weight, so those two faults are looked for in the files.
    """
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise SetupError(f"{source.name} has NaN or infinity in its weights, in {name}")

    first_copies: dict[str, tuple[str, torch.Tensor]] = {}
    for path in source.loadable_weight_files():
        for name, tensor in load_state_dict(str(path)).items():
            _check_dtype(source, name, tensor)
            location = f"{name} in {path.name}"
            canonical_name = _canonical_name(name, model.base_model_prefix)
            if canonical_name not in first_copies:
                first_copies[canonical_name] = (location, tensor)
                continue
            first_location, first_tensor = first_copies[canonical_name]
            if not first_tensor.float().equal(tensor.float()):
                raise SetupError(
                    f"{source.name} has different copies of one weight, {first_location} and "
                    f"{location}; remove the stale one"
                )


def _canonical_name(name: str, base_model_prefix: str) -> str:
    """Give the same name to all the stored names that transformers loads into one weight."""
    module, _, parameter = name.removeprefix(f"{base_model_prefix}.").rpartition(".")
    return f"{module}.{_LAYER_NORM_ALIASES.get(parameter, parameter)}"


def _check_dtype(source: Source, name: str, tensor: torch.Tensor) -> None:
    """Refuse a weight that is stored as integers or as 8-bit floats, and so is quantized."""
    is_plain_float = tensor.is_floating_point() and tensor.itemsize > 1
    if name.endswith(".weight") and not is_plain_float:
        raise SetupError(
            f"{source.name} stores {name} as {tensor.dtype}; Wayra needs float32, float16 or "
            "bfloat16 weights"
        )


def find_warnings(source: Source, config: Any, tokenizer: Tokenizer, head: Head) -> Iterator[str]:
    """Yield each point that the checkpoint's files leave open, and how Wayra settles it.

    A warning is a sentence without its subject, and is shown after the model's name. `config` is
    the transformers config. `head` is "next_token" for a language model.
    """
    tokenizer_config = vocabulary.read_tokenizer_config(source)
    saved_classes = str(config.architectures or "")

    auto_map = getattr(config, "auto_map", None) or ()
    if any(auto_class.startswith("AutoModel") for auto_class in auto_map):
        yield f"names code of its own (auto_map), but is served as a plain {config.model_type}"
    if tokenizer_config.get("do_lower_case") and _keeps_capitals(tokenizer):
        yield "has do_lower_case, but its tokenizer.json, which is followed, keeps capitals"
    if head != "next_token":
        yield from _classifier_warnings(config, saved_classes, tokenizer_config)
    elif saved_classes and not re.search("CausalLM|Head", saved_classes):
        yield f"was saved as {saved_classes}, with no head; its embeddings serve as one"


def _classifier_warnings(
    config: Any, saved_classes: str, tokenizer_config: dict[str, Any]
) -> Iterator[str]:
    if re.search("multi_?label", saved_classes, re.IGNORECASE) and not config.problem_type:
        yield "looks multi-label, but config.json has no problem_type, so its scores are a softmax"
    if tokenizer_config.get("truncation_side") == "left":
        yield "has truncation_side left, but Wayra reads a long text from its start"
    input_names = tokenizer_config.get("model_input_names", ["token_type_ids"])
    if "token_type_ids" not in input_names and getattr(config, "type_vocab_size", 0) > 1:
        yield "leaves token_type_ids out of model_input_names, but Wayra gives them for a pair"


def _keeps_capitals(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.encode("A").ids != tokenizer.encode("a").ids)
