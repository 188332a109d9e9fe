"""Knows what the files of a transformers checkpoint are called, and lists, reads and checks them.

The code that finds, downloads and fingerprints a model shares these names, so that all of it
agrees on which files make up the model. Each `*_PATTERNS` list holds glob patterns.

Large weights are split into *shards*. An *index* (`*.index.json`) then maps each weight's name to
the shard that holds it.
"""

import glob
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError

CONFIG = "config.json"
TOKENIZER = "tokenizer.json"
ADAPTER_CONFIG = "adapter_config.json"

TOKENIZER_PATTERNS = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json"]
SLOW_TOKENIZER_PATTERNS = ["*.model", "vocab.*", "merges.txt"]
"""transformers converts these files into a tokenizer if a checkpoint has no tokenizer.json."""
CHAT_TEMPLATE_PATTERNS = ["chat_template.jinja"]
SAFETENSORS_PATTERNS = ["model*.safetensors", "model.safetensors.index.json"]
PICKLED_WEIGHTS_PATTERNS = ["pytorch_model*.bin*"]
_ADAPTER_PATTERNS = [ADAPTER_CONFIG, "adapter_model.*"]

PLAN_SUFFIXES = (".plan", ".engine")
"""A TensorRT plan, which is a graph compiled for one kind of GPU, has one of these suffixes."""

MERGE_ADAPTER_ADVICE = "merge it into its base model with PEFT's merge_and_unload(), and serve that"

_LFS_POINTER_START = b"version https://git-lfs"


def in_fixed_order(paths: Iterable[Path]) -> list[Path]:
    """Sort the distinct paths in the same way on every system.

    A fingerprint hashes files in this order, and Windows would otherwise ignore their case.
    """
    return sorted(set(paths), key=lambda path: path.parts)


def matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """List the files in `folder` that match any of the glob patterns."""
    return in_fixed_order(path for pattern in patterns for path in folder.glob(pattern))


def weight_files(folder: Path) -> list[Path]:
    """List a checkpoint's weights, with any index and its shards.

    Pickled weights count only if there are no safetensors, as in transformers.
    """
    standard = matching(folder, SAFETENSORS_PATTERNS) or matching(folder, PICKLED_WEIGHTS_PATTERNS)
    shards = matching(folder, map(glob.escape, shard_names(standard)))
    return in_fixed_order(standard + shards)


def shard_names(paths: list[Path]) -> list[str]:
    """List the shards that any index among `paths` refers to. A shard may have any name."""
    names: set[str] = set()
    for path in paths:
        if path.name.endswith(".index.json"):
            weight_map = read_json_object(path).get("weight_map")
            if isinstance(weight_map, dict):
                names.update(map(str, weight_map.values()))
    return sorted(names)


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, or raise `SetupError` if it holds anything else."""
    refuse_pointer(path)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{path} is not a JSON object: {error}") from None


def refuse_pointer(path: Path) -> None:
    """Raise `SetupError` if the file is the stub that a clone without Git LFS leaves for it."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER_START)) == _LFS_POINTER_START:
            raise SetupError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull` there")


def refuse_adapter(name: str, folder: Path) -> None:
    """Raise `SetupError` if the model `name` comes with a PEFT adapter, which Wayra can't apply."""
    adapter_files = matching(folder, _ADAPTER_PATTERNS)
    if adapter_files:
        raise SetupError(
            f"{name} holds a LoRA or other adapter ({adapter_files[0].name}); "
            f"{MERGE_ADAPTER_ADVICE}"
        )


def require_weights(name: str, folder: Path) -> None:
    """Raise `SetupError` if the folder of the model `name` holds no weights."""
    if not weight_files(folder):
        raise SetupError(f"{name} has no weights (model.safetensors or pytorch_model.bin)")
