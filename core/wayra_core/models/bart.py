"""BART as a classifier: its decoder reads the text again, and the last token answers."""

from typing import Any

import torch
from torch import Tensor, nn

from wayra_core.models import attention
from wayra_core.models.family import Family


class Bart(Family):
    spare = r"\.version$|^(final_logits_bias$|lm_head\.)"

    def hidden(self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any) -> Tensor:
        """Its own loops number the positions of a row from its start, so they can't be packed."""
        encoder, decoder, whole = self.body.encoder, self.body.decoder, attention.mask(visible)
        encoded = _embedded(encoder, ids, positions)
        for layer in encoder.layers:  # whose own `forward` can't be exported in float16
            mixed = layer.self_attn(encoded, attention_mask=whole)[0]
            encoded = layer.self_attn_layer_norm(encoded + mixed)
            inner = layer.activation_fn(layer.fc1(encoded))
            encoded = layer.final_layer_norm(encoded + layer.fc2(inner))
        before = nn.functional.pad(ids, (1, 0))[:, :-1]
        shifted = torch.where(positions == 0, self.config.decoder_start_token_id, before)
        earlier = attention.mask(visible & (positions[:, :, None] >= positions[:, None, :]))
        hidden = _embedded(decoder, shifted, positions)
        for layer in decoder.layers:
            hidden = layer(hidden, earlier, encoded, encoder_attention_mask=whole, use_cache=False)
        return hidden

    def pooled(self, hidden: Tensor, positions: Tensor, together: Tensor) -> Tensor:
        last = (together * torch.arange(hidden.shape[1], device=hidden.device)).amax(dim=-1)
        return hidden.gather(1, last[..., None].expand_as(hidden))

    def classifier(self) -> tuple[Any, ...]:
        head = self.model.classification_head
        return head.dense, nn.Tanh(), head.out_proj


def _embedded(half: Any, ids: Tensor, positions: Tensor) -> Tensor:
    table = half.embed_positions
    places = nn.functional.embedding(positions + table.offset, table.weight)
    embedded: Tensor = half.layernorm_embedding(half.embed_tokens(ids) + places)
    return embedded
