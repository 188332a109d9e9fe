"""DeBERTa v2 and v3, whose attention reads relative positions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

from wayra_core.models.bert import Bert
from wayra_core.models.family import Weights, activation, cast_output, joined
from wayra_core.models.structure import Structure


class Deberta(Bert):
    # The positions are those of pretraining's decoder, unless the config has them read.
    spare = r"^(lm_predictions|mask_predictions|cls)\.|\.position_embeddings\.weight$"

    def unsupported(self) -> None:
        return None

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """It has attention of its own, whose scores are made float32 by their factors."""
        for layer in self.body.encoder.layer:
            for name, module in layer.attention.self.named_children():
                if name.endswith(("query_proj", "key_proj")):
                    cast_output(module, torch.float32)
            cast_output(layer.attention.self.dropout, dtype)

    def hidden(self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any) -> Tensor:
        """Its encoder's own loop can't give the convolution of v2 models a mask for packed rows."""
        embedded: Tensor = self.body.embeddings(input_ids=ids, position_ids=positions, **inputs)
        encoder, hidden = self.body.encoder, embedded
        relative = {
            "relative_pos": encoder.get_rel_pos(hidden),
            "rel_embeddings": encoder.get_rel_embedding(),
        }
        for number, layer in enumerate(encoder.layer):
            hidden = layer(hidden, visible[:, None], **relative)[0]
            if number == 0 and (block := encoder.conv) is not None:
                mixed = _convolve_within_sequences(block.conv, embedded, positions)
                hidden = block.LayerNorm(hidden + ACT2FN[block.conv_act](mixed))
        return hidden

    def classifier(self) -> tuple[Any, ...]:
        return self.model.pooler.dense, ACT2FN[self.config.pooler_hidden_act], self.model.classifier

    def projections(self, attention: Any) -> tuple[Any, Any, Any]:
        return attention.query_proj, attention.key_proj, attention.value_proj

    def structure(self) -> Structure | None:
        encoder, plain = self.body.encoder, super().structure()
        block, attention = encoder.conv, encoder.layer[0].attention.self
        odd_convolution = block and (block.conv.groups > 1 or len(encoder.layer) == 1)
        if not plain or odd_convolution or self.body.embeddings.embed_proj:
            return None
        terms = 1 + sum(kind in attention.pos_att_type for kind in ("c2p", "p2c"))
        return replace(
            plain,
            head_size=attention.attention_head_size,
            attention_scale=(terms * attention.attention_head_size) ** -0.5,
            conv_activation=block and activation(block.conv_act),
            pool_activation=activation(self.config.pooler_hidden_act),
        )

    def weights(self, window: int) -> Weights:
        encoder, weights = self.body.encoder, super().weights(window)
        if block := encoder.conv:
            weights |= joined("conv_norm", encoder.layer[0].output.LayerNorm)
            weights |= joined("1.norm1", block.LayerNorm) | joined("conv", block.conv)
            weights["conv.weight"] = weights["conv.weight"].mT.flatten(1)
        if encoder.relative_attention:
            buckets = encoder.get_rel_pos(torch.zeros(1, window, 1))[0]
            by_distance = torch.cat([buckets[0].flip(0), buckets[1:, 0]])
            embeddings = encoder.get_rel_embedding()
            rows = embeddings[(by_distance + len(embeddings) // 2).clamp(0, len(embeddings) - 1)]
            for n, layer in enumerate(encoder.layer):
                weights[f"{n}.relative"] = _projected(layer.attention.self, rows)
        return weights


def _projected(attention: Any, embeddings: Tensor) -> Tensor:
    """Keys, then queries. A term that the model leaves out has zeros."""
    prefix = "" if attention.share_att_key else "pos_"
    parts = [
        getattr(attention, prefix + name)(embeddings)
        if term in attention.pos_att_type
        else torch.zeros(len(embeddings), attention.all_head_size)
        for term, name in (("c2p", "key_proj"), ("p2c", "query_proj"))
    ]
    return torch.cat(parts, dim=1)


def _convolve_within_sequences(conv: Any, hidden: Tensor, positions: Tensor) -> Tensor:
    reach, width = conv.padding[0], hidden.shape[1]
    padded = nn.functional.pad(hidden, (0, 0, reach, reach))
    padded_positions = nn.functional.pad(positions, (reach, reach), value=-2 * reach)
    total: Tensor = conv.bias
    for tap in range(2 * reach + 1):
        inside = padded_positions[:, tap : tap + width] == positions + (tap - reach)
        neighbours = (padded[:, tap : tap + width] * inside[..., None]).transpose(1, 2)
        weight = conv.weight[..., tap : tap + 1]
        total = total + nn.functional.conv1d(neighbours, weight, groups=conv.groups).transpose(1, 2)
    return total
