"""The family of Llama, and of Qwen and Mistral, which transformers builds from the same modules.

These are language models with rotary positions, RMSNorm before each block, and a gated MLP. Their
modules take packed rows as they are. So this file mainly describes them to the `cuda` engine's
kernels: their sizes in `structure`, and their tensors by the kernels' names in `weights`.

*Packed rows* are `[rows, width]` tensors in which several sequences may share a row.
"""

from typing import Any

from wayra_core.models.family import Weights, activation_name, named_weights
from wayra_core.models.rotary import RotaryFamily
from wayra_core.models.structure import Structure


class Llama(RotaryFamily):
    """Tells the engines how Llama is built, and where transformers keeps its weights."""

    def sliding_windows(self) -> list[int]:
        """Return each layer's sliding window, with 0 for a layer that sees the whole sequence."""
        return [getattr(layer.self_attn, "sliding_window", None) or 0 for layer in self.body.layers]

    def mlp_activation(self) -> str:
        """Return the kernels' name for the gated MLP's activation, such as "swiglu"."""
        return activation_name(self.config.hidden_act, gated=True)

    def structure(self) -> Structure:
        return Structure(
            layers=len(self.body.layers),
            heads=self.heads,
            kv_heads=self.config.num_key_value_heads,
            head_size=self.head_size,
            activation=self.mlp_activation(),
            causal=True,
            norm_type="rms_norm",
            post_norm=False,
            eps=self.config.rms_norm_eps,
            qk_norm=hasattr(self.body.layers[0].self_attn, "q_norm"),
            sliding_windows=self.sliding_windows(),
        )

    def layer_norms(self, layer: Any) -> dict[str, Any]:
        """Return a layer's norms by the kernels' names, with Qwen3's norms of queries and keys."""
        norms = {"norm1": layer.input_layernorm, "norm2": layer.post_attention_layernorm}
        for name, module in layer.self_attn.named_children():
            if name in ("q_norm", "k_norm"):
                norms[name] = module
        return norms

    def weights(self, window: int) -> Weights:
        """Return the tensors by the kernels' names, with rotary tables for `window` positions.

        The token embedding and the output matrix are left out, since the caller adds those.
        """
        weights = self.rotary_tables(window)
        for index, layer in enumerate(self.body.layers):
            attention, mlp = layer.self_attn, layer.mlp
            for name, norm in self.layer_norms(layer).items():
                weights |= named_weights(f"{index}.{name}", norm)
            weights |= named_weights(
                f"{index}.qkv", attention.q_proj, attention.k_proj, attention.v_proj
            )
            weights |= named_weights(f"{index}.out", attention.o_proj)
            weights |= named_weights(f"{index}.up", mlp.gate_proj, mlp.up_proj)
            weights |= named_weights(f"{index}.down", mlp.down_proj)
        return weights | named_weights("norm", self.body.norm)


class Mistral(Llama):
    """Mistral, whose one sliding window is in its config and applies to every layer."""

    def sliding_windows(self) -> list[int]:
        return [self.config.sliding_window or 0] * len(self.body.layers)
