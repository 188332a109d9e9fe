"""Llama, and those that share its modules: rotary positions, RMSNorm and a gated MLP."""

import torch

from wayra_server.models.family import ACTIVATIONS, Family, Weights, joined
from wayra_server.models.structure import Structure

_GATED = {"silu": "swiglu", "gelu": "geglu", "gelu_tanh": "geglu_tanh"}


class Llama(Family):
    def context(self) -> int:
        """As far as attention is full, and the rotary frequencies are fixed."""
        config, longest = self.config, super().context()
        if "sliding_attention" in getattr(config, "layer_types", ["sliding_attention"]):
            longest = min(longest, getattr(config, "sliding_window", None) or longest)
        if config.rope_parameters.get("rope_type") == "longrope":
            longest = min(longest, config.rope_parameters["original_max_position_embeddings"])
        return longest

    def structure(self) -> Structure | None:
        config = self.config
        if not (activation := _GATED.get(ACTIVATIONS.get(config.hidden_act, config.hidden_act))):
            return None
        sizes = len(self.body.layers), self.heads, config.num_key_value_heads, self.head_size
        norms = {"centered": False, "post_norm": False, "eps": config.rms_norm_eps}
        qk_norm = hasattr(self.body.layers[0].self_attn, "q_norm")
        return Structure(*sizes, activation, causal=True, qk_norm=qk_norm, **norms)

    def weights(self, window: int) -> Weights:
        cos, sin = self.body.rotary_emb(torch.zeros(1), torch.arange(window)[None])
        weights = {"rotary": torch.stack([cos[0], sin[0]], dim=-1).chunk(2, dim=1)[0]}
        for n, layer in enumerate(self.body.layers):
            attention, mlp = layer.self_attn, layer.mlp
            weights |= joined(f"{n}.norm1", layer.input_layernorm)
            weights |= joined(f"{n}.qkv", attention.q_proj, attention.k_proj, attention.v_proj)
            weights |= joined(f"{n}.out", attention.o_proj)
            weights |= joined(f"{n}.norm2", layer.post_attention_layernorm)
            weights |= joined(f"{n}.up", mlp.gate_proj, mlp.up_proj)
            weights |= joined(f"{n}.down", mlp.down_proj)
        return weights | joined("norm", self.body.norm)
