"""The base class that adapts one family of transformers architectures to Wayra's engines.

A family wraps a model that transformers has loaded, and offers it in two forms:

- `prepare`, `hidden_states`, `pool` and `classifier` run transformers' own modules. This is what
  is exported to ONNX, and what the eager engine runs.
- `structure` and `weights` describe the model as plain data, for the `cuda` engine's kernels. A
  family may leave these out, and the `cuda` engine then falls back on the first form.

The modules run on *packed rows*: `[rows, width]` tensors in which several sequences may share a
row, and positions restart at 0 for each sequence. The *window* is the most tokens in a sequence.
"""

from typing import Any

import torch
from torch import Tensor, nn

from wayra_core.models import attention
from wayra_core.models.structure import Structure

Weights = dict[str, Tensor]
"""Tensors by the names that `structure.py` lists."""

_ACTIVATION_ALIASES = {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "swish": "silu"}
_GATED_ACTIVATIONS = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh"}


class Family:
    """One loaded checkpoint. `model` includes the task's head, and `body` is the part below it."""

    first_position = 0
    """The position id that the model gives to the first token of a sequence."""
    has_token_types = False
    """Whether the model takes `token_type_ids`."""
    unused_weights: str | None = None
    """A regular expression for stored weights that the original model does not read either."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.body = model.base_model
        self.config = model.config
        self.heads: int = self.config.num_attention_heads
        self.head_size: int = (
            getattr(self.config, "head_dim", None) or self.config.hidden_size // self.heads
        )

    def unsupported_field(self) -> str | None:
        """Return a field of config.json that asks for something Wayra does not compute, if any."""
        return None

    def context_length(self) -> int:
        """Return the most tokens for which Wayra's results equal the original model's."""
        return int(self.config.max_position_embeddings) - self.first_position

    def trained_length(self) -> int:
        """Return the length that the config states. Some models can read more than that."""
        return self.context_length()

    def sliding_windows(self) -> list[int]:
        """Return each layer's sliding window, or an empty list if the family has none.

        A token attends only to tokens that are fewer than this many positions away. A layer whose
        entry is 0 has no such limit.
        """
        return []

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Change the model so that `hidden_states` can run it, before it is cast to `dtype`.

        Afterwards the model takes packed rows only.
        """
        attention.use(self.model, window)

    def hidden_states(
        self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any
    ) -> Tensor:
        """Return the last layer's output for packed rows, as `[rows, width, hidden]`.

        `visible[row, query, key]` says whether one token may attend to another. Sliding windows
        are applied on top of it. `inputs` are passed on to the model.
        """
        distance = (positions[:, :, None] - positions[:, None, :]).abs()
        masks = {}
        for sliding_window in sorted(set(self.sliding_windows() or [0])):
            if sliding_window:
                within_window = visible & (distance < sliding_window)
                masks["sliding_attention"] = attention.additive_mask(within_window)
            else:
                masks["full_attention"] = attention.additive_mask(visible)
        # transformers takes a mask for each type of layer only where a model mixes the types.
        inputs["attention_mask"] = masks if len(masks) > 1 else next(iter(masks.values()))
        inputs["position_ids"] = positions + self.first_position
        hidden: Tensor = self.body(input_ids=ids, use_cache=False, **inputs)[0]
        return hidden

    def last_attention_output(self) -> nn.Module | None:
        """Return the module from whose inputs onward tokens no longer affect each other, if any.

        A classifier can drop all but each sequence's first token there.
        """
        return None

    def pool(self, hidden: Tensor, same_sequence: Tensor) -> Tensor:
        """Return hidden states in which each sequence's first token holds the classifier's input.

        `same_sequence[row, i, j]` says whether two tokens belong to one sequence.
        """
        return hidden

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that classify a sequence, in order.

        They are a dense layer, an activation, perhaps a norm, and the projection to logits.
        """
        raise NotImplementedError

    def token_classifier(self) -> tuple[Any, ...]:
        """Return the modules that classify a token: as in `classifier`, or a projection alone."""
        return (self.model.classifier,)

    def structure(self) -> Structure | None:
        """Describe the layers for the kernels, or return None if `Structure` can't express them."""
        return None

    def weights(self, window: int) -> Weights:
        """Return the weights for the kernels, with tables of positions cut to `window`.

        The head's weights are left out, and so is the token embedding unless it needs a change.
        """
        raise NotImplementedError


def activation_name(name: str, gated: bool = False) -> str:
    """Translate transformers' name for an activation into the one that `Structure` uses.

    An unknown activation gets a name that no kernel has, so its model runs without kernels.
    """
    name = _ACTIVATION_ALIASES.get(name, name)
    if gated:
        return _GATED_ACTIVATIONS.get(name, f"gated {name}")
    return name


def named_weights(name: str, *modules: Any) -> Weights:
    """Return the modules' parameters as `name.weight` and `name.bias`, joined along the outputs."""
    weights = {f"{name}.weight": torch.cat([module.weight for module in modules])}
    if getattr(modules[0], "bias", None) is not None:
        weights[f"{name}.bias"] = torch.cat([module.bias for module in modules])
    return weights


def cast_output(module: nn.Module, dtype: torch.dtype) -> None:
    """Make `module` return its output in `dtype`."""
    module.register_forward_hook(lambda _module, _inputs, output: output.to(dtype))
