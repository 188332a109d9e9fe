"""The families of BERT and RoBERTa: encoders with learned positions and LayerNorm after each block.

A family tells Wayra where an architecture keeps its modules in transformers: which ones form the
classifier, and how the weights are named for the `cuda` engine's kernels. DeBERTa and DistilBERT
subclass `Bert`, and override the methods that find their modules.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from wayra_core.models.family import Family, Weights, activation_name, named_weights
from wayra_core.models.structure import Structure


class LayerModules(NamedTuple):
    """The modules of one encoder layer, in the order in which they are applied."""

    qkv: tuple[Any, Any, Any]
    attention_out: Any
    attention_norm: Any
    mlp_up: Any
    mlp_down: Any
    mlp_norm: Any


class Bert(Family):
    """Tells the engines how BERT is built, and where transformers keeps its weights.

    Loading ignores stored weights that match `unused_weights`. `self.model` is transformers' model
    with its head, and `self.body` is the encoder below the head.
    """

    has_token_types = True
    unused_weights = r"(^|\.)pooler\.|^(cls|lm_head)\."  # left over from pretraining

    def unsupported_field(self) -> str | None:
        """Return the field of config.json for which the model must be refused, if there is one."""
        if getattr(self.config, "position_embedding_type", None) not in (None, "absolute"):
            return "position_embedding_type"
        return None

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that turn the first token's hidden state into logits, in order."""
        return self.body.pooler.dense, nn.Tanh(), self.model.classifier

    def last_attention_output(self) -> nn.Module | None:
        """Return the module after the last attention, unless the model has only one layer.

        From that module on, tokens no longer affect each other, so a classifier can drop all but
        each sequence's first token there. One layer is not enough, because DeBERTa adds a
        convolution to its first layer's output, which needs every token.
        """
        layers = self.body.encoder.layer
        return layers[-1].attention.output if len(layers) > 1 else None

    def layer_modules(self) -> Iterator[LayerModules]:
        """Yield each layer's modules, for `weights` to name."""
        for layer in self.body.encoder.layer:
            yield LayerModules(
                qkv=self.qkv_projections(layer.attention.self),
                attention_out=layer.attention.output.dense,
                attention_norm=layer.attention.output.LayerNorm,
                mlp_up=layer.intermediate.dense,
                mlp_down=layer.output.dense,
                mlp_norm=layer.output.LayerNorm,
            )

    def qkv_projections(self, attention: Any) -> tuple[Any, Any, Any]:
        return attention.query, attention.key, attention.value

    def mlp_activation(self) -> str:
        """Return the kernels' name for the MLP's activation."""
        return activation_name(self.config.hidden_act)

    def structure(self) -> Structure | None:
        """Describe the model's sizes and kinds of layer to the `cuda` engine's kernels."""
        return Structure(
            layers=self.config.num_hidden_layers,
            heads=self.heads,
            kv_heads=self.heads,
            head_size=self.head_size,
            activation=self.mlp_activation(),
            causal=False,
            norm_type="layer_norm",
            post_norm=True,
            eps=self.body.embeddings.LayerNorm.eps,
        )

    def weights(self, window: int) -> Weights:
        """Name the weights for the kernels, filing each norm with the block that reads its output.

        So the embeddings' norm is "0.norm1", and the last layer's closing norm is "norm".
        """
        embeddings = self.body.embeddings
        weights: Weights = {}
        if positions := embeddings.position_embeddings:
            weights["positions"] = positions.weight[self.first_position :][:window]
        if types := getattr(embeddings, "token_type_embeddings", None):
            weights["types"] = types.weight
        previous_norm = embeddings.LayerNorm
        for index, layer in enumerate(self.layer_modules()):
            weights |= named_weights(f"{index}.norm1", previous_norm)
            weights |= named_weights(f"{index}.qkv", *layer.qkv)
            weights |= named_weights(f"{index}.out", layer.attention_out)
            weights |= named_weights(f"{index}.norm2", layer.attention_norm)
            weights |= named_weights(f"{index}.up", layer.mlp_up)
            weights |= named_weights(f"{index}.down", layer.mlp_down)
            previous_norm = layer.mlp_norm
        return weights | named_weights("norm", previous_norm)


class Roberta(Bert):
    """RoBERTa and XLM-RoBERTa, which number positions from just past the padding token's id."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.first_position = self.config.pad_token_id + 1

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that give the logits. RoBERTa's head has them all, with no pooler."""
        return self.model.classifier.dense, nn.Tanh(), self.model.classifier.out_proj
