"""Writes and reads `weights.safetensors`, the file from which the `cuda` engine's kernels run.

The file holds a model's tensors under the names that `models/structure.py` lists. Its metadata has
"structure", the model's `Structure` as JSON, and "version", the version of this format. Built
folders keep the file, so `_migrate` must go on opening every earlier version.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from wayra.protocol.errors import SetupError
from wayra_core.models.structure import Structure

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel

FILE = "weights.safetensors"
VERSION = 2
"""A file that names no version is of version 1, which Wayra 0.1 and 0.2 wrote."""

_KERNEL_ACTIVATIONS = {"relu", "tanh", "gelu", "gelu_tanh", "silu", "swiglu", "geglu", "geglu_tanh"}
_WIDTH_MULTIPLE = 8
"""The kernels load rows in pieces of 16 bytes, which is this many values in half precision."""
_MAX_HEAD_SIZE = 256


def save(model: "PackedModel", folder: Path) -> bool:
    """Write the file into `folder`. If the kernels can't compute `model`, return False instead."""
    structure = model.structure()
    if structure is None or not _has_kernels(structure):
        return False
    tensors = model.family.weights(model.spec.window) | model.head_weights()
    tensors.setdefault("embedding", model.body.get_input_embeddings().weight)
    hidden_size, mlp_size = tensors["0.down.weight"].shape
    if hidden_size % _WIDTH_MULTIPLE or mlp_size % _WIDTH_MULTIPLE:
        return False
    stored = {name: _halve_if_lossless(tensor).contiguous() for name, tensor in tensors.items()}
    metadata = {"version": str(VERSION), "structure": json.dumps(asdict(structure))}
    save_file(stored, folder / FILE, metadata=metadata)
    # safetensors makes the file private, so give it the folder's permissions to read and write.
    (folder / FILE).chmod(folder.stat().st_mode & 0o666)
    return True


def load(folder: Path) -> tuple[Structure, dict[str, torch.Tensor]]:
    """Return the structure and the tensors, on the CPU and in the dtypes that they are stored in.

    Raises `SetupError` if a later version of Wayra wrote the file.
    """
    path = folder / FILE
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    version = int(metadata.get("version", 1))
    if version > VERSION:
        raise SetupError(
            f"{path} has format {version}; this version of Wayra reads up to format {VERSION}, so "
            "upgrade it or build again"
        )
    fields = json.loads(metadata["structure"])
    tensors = load_file(path)
    _migrate(version, fields, tensors)
    return Structure(**fields), tensors


def _migrate(version: int, fields: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Bring a file's fields of `Structure` and its tensors up to `VERSION`, in place."""
    if version < 2:
        fields["norm_type"] = "layer_norm" if fields.pop("centered") else "rms_norm"
        # Wayra 0.1 stored no sliding windows, and had its own name for `after_prefix`.
        fields["sliding_windows"] = fields.pop("reach", ())
        if "opening" in tensors:
            tensors["after_prefix"] = tensors.pop("opening")


def _has_kernels(structure: Structure) -> bool:
    activations = {structure.activation, structure.pool_activation}
    if structure.conv_activation is not None:
        activations.add(structure.conv_activation)
    return activations <= _KERNEL_ACTIVATIONS and structure.head_size <= _MAX_HEAD_SIZE


def _halve_if_lossless(tensor: torch.Tensor) -> torch.Tensor:
    """Return a 16-bit copy if that loses nothing, as when the checkpoint was in half precision."""
    for dtype in (torch.bfloat16, torch.float16):
        halved = tensor.to(dtype)
        if halved.float().equal(tensor):
            return halved
    return tensor
