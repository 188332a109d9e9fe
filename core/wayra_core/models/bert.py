"""BERT and RoBERTa: learned positions, and LayerNorm after each block."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from wayra_core.models.family import Family, Weights, activation, joined
from wayra_core.models.structure import Structure


class Block(NamedTuple):
    """A layer's modules, in the order that they apply."""

    qkv: tuple[Any, Any, Any]
    out: Any
    attention_norm: Any
    up: Any
    down: Any
    output_norm: Any


class Bert(Family):
    typed = True
    spare = r"(^|\.)pooler\.|^(cls|lm_head)\."  # left from pretraining

    def unsupported(self) -> str | None:
        field = "position_embedding_type"
        return None if getattr(self.config, field, None) in (None, "absolute") else field

    def classifier(self) -> tuple[Any, ...]:
        return self.body.pooler.dense, nn.Tanh(), self.model.classifier

    def last_attention_output(self) -> nn.Module | None:
        """Not of a first layer, whose output DeBERTa convolves."""
        layers = self.body.encoder.layer
        return layers[-1].attention.output if len(layers) > 1 else None

    def blocks(self) -> Iterator[Block]:
        for layer in self.body.encoder.layer:
            after, mlp = layer.attention.output, (layer.intermediate.dense, layer.output.dense)
            qkv = self.projections(layer.attention.self)
            yield Block(qkv, after.dense, after.LayerNorm, *mlp, layer.output.LayerNorm)

    def projections(self, attention: Any) -> tuple[Any, Any, Any]:
        return attention.query, attention.key, attention.value

    def activation(self) -> str:
        return activation(self.config.hidden_act)

    def structure(self) -> Structure | None:
        sizes = self.config.num_hidden_layers, self.heads, self.heads, self.head_size
        norms = {"centered": True, "post_norm": True, "eps": self.body.embeddings.LayerNorm.eps}
        return Structure(*sizes, self.activation(), causal=False, **norms)

    def weights(self, window: int) -> Weights:
        embeddings, weights = self.body.embeddings, {}
        if positions := embeddings.position_embeddings:
            weights["positions"] = positions.weight[self.first_position :][:window]
        if types := getattr(embeddings, "token_type_embeddings", None):
            weights["types"] = types.weight
        norm = embeddings.LayerNorm  # each norm is filed with the block that reads its output
        for n, block in enumerate(self.blocks()):
            weights |= joined(f"{n}.norm1", norm) | joined(f"{n}.qkv", *block.qkv)
            weights |= joined(f"{n}.out", block.out) | joined(f"{n}.norm2", block.attention_norm)
            weights |= joined(f"{n}.up", block.up) | joined(f"{n}.down", block.down)
            norm = block.output_norm
        return weights | joined("norm", norm)


class Roberta(Bert):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.first_position = self.config.pad_token_id + 1

    def classifier(self) -> tuple[Any, ...]:
        return self.model.classifier.dense, nn.Tanh(), self.model.classifier.out_proj
