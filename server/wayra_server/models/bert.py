"""BERT and RoBERTa: learned positions, and LayerNorm after each block."""

from typing import Any

from torch import nn

from wayra_server.models.family import ACTIVATIONS, Family, Weights, joined
from wayra_server.models.structure import Structure


class Bert(Family):
    def classifier(self) -> tuple[Any, Any, Any]:
        return self.body.pooler.dense, nn.Tanh(), self.model.classifier

    def structure(self) -> Structure:
        name, eps = self.config.hidden_act, self.config.layer_norm_eps
        sizes = len(self.body.encoder.layer), self.heads, self.heads, self.head_size
        activation = ACTIVATIONS.get(name, name)
        return Structure(*sizes, activation, causal=False, centered=True, post_norm=True, eps=eps)

    def weights(self, window: int) -> Weights:
        embeddings = self.body.embeddings
        weights = {
            "positions": embeddings.position_embeddings.weight[self.first_position :][:window],
            "types": embeddings.token_type_embeddings.weight,
        }
        norm = embeddings.LayerNorm  # each norm is filed with the block that reads its output
        for n, layer in enumerate(self.body.encoder.layer):
            attention, after = layer.attention.self, layer.attention.output
            weights |= joined(f"{n}.norm1", norm)
            weights |= joined(f"{n}.qkv", attention.query, attention.key, attention.value)
            weights |= joined(f"{n}.out", after.dense) | joined(f"{n}.norm2", after.LayerNorm)
            weights |= joined(f"{n}.up", layer.intermediate.dense)
            weights |= joined(f"{n}.down", layer.output.dense)
            norm = layer.output.LayerNorm
        return weights | joined("norm", norm)


class Roberta(Bert):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.first_position = self.config.pad_token_id + 1

    def classifier(self) -> tuple[Any, Any, Any]:
        return self.model.classifier.dense, nn.Tanh(), self.model.classifier.out_proj
