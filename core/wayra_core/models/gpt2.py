"""The family of GPT-2: a language model with learned positions and LayerNorm before each block.

transformers' modules take packed rows as they are. So this file only describes the model to the
`cuda` engine's kernels: its sizes in `structure`, and its tensors by the kernels' names in
`weights`.

*Packed rows* are `[rows, width]` tensors in which several sequences may share a row.
"""

from wayra_core.models.family import Family, Weights, activation_name, named_weights
from wayra_core.models.structure import Structure


class Gpt2(Family):
    """Tells the engines how GPT-2 is built, and where transformers keeps its weights."""

    unused_weights = r"attn\.(masked_)?bias$|^multiple_choice_head\."
    """Loading ignores stored weights that match this: old causal masks, and another task's head."""

    def structure(self) -> Structure:
        return Structure(
            layers=len(self.body.h),
            heads=self.heads,
            kv_heads=self.heads,
            head_size=self.head_size,
            activation=activation_name(self.config.activation_function),
            causal=True,
            norm_type="layer_norm",
            post_norm=False,
            eps=self.config.layer_norm_epsilon,
        )

    def weights(self, window: int) -> Weights:
        """Return the tensors by the kernels' names, with the first `window` learned positions.

        The token embedding and the output matrix are left out, since the caller adds those.
        """
        weights = {"positions": self.body.wpe.weight[:window]}
        for index, layer in enumerate(self.body.h):
            weights |= named_weights(f"{index}.norm1", layer.ln_1)
            weights |= named_weights(f"{index}.norm2", layer.ln_2)
            projections = {
                "qkv": layer.attn.c_attn,
                "out": layer.attn.c_proj,
                "up": layer.mlp.c_fc,
                "down": layer.mlp.c_proj,
            }
            for name, projection in projections.items():
                # GPT-2 stores a matrix as [in, out], and the kernels take [out, in].
                weights[f"{index}.{name}.weight"] = projection.weight.T.clone()
                weights[f"{index}.{name}.bias"] = projection.bias.clone()
            queries = slice(self.config.hidden_size)
            weights[f"{index}.qkv.weight"][queries] *= self._query_scale(index)
            weights[f"{index}.qkv.bias"][queries] *= self._query_scale(index)
        return weights | named_weights("norm", self.body.ln_f)

    def _query_scale(self, layer_index: int) -> float:
        """Return the factor for a layer's queries that gives the scaling which the config asks for.

        The attention kernel always divides scores by the square root of the head size.
        """
        scale: float = 1.0 if self.config.scale_attn_weights else self.head_size**0.5
        if self.config.scale_attn_by_inverse_layer_idx:
            scale /= layer_index + 1
        return scale
