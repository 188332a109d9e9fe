"""The family of BART as a classifier of texts, such as bart-large-mnli.

The encoder reads the text, the decoder reads it again shifted by one token, and the classifier
reads the decoder's output at the last token. The `cuda` engine has no kernels for an
encoder-decoder, so this family gives no `structure` and always runs through these modules.

Inputs are packed rows: `[rows, width]` tensors in which several sequences may share a row, with
positions that restart at 0 for each sequence.
"""

from typing import Any

import torch
from torch import Tensor, nn

from wayra_core.models import attention
from wayra_core.models.family import Family


class Bart(Family):
    """Tells the engines how BART is built, and where transformers keeps its weights."""

    unused_weights = r"\.version$|^(final_logits_bias$|lm_head\.)"
    """Stored weights that match this pattern are not needed, and loading ignores them."""

    def hidden_states(
        self, ids: Tensor, positions: Tensor, visible: Tensor, **inputs: Any
    ) -> Tensor:
        """Run the encoder and the decoder layer by layer, and return the decoder's output.

        BART's own loops number positions from the start of a row, so they can't take packed rows.

        `visible[row, query, key]` says whether one token may attend to another.
        """
        encoder, decoder = self.body.encoder, self.body.decoder
        full_mask = attention.additive_mask(visible)
        encoded = _embed(encoder, ids, positions)
        for layer in encoder.layers:
            # This repeats the layer's own `forward`, which can't be exported in float16.
            attended = layer.self_attn(encoded, attention_mask=full_mask)[0]
            encoded = layer.self_attn_layer_norm(encoded + attended)
            intermediate = layer.activation_fn(layer.fc1(encoded))
            encoded = layer.final_layer_norm(encoded + layer.fc2(intermediate))

        previous_ids = nn.functional.pad(ids, (1, 0))[:, :-1]
        decoder_ids = torch.where(positions == 0, self.config.decoder_start_token_id, previous_ids)
        is_not_later = positions[:, :, None] >= positions[:, None, :]
        causal_mask = attention.additive_mask(visible & is_not_later)
        hidden = _embed(decoder, decoder_ids, positions)
        for layer in decoder.layers:
            hidden = layer(
                hidden, causal_mask, encoded, encoder_attention_mask=full_mask, use_cache=False
            )
        return hidden

    def pool(self, hidden: Tensor, same_sequence: Tensor) -> Tensor:
        """Give every token the hidden state of the last token of its sequence."""
        columns = torch.arange(hidden.shape[1], device=hidden.device)
        last_column = (same_sequence * columns).amax(dim=-1)
        return hidden.gather(1, last_column[..., None].expand_as(hidden))

    def classifier(self) -> tuple[Any, ...]:
        """Return the modules that turn a pooled hidden state into logits, in order."""
        head = self.model.classification_head
        return head.dense, nn.Tanh(), head.out_proj


def _embed(stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
    """Compute the input of the first layer of `stack`, which is the encoder or the decoder."""
    table = stack.embed_positions
    position_embeddings = nn.functional.embedding(positions + table.offset, table.weight)
    embedded: Tensor = stack.layernorm_embedding(stack.embed_tokens(ids) + position_embeddings)
    return embedded
