"""What a family of architectures must say about a checkpoint that transformers has loaded."""

from typing import Any

import torch
from torch import Tensor

from wayra_server.models.structure import Structure

Weights = dict[str, Tensor]
ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
"""Where transformers' name is not the one that `Structure` uses."""


class Family:
    first_position = 0

    def __init__(self, model: Any) -> None:
        self.model, self.body, self.config = model, model.base_model, model.config
        self.heads: int = self.config.num_attention_heads
        self.head_size: int = (
            getattr(self.config, "head_dim", None) or self.config.hidden_size // self.heads
        )

    def context(self) -> int:
        """The longest sequence that `hidden` computes as the checkpoint would."""
        return int(self.config.max_position_embeddings) - self.first_position

    def hidden(self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Tensor) -> Tensor:
        """The last layer's output for packed rows. `visible` is `[rows, width, width]`."""
        dtype = self.body.dtype
        # Half the lowest number, so that adding a score to it can't overflow.
        mask = (~visible[:, None]).to(dtype) * (torch.finfo(dtype).min / 2)
        inputs |= {"position_ids": positions + self.first_position, "attention_mask": mask}
        hidden: Tensor = self.body(input_ids=ids, use_cache=False, **inputs)[0]
        return hidden

    def classifier(self) -> tuple[Any, Any, Any]:
        """The dense layer, activation and projection that turn the first token into logits."""
        raise NotImplementedError

    def structure(self) -> Structure | None:
        """None where its layers are not those that `Structure` describes."""
        return None

    def weights(self, window: int) -> Weights:
        """In the layout that goes with `Structure`, but for the embedding and the head."""
        raise NotImplementedError


def joined(name: str, *parts: Any) -> Weights:
    weights = {f"{name}.weight": torch.cat([part.weight for part in parts])}
    if getattr(parts[0], "bias", None) is not None:
        weights[f"{name}.bias"] = torch.cat([part.bias for part in parts])
    return weights
