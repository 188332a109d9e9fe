"""DistilBERT: BERT's layers under other names, with no token types."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from wayra_core.models.bert import Bert, Block
from wayra_core.models.family import activation
from wayra_core.models.structure import Structure


class DistilBert(Bert):
    typed = False
    spare = r"^vocab_"

    def classifier(self) -> tuple[Any, ...]:
        return self.model.pre_classifier, nn.ReLU(), self.model.classifier

    def last_attention_output(self) -> None:
        return None

    def blocks(self) -> Iterator[Block]:
        for layer in self.body.transformer.layer:
            attention, mlp = layer.attention, (layer.ffn.lin1, layer.ffn.lin2)
            qkv = attention.q_lin, attention.k_lin, attention.v_lin
            yield Block(qkv, attention.out_lin, layer.sa_layer_norm, *mlp, layer.output_layer_norm)

    def activation(self) -> str:
        return activation(self.config.activation)

    def structure(self) -> Structure | None:
        plain = super().structure()
        return plain and replace(plain, pool_activation="relu")
