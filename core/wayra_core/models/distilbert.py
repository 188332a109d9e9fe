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
    """Tells the engines how DistilBERT is built, and where transformers keeps its weights.

    The model takes no `token_type_ids`. Loading ignores stored weights that match `unused_weights`.
    """

    has_token_types = False
    unused_weights = r"^vocab_"  # the head of pretraining

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that turn the first token's hidden state into logits, in order."""
        return self.model.pre_classifier, nn.ReLU(), self.model.classifier

    def last_attention_output(self) -> None:
        """Return None, so that the last layer is computed for every token.

        BERT returns a module at which a classifier can drop all but each sequence's first token. It
        must take both attention's output and the residual, and no module of DistilBERT does.
        """
        return None

    def layer_modules(self) -> Iterator[LayerModules]:
        """Yield each layer's modules, whose weights `Bert` names for the `cuda` kernels."""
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
        """Describe the model to those kernels: as BERT, but with ReLU in the classifier."""
        bert_structure = super().structure()
        if bert_structure is None:
            return None
        return replace(bert_structure, pool_activation="relu")
