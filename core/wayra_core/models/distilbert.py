"""The family of DistilBERT, which has BERT's layers under other names and no token types.

Only the methods that find transformers' modules differ from those of `Bert`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from wayra_core.models.bert import Bert, LayerModules
from wayra_core.models.family import activation_name
from wayra_core.models.structure import Structure


class DistilBert(Bert):
    """Tells the engines how DistilBERT is built, and where transformers keeps its weights."""

    has_token_types = False
    unused_weights = r"^vocab_"  # the head of pretraining

    def classifier(self) -> tuple[Any, ...]:
        return self.model.pre_classifier, nn.ReLU(), self.model.classifier

    def last_attention_output(self) -> None:
        """Return None, since no one module of a layer takes both attention and the residual."""
        return None

    def layer_modules(self) -> Iterator[LayerModules]:
        for layer in self.body.transformer.layer:
            attention = layer.attention
            yield LayerModules(
                qkv=(attention.q_lin, attention.k_lin, attention.v_lin),
                attention_out=attention.out_lin,
                attention_norm=layer.sa_layer_norm,
                mlp_up=layer.ffn.lin1,
                mlp_down=layer.ffn.lin2,
                mlp_norm=layer.output_layer_norm,
            )

    def mlp_activation(self) -> str:
        return activation_name(self.config.activation)

    def structure(self) -> Structure | None:
        bert_structure = super().structure()
        if bert_structure is None:
            return None
        return replace(bert_structure, pool_activation="relu")
