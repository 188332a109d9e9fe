"""The family of ModernBERT: an encoder with rotary positions, a gated MLP and sliding layers.

LayerNorm comes before each block, except that the first layer's attention reads the embeddings'
norm. `prepare`, `pool` and `classifier` adapt transformers' modules to rows that hold several
sequences. `structure` and `weights` describe the model to the `cuda` engine's kernels.
"""

from typing import Any

import torch
from torch import Tensor

from wayra_core.models.family import Weights, activation_name, named_weights
from wayra_core.models.rotary import RotaryFamily
from wayra_core.models.structure import Structure

_STREAM_SCALE = 1 / 16
"""In float16 the residual stream is multiplied by this, to keep it clear of overflow.

One value in the stream of ModernBERT-base reaches 40,000, and float16 ends at 65,504.
"""


class ModernBert(RotaryFamily):
    """Tells the engines how ModernBERT is built, and where transformers keeps its weights.

    Loading ignores stored weights that match `unused_weights`.
    """

    unused_weights = r"^decoder\."  # the head of pretraining

    def sliding_windows(self) -> list[int]:
        """Return the distance that each layer's attention stops short of, or 0 for no limit."""
        sliding_window = self.config.local_attention // 2 + 1  # the config counts both directions
        return [
            sliding_window if layer_type == "sliding_attention" else 0
            for layer_type in self.config.layer_types
        ]

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Switch the modules to Wayra's attention, and keep them from overflowing float16."""
        super().prepare(dtype, window)
        if dtype == torch.float16:
            self._scale_residual_stream()

    def _scale_residual_stream(self) -> None:
        """Shrink all that is added to the stream, in a way that changes no result."""
        layers = self.body.layers
        writers = [self.body.embeddings.norm]
        for layer in layers:
            writers += [layer.attn.Wo, layer.mlp.Wo]
        for module in writers:
            for parameter in module.parameters():
                parameter.data = parameter.data * _STREAM_SCALE

        # The first attention reads the stream with no norm, so its weights undo the scale.
        layers[0].attn.Wqkv.weight.data = layers[0].attn.Wqkv.weight.data / _STREAM_SCALE
        # A norm undoes the scale by itself, provided that its epsilon shrinks with the variance.
        attention_norms = [layer.attn_norm for layer in layers[1:]]
        mlp_norms = [layer.mlp_norm for layer in layers]
        for norm in (*attention_norms, *mlp_norms, self.body.final_norm):
            norm.eps *= _STREAM_SCALE**2

    def pool(self, hidden: Tensor, same_sequence: Tensor) -> Tensor:
        """Give every token the mean of its sequence, if the classifier reads the mean."""
        if self.config.classifier_pooling != "mean":
            return hidden
        members = same_sequence.float()
        return (members @ hidden.float() / members.sum(dim=-1, keepdim=True)).to(hidden.dtype)

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that turn a pooled hidden state into logits, in order."""
        head = self.model.head
        return head.dense, head.act, head.norm, self.model.classifier

    def token_classifier(self) -> tuple[Any, ...]:
        """Return the modules that classify each token, which are the same as for a sequence."""
        return self.classifier()

    def structure(self) -> Structure:
        config = self.config
        return Structure(
            layers=len(self.body.layers),
            heads=self.heads,
            kv_heads=self.heads,
            head_size=self.head_size,
            activation=activation_name(config.hidden_activation, gated=True),
            causal=False,
            norm_type="layer_norm",
            post_norm=False,
            eps=config.norm_eps,
            sliding_windows=self.sliding_windows(),
            stream_scale=_STREAM_SCALE,
            mean_pooling=config.classifier_pooling == "mean",
            pool_activation=activation_name(config.classifier_activation),
        )

    def weights(self, window: int) -> Weights:
        """Return the tensors by the kernels' names, with rotary tables for `window` positions."""
        weights = self.rotary_tables(window)
        embeddings = self.body.embeddings
        # No positions are added to the embeddings, so their norm can be applied to the table.
        weights["embedding"] = embeddings.norm(embeddings.tok_embeddings.weight)
        for index, layer in enumerate(self.body.layers):
            if index > 0:
                weights |= named_weights(f"{index}.norm1", layer.attn_norm)
            weights |= named_weights(f"{index}.qkv", layer.attn.Wqkv)
            weights |= named_weights(f"{index}.out", layer.attn.Wo)
            weights |= named_weights(f"{index}.norm2", layer.mlp_norm)
            weights |= named_weights(f"{index}.up", layer.mlp.Wi)
            weights |= named_weights(f"{index}.down", layer.mlp.Wo)
        return weights | named_weights("norm", self.body.final_norm)
