"""What a family of architectures must say about a checkpoint that transformers has loaded."""

from typing import Any

import torch
from torch import Tensor, nn

from wayra_core.models import attention
from wayra_core.models.structure import Structure

Weights = dict[str, Tensor]
_ACTIVATIONS = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "swish": "silu"}
_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh"}


class Family:
    first_position = 0
    typed = False
    """Whether it takes `token_type_ids`."""
    spare: str | None = None
    """A pattern for the names of stored weights that its makers' model does not read either."""

    def __init__(self, model: Any) -> None:
        self.model, self.body, self.config = model, model.base_model, model.config
        self.heads: int = self.config.num_attention_heads
        self.head_size: int = (
            getattr(self.config, "head_dim", None) or self.config.hidden_size // self.heads
        )

    def unsupported(self) -> str | None:
        """A field of config.json that asks for something that `hidden` does not compute."""
        return None

    def context(self) -> int:
        """The longest sequence that `hidden` computes as the checkpoint would."""
        return int(self.config.max_position_embeddings) - self.first_position

    def reach(self) -> list[int]:
        """As in `Structure`."""
        return []

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Make the model ready for `hidden`. From here on, it takes packed rows only."""
        attention.use(self.model, window)

    def hidden(self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any) -> Tensor:
        """The last layer's output for packed rows. `visible` is `[rows, width, width]`."""
        distance = (positions[:, :, None] - positions[:, None, :]).abs()
        masks = {
            "sliding_attention" if reach else "full_attention": attention.mask(
                visible & (distance < reach) if reach else visible
            )
            for reach in sorted({*self.reach()} or {0})
        }
        inputs["attention_mask"] = masks if len(masks) > 1 else masks.popitem()[1]
        inputs["position_ids"] = positions + self.first_position
        hidden: Tensor = self.body(input_ids=ids, use_cache=False, **inputs)[0]
        return hidden

    def last_attention_output(self) -> nn.Module | None:
        """The module past whose arguments tokens no longer see each other, if there is one."""
        return None

    def pooled(self, hidden: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        """At each sequence's first token, what the classifier reads."""
        return hidden

    def classifier(self) -> tuple[Any, ...]:
        """A dense layer, an activation, perhaps a norm, and the projection that gives logits."""
        raise NotImplementedError

    def token_classifier(self) -> tuple[Any, ...]:
        """As `classifier`, or only the projection."""
        return (self.model.classifier,)

    def structure(self) -> Structure | None:
        """None where its layers are not those that `Structure` describes."""
        return None

    def weights(self, window: int) -> Weights:
        """In the layout of `Structure`, but for the head and an embedding that is as stored."""
        raise NotImplementedError


def activation(name: str, gated: bool = False) -> str:
    """The name that `Structure` has for one of transformers' functions."""
    name = _ACTIVATIONS.get(name, name)
    return _GATED.get(name, f"gated {name}") if gated else name


def joined(name: str, *parts: Any) -> Weights:
    weights = {f"{name}.weight": torch.cat([part.weight for part in parts])}
    if getattr(parts[0], "bias", None) is not None:
        weights[f"{name}.bias"] = torch.cat([part.bias for part in parts])
    return weights


def cast_output(module: nn.Module, dtype: torch.dtype) -> None:
    module.register_forward_hook(lambda _, __, output: output.to(dtype))
