"""GPT-2: learned positions, LayerNorm before each block, and matrices stored transposed."""

from wayra_core.models.family import Family, Weights, activation, joined
from wayra_core.models.structure import Structure


class Gpt2(Family):
    spare = r"attn\.(masked_)?bias$|^multiple_choice_head\."

    def structure(self) -> Structure:
        name, eps = activation(self.config.activation_function), self.config.layer_norm_epsilon
        sizes = len(self.body.h), self.heads, self.heads, self.head_size
        return Structure(*sizes, name, causal=True, centered=True, post_norm=False, eps=eps)

    def weights(self, window: int) -> Weights:
        config, weights = self.config, {"positions": self.body.wpe.weight[:window]}
        for n, layer in enumerate(self.body.h):
            weights |= joined(f"{n}.norm1", layer.ln_1) | joined(f"{n}.norm2", layer.ln_2)
            matrices = layer.attn.c_attn, layer.attn.c_proj, layer.mlp.c_fc, layer.mlp.c_proj
            for name, conv in zip(("qkv", "out", "up", "down"), matrices, strict=True):
                weights[f"{n}.{name}.weight"] = conv.weight.T.clone()
                weights[f"{n}.{name}.bias"] = conv.bias.clone()
            # Attention divides by the root of the head size; other scaling goes into the queries.
            scale = 1.0 if config.scale_attn_weights else self.head_size**0.5
            scale /= n + 1 if config.scale_attn_by_inverse_layer_idx else 1
            for part in ("weight", "bias"):
                weights[f"{n}.qkv.{part}"][: config.hidden_size] *= scale
        return weights | joined("norm", self.body.ln_f)
