"""The family of DeBERTa v2 and v3, which are BERT with disentangled attention.

Besides query times key, an attention score may have two terms that depend on the distance between
the two tokens: "c2p" (content to position: the query times a key for that distance) and "p2c"
(position to content: the key times a query for that distance). Some v2 models also add a
convolution of the embeddings to the output of the first layer.

`hidden_states` runs transformers' modules on packed rows: `[rows, width]` tensors in which several
sequences may share a row. `structure` and `weights` describe the model to the `cuda` kernels.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from wayra_core.models.bert import Bert
from wayra_core.models.family import Weights, activation_name, cast_output, named_weights
from wayra_core.models.structure import Structure

_MAX_RELATIVE_CONTEXT = 4096
"""The limit for a model with only relative positions, whose memory grows as the window's square."""


class Deberta(Bert):
    """Tells the engines how DeBERTa is built, and where transformers keeps its weights.

    Loading ignores stored weights that match `unused_weights`. The *window* is the most tokens that
    Wayra gives the model in one sequence.
    """

    # Absolute position embeddings belong to pretraining's decoder, unless the config uses them.
    unused_weights = r"^(lm_predictions|mask_predictions|cls)\.|\.position_embeddings\.weight$"

    def unsupported_field(self) -> None:
        """Refuse no field of config.json, whereas BERT refuses positions that are not absolute."""
        return None

    def context_length(self) -> int:
        """Return the most tokens that a sequence may have.

        A model without absolute positions, as every DeBERTa v3 is, can read more than it was
        trained on.
        """
        if self.body.embeddings.position_biased_input:
            return self.trained_length()
        return max(self.trained_length(), _MAX_RELATIVE_CONTEXT)

    def trained_length(self) -> int:
        """Return the length that config.json states, as `max_position_embeddings`."""
        return super().context_length()

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Keep DeBERTa's own attention, but make it compute its scores in float32.

        Queries and keys are widened as they are produced. The probabilities are narrowed again as
        they leave the dropout module, just before they multiply the values.
        """
        for layer in self.body.encoder.layer:
            for name, module in layer.attention.self.named_children():
                if name.endswith(("query_proj", "key_proj")):
                    cast_output(module, torch.float32)
            cast_output(layer.attention.self.dropout, dtype)

    def hidden_states(
        self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any
    ) -> Tensor:
        """Run the layers one by one, since the encoder's loop would convolve across sequences."""
        embedded: Tensor = self.body.embeddings(input_ids=ids, position_ids=positions, **inputs)
        encoder = self.body.encoder
        relative_inputs = {
            "relative_pos": encoder.get_rel_pos(embedded),
            "rel_embeddings": encoder.get_rel_embedding(),
        }
        conv_layer = encoder.conv
        hidden = embedded
        for index, layer in enumerate(encoder.layer):
            hidden = layer(hidden, visible[:, None], **relative_inputs)[0]
            if index == 0 and conv_layer is not None:
                convolved = _convolve_within_sequences(conv_layer.conv, embedded, positions)
                hidden = conv_layer.LayerNorm(hidden + ACT2FN[conv_layer.conv_act](convolved))
        return hidden

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that turn the first token's hidden state into logits, in order."""
        return self.model.pooler.dense, ACT2FN[self.config.pooler_hidden_act], self.model.classifier

    def qkv_projections(self, attention: Any) -> tuple[Any, Any, Any]:
        return attention.query_proj, attention.key_proj, attention.value_proj

    def structure(self) -> Structure | None:
        """Describe the model, or return None for the rare variants that the kernels lack."""
        encoder = self.body.encoder
        bert_structure = super().structure()
        if bert_structure is None or self.body.embeddings.embed_proj:
            return None
        conv_activation = None
        if conv_layer := encoder.conv:
            if conv_layer.conv.groups > 1 or len(encoder.layer) == 1:
                return None
            conv_activation = activation_name(conv_layer.conv_act)
        attention = encoder.layer[0].attention.self
        terms_per_score = 1 + sum(term in attention.pos_att_type for term in ("c2p", "p2c"))
        return replace(
            bert_structure,
            head_size=attention.attention_head_size,
            attention_scale=(terms_per_score * attention.attention_head_size) ** -0.5,
            conv_activation=conv_activation,
            pool_activation=activation_name(self.config.pooler_hidden_act),
        )

    def weights(self, window: int) -> Weights:
        """Add the convolution, and each layer's table of relative keys and queries, to BERT's."""
        encoder = self.body.encoder
        weights = super().weights(window)
        if conv_layer := encoder.conv:
            # The convolution's own norm comes last, so that is the one which layer 1 reads.
            weights |= named_weights("conv_norm", encoder.layer[0].output.LayerNorm)
            weights |= named_weights("1.norm1", conv_layer.LayerNorm)
            weights |= named_weights("conv", conv_layer.conv)
            # From [out, in, taps] to [out, taps * in], which makes it one matrix product.
            weights["conv.weight"] = weights["conv.weight"].mT.flatten(1)
        if encoder.relative_attention:
            embeddings = _embeddings_by_distance(encoder, window)
            for index, layer in enumerate(encoder.layer):
                weights[f"{index}.relative"] = _relative_table(layer.attention.self, embeddings)
        return weights


def _embeddings_by_distance(encoder: Any, window: int) -> Tensor:
    """Return the relative embedding of each distance from `1 - window` to `window - 1`.

    A distance is the query's position minus the key's. Far distances share a bucket, and so a row.
    """
    buckets = encoder.get_rel_pos(torch.zeros(1, window, 1))[0]  # [queries, keys]
    bucket_by_distance = torch.cat([buckets[0].flip(0), buckets[1:, 0]])
    embeddings: Tensor = encoder.get_rel_embedding()
    return embeddings[(bucket_by_distance + len(embeddings) // 2).clamp(0, len(embeddings) - 1)]


def _relative_table(attention: Any, embeddings: Tensor) -> Tensor:
    """Project relative embeddings to keys and then queries, with zeros for a term that is off."""
    prefix = "" if attention.share_att_key else "pos_"
    halves = []
    for term, projection in (("c2p", "key_proj"), ("p2c", "query_proj")):
        if term in attention.pos_att_type:
            halves.append(getattr(attention, prefix + projection)(embeddings))
        else:
            halves.append(torch.zeros(len(embeddings), attention.all_head_size))
    return torch.cat(halves, dim=1)


def _convolve_within_sequences(conv: Any, hidden: Tensor, positions: Tensor) -> Tensor:
    """Apply `conv` along each row one tap at a time, reading zeros beyond a token's sequence."""
    radius = conv.padding[0]
    width = hidden.shape[1]
    padded = nn.functional.pad(hidden, (0, 0, radius, radius))
    # No real token expects this position of a neighbour, so the padding is never read.
    padded_positions = nn.functional.pad(positions, (radius, radius), value=-2 * radius)
    total: Tensor = conv.bias
    for tap in range(2 * radius + 1):
        in_sequence = padded_positions[:, tap : tap + width] == positions + (tap - radius)
        neighbours = (padded[:, tap : tap + width] * in_sequence[..., None]).transpose(1, 2)
        weight = conv.weight[..., tap : tap + 1]
        total = total + nn.functional.conv1d(neighbours, weight, groups=conv.groups).transpose(1, 2)
    return total
