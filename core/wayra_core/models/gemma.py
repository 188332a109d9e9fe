"""The family of Gemma 3's text models, which differ from Llama in three ways.

Each attention and MLP block has a norm after it as well as before it. A norm stores its gain minus
one. The token embeddings are multiplied by the square root of the hidden size.

A *family* adapts transformers' modules to Wayra's engines. `prepare` readies those modules to be
run or exported. `structure` and `weights` describe the model to the `cuda` engine's kernels.
"""

from dataclasses import replace
from typing import Any

import torch

from wayra_core.models.family import Weights, activation_name, cast_output
from wayra_core.models.llama import Llama
from wayra_core.models.structure import Structure

_UNSUPPORTED_FIELDS = (
    "use_bidirectional_attention",
    "attn_logit_softcapping",
    "final_logit_softcapping",
)


class Gemma(Llama):
    """Tells the engines how Gemma 3 is built, and where transformers keeps its weights."""

    def unsupported_field(self) -> str | None:
        """Return a field of config.json that Wayra can't honour, so that the model is refused."""
        for field in _UNSUPPORTED_FIELDS:
            if getattr(self.config, field, None):
                return field
        return None

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Keep the residual stream in float32, because Gemma's overflows float16.

        The norm before a block narrows to `dtype`, and the norm after the block widens again.
        """
        super().prepare(dtype, window)
        for layer in self.body.layers:
            norms = self.layer_norms(layer)
            for before, after in (("norm1", "out_norm"), ("norm2", "down_norm")):
                cast_output(norms[before], dtype)
                norms[after].register_forward_pre_hook(lambda _module, inputs: inputs[0].float())
        cast_output(self.body.norm, dtype)

    def mlp_activation(self) -> str:
        """Return the kernels' name for the gated MLP's activation, such as "geglu_tanh"."""
        return activation_name(self.config.hidden_activation, gated=True)

    def structure(self) -> Structure:
        """Return Llama's description, with Gemma's factors for attention scores and embeddings."""
        return replace(
            super().structure(),
            attention_scale=self.config.query_pre_attn_scalar**-0.5,
            embedding_scale=self.config.hidden_size**0.5,
        )

    def layer_norms(self, layer: Any) -> dict[str, Any]:
        """Add the norms after attention ("out_norm") and after the MLP ("down_norm") to Llama's."""
        return super().layer_norms(layer) | {
            "out_norm": layer.post_attention_layernorm,
            "norm2": layer.pre_feedforward_layernorm,
            "down_norm": layer.post_feedforward_layernorm,
        }

    def weights(self, window: int) -> Weights:
        """Return Llama's weights for the kernels, with 1 added to each norm's stored gain."""
        weights = super().weights(window)
        gains = {name: stored + 1 for name, stored in weights.items() if "norm" in name}
        return weights | gains
