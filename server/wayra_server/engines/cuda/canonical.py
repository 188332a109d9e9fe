"""The one layout that every architecture's weights are stored in. Part of a built folder's format.

    embedding [vocabulary, hidden]      positions [window, hidden]?     types [types, hidden]?
    rotary [window, head_size / 2, 2]?  cosines and sines; dimension i turns with i + head_size / 2
    opening [vocabulary]?               a language model's log-probabilities after the prefix
    N.norm1  N.qkv  N.out  N.norm2  N.up  N.down   for each layer; a gated `up` is gate, then up
    norm, then `head` (absent when tied to the embedding), or `pool` and `classifier`

Those on the last two lines have a `.weight`, `[out, in]` for a matrix, and may have a `.bias`.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

FILE = "weights.safetensors"


@dataclass(frozen=True)
class Structure:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    activation: str
    causal: bool
    centered: bool
    """LayerNorm rather than RMSNorm."""
    post_norm: bool
    """Whether the residual stream carries each norm's output, as in BERT, rather than its input."""
    eps: float


def save(folder: Path, structure: Structure, tensors: dict[str, torch.Tensor]) -> None:
    stored = {name: _narrowest(tensor).contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / FILE, metadata={"structure": json.dumps(asdict(structure))})


def load(folder: Path) -> tuple[Structure, dict[str, torch.Tensor]]:
    with safe_open(folder / FILE, "pt") as file:
        structure = Structure(**json.loads(file.metadata()["structure"]))
    return structure, load_file(folder / FILE)


def _narrowest(tensor: torch.Tensor) -> torch.Tensor:
    """Half the size where that loses nothing, as when the checkpoint was in half precision."""
    halves = (tensor.to(dtype) for dtype in (torch.bfloat16, torch.float16))
    return next((half for half in halves if half.float().equal(tensor)), tensor)
