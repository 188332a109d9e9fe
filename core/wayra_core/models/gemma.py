"""Gemma 3: Llama with a norm after each block too, gains stored less one, and scaled embeddings."""

from dataclasses import replace
from typing import Any

import torch

from wayra_core.models.family import Weights, activation, cast_output
from wayra_core.models.llama import Llama
from wayra_core.models.structure import Structure

_UNSUPPORTED = ("use_bidirectional_attention", "attn_logit_softcapping", "final_logit_softcapping")


class Gemma(Llama):
    def unsupported(self) -> str | None:
        return next((field for field in _UNSUPPORTED if getattr(self.config, field, None)), None)

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """The stream outgrows float16, so it is kept in float32 from norm to norm."""
        super().prepare(dtype, window)
        for layer in self.body.layers:
            norms = self.norms(layer)
            for before, after in (("norm1", "out_norm"), ("norm2", "down_norm")):
                cast_output(norms[before], dtype)
                norms[after].register_forward_pre_hook(lambda _, given: given[0].float())
        cast_output(self.body.norm, dtype)

    def activation(self) -> str:
        return activation(self.config.hidden_activation, gated=True)

    def structure(self) -> Structure:
        return replace(
            super().structure(),
            attention_scale=self.config.query_pre_attn_scalar**-0.5,
            embedding_scale=self.config.hidden_size**0.5,
        )

    def norms(self, layer: Any) -> dict[str, Any]:
        return super().norms(layer) | {
            "out_norm": layer.post_attention_layernorm,
            "norm2": layer.pre_feedforward_layernorm,
            "down_norm": layer.post_feedforward_layernorm,
        }

    def weights(self, window: int) -> Weights:
        stored = super().weights(window)
        return stored | {name: gain + 1 for name, gain in stored.items() if "norm" in name}
