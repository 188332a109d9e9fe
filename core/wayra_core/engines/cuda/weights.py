"""The file of weights that the kernels load, in the layout of `models/structure.py`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from wayra_core.models.structure import Structure

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel

FILE = "weights.safetensors"
_ACTIVATIONS = ("relu", "tanh", "gelu", "gelu_tanh", "silu", "swiglu", "geglu", "geglu_tanh")
_ALIGNMENT = 8  # the kernels load rows in pieces of 16 bytes
_LARGEST_HEAD = 256


def save(model: "PackedModel", folder: Path) -> bool:
    """Unless the kernels can't compute this model."""
    if not (structure := model.structure()) or not _has_kernels(structure):
        return False
    tensors = model.family.weights(model.spec.window) | model.head_weights()
    tensors.setdefault("embedding", model.body.get_input_embeddings().weight)
    if any(size % _ALIGNMENT for size in tensors["0.down.weight"].shape):
        return False
    stored = {name: _narrowest(tensor).contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / FILE, metadata={"structure": json.dumps(asdict(structure))})
    (folder / FILE).chmod(folder.stat().st_mode & 0o666)  # safetensors makes it private
    return True


def load(folder: Path) -> tuple[Structure, dict[str, torch.Tensor]]:
    with safe_open(folder / FILE, "pt") as file:
        structure = Structure(**json.loads(file.metadata()["structure"]))
    renamed = {"opening": "after_prefix"}  # as format 1 has it
    return structure, {renamed.get(k, k): v for k, v in load_file(folder / FILE).items()}


def _has_kernels(structure: Structure) -> bool:
    used = {structure.activation, structure.pool_activation, structure.conv_activation} - {None}
    return used.issubset(_ACTIVATIONS) and structure.head_size <= _LARGEST_HEAD


def _narrowest(tensor: torch.Tensor) -> torch.Tensor:
    """Half the size where that loses nothing, as when the checkpoint was in half precision."""
    halves = (tensor.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    return next((half for half in halves if half.float().equal(tensor)), tensor)
