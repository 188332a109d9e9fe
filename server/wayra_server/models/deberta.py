"""DeBERTa v2 and v3, whose attention reads relative positions."""

from typing import Any

from torch import Tensor, nn
from transformers.activations import ACT2FN

from wayra_server.models.family import Family


class Deberta(Family):
    def hidden(self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Tensor) -> Tensor:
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

    def classifier(self) -> tuple[Any, Any, Any]:
        return self.model.pooler.dense, ACT2FN[self.config.pooler_hidden_act], self.model.classifier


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
