"""ModernBERT: rotary positions, LayerNorm before each block, a gated MLP, and sliding layers."""

from typing import Any

import torch
from torch import Tensor

from wayra_core.models.family import Weights, activation, joined
from wayra_core.models.rotary import RotaryFamily
from wayra_core.models.structure import Structure

_STREAM_SCALE = 1 / 16
"""One value in ModernBERT-base's stream reaches 40,000, which leaves float16 little room."""


class ModernBert(RotaryFamily):
    spare = r"^decoder\."

    def reach(self) -> list[int]:
        each_way = self.config.local_attention // 2 + 1
        return [each_way * (kind == "sliding_attention") for kind in self.config.layer_types]

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        super().prepare(dtype, window)
        if dtype != torch.float16:
            return
        layers = self.body.layers
        writers = [part.Wo for layer in layers for part in (layer.attn, layer.mlp)]
        for parameter in (p for m in (self.body.embeddings.norm, *writers) for p in m.parameters()):
            parameter.data = parameter.data * _STREAM_SCALE
        layers[0].attn.Wqkv.weight.data = layers[0].attn.Wqkv.weight.data / _STREAM_SCALE
        readers = [*(each.attn_norm for each in layers[1:]), *(each.mlp_norm for each in layers)]
        for norm in (*readers, self.body.final_norm):
            norm.eps *= _STREAM_SCALE**2

    def pooled(self, hidden: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        if self.config.classifier_pooling != "mean":
            return hidden
        shares = together.float()
        return (shares @ hidden.float() / shares.sum(dim=-1, keepdim=True)).to(hidden.dtype)

    def classifier(self) -> tuple[Any, ...]:
        head = self.model.head
        return head.dense, head.act, head.norm, self.model.classifier

    def token_classifier(self) -> tuple[Any, ...]:
        return self.classifier()

    def structure(self) -> Structure:
        config = self.config
        return Structure(
            *(len(self.body.layers), self.heads, self.heads, self.head_size),
            activation(config.hidden_activation, gated=True),
            causal=False,
            centered=True,
            post_norm=False,
            eps=config.norm_eps,
            reach=self.reach(),
            stream_scale=_STREAM_SCALE,
            mean_pooling=config.classifier_pooling == "mean",
            pool_activation=activation(config.classifier_activation),
        )

    def weights(self, window: int) -> Weights:
        """With no positions to add, the first norm applies to the table of embeddings itself."""
        embeddings, weights = self.body.embeddings, self.rotary(window)
        weights["embedding"] = embeddings.norm(embeddings.tok_embeddings.weight)
        for n, layer in enumerate(self.body.layers):
            weights |= joined(f"{n}.norm1", layer.attn_norm) if n else {}
            weights |= joined(f"{n}.qkv", layer.attn.Wqkv) | joined(f"{n}.out", layer.attn.Wo)
            weights |= joined(f"{n}.norm2", layer.mlp_norm)
            weights |= joined(f"{n}.up", layer.mlp.Wi) | joined(f"{n}.down", layer.mlp.Wo)
        return weights | joined("norm", self.body.final_norm)
