"""Llama, and those that share its modules: rotary positions, RMSNorm and a gated MLP."""

from typing import Any

from wayra_core.models.family import Weights, activation, joined
from wayra_core.models.rotary import RotaryFamily
from wayra_core.models.structure import Structure


class Llama(RotaryFamily):
    def reach(self) -> list[int]:
        return [getattr(each.self_attn, "sliding_window", None) or 0 for each in self.body.layers]

    def activation(self) -> str:
        return activation(self.config.hidden_act, gated=True)

    def structure(self) -> Structure:
        config = self.config
        sizes = len(self.body.layers), self.heads, config.num_key_value_heads, self.head_size
        return Structure(
            *sizes,
            self.activation(),
            causal=True,
            centered=False,
            post_norm=False,
            eps=config.rms_norm_eps,
            qk_norm=hasattr(self.body.layers[0].self_attn, "q_norm"),
            reach=self.reach(),
        )

    def norms(self, layer: Any) -> dict[str, Any]:
        norms = {"norm1": layer.input_layernorm, "norm2": layer.post_attention_layernorm}
        children = layer.self_attn.named_children()
        return norms | {name: each for name, each in children if name in ("q_norm", "k_norm")}

    def weights(self, window: int) -> Weights:
        weights = self.rotary(window)
        for n, layer in enumerate(self.body.layers):
            attention, mlp = layer.self_attn, layer.mlp
            for name, norm in self.norms(layer).items():
                weights |= joined(f"{n}.{name}", norm)
            weights |= joined(f"{n}.qkv", attention.q_proj, attention.k_proj, attention.v_proj)
            weights |= joined(f"{n}.out", attention.o_proj)
            weights |= joined(f"{n}.up", mlp.gate_proj, mlp.up_proj)
            weights |= joined(f"{n}.down", mlp.down_proj)
        return weights | joined("norm", self.body.norm)


class Mistral(Llama):
    def reach(self) -> list[int]:
        return [self.config.sliding_window or 0] * len(self.body.layers)
