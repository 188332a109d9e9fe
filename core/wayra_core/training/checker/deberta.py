"""DeBERTa v3's layers with an attention that is quicker to train than transformers' own.

transformers gathers the relative scores of every pair of tokens by index, and the gradient of that
is a scatter in which most pairs collide. Here each token is multiplied by the embedding of every
distance. The pairs' scores are then a strided view of the product, which PyTorch's fused attention
takes as a bias. `models/deberta.py` explains the terms.

`wayra train-checker` calls `logits` in place of the model's own `forward` if `applies_to` its
config. A score has three terms: query times key, the query times a key for the two tokens' distance
("c2p"), and the key times a query for that distance ("p2c").
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_MASKED = -1e4


def applies_to(config: Any) -> bool:
    """Whether a model has the form that all DeBERTa v3 models have."""
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and not getattr(config, "conv_kernel_size", 0)
    )


def logits(model: Any, ids: Tensor, token_types: Tensor, mask: Tensor) -> Tensor:
    """Compute what the token classifier's own `forward` does, except for dropout in attention."""
    body = model.base_model
    encoder = body.encoder
    hidden = body.embeddings(input_ids=ids, token_type_ids=token_types, mask=mask)
    embeddings = encoder.get_rel_embedding()
    buckets = encoder.get_rel_pos(hidden)[0]  # [queries, keys]
    # These are the distances from 1 - width up to width - 1. Both ends are repeated, for alignment.
    by_distance = torch.cat([buckets[0, -1:], buckets[0].flip(0), buckets[1:, 0], buckets[-1:, 0]])
    rows = (by_distance + len(embeddings) // 2).clamp(0, len(embeddings) - 1)
    for layer in encoder.layer:
        context = _attend(layer.attention.self, hidden, embeddings, rows, mask)
        hidden = layer.attention.output(context, hidden)
        hidden = layer.output(layer.intermediate(hidden), hidden)
    result: Tensor = model.classifier(model.dropout(hidden))
    return result


def _attend(
    attention: Any, hidden: Tensor, embeddings: Tensor, rows: Tensor, mask: Tensor
) -> Tensor:
    """Compute one layer's attention. `rows` has the row of `embeddings` for each distance."""

    def by_head(states: Tensor) -> Tensor:
        return torch.unflatten(states, -1, (attention.num_attention_heads, -1)).transpose(-3, -2)

    projections = (attention.query_proj, attention.key_proj, attention.value_proj)
    queries, keys, values = (by_head(project(hidden)) for project in projections)
    scale = (3 * queries.shape[-1]) ** -0.5  # A score has three terms.
    relative_keys = by_head(
        attention.key_proj(embeddings).index_select(0, rows.flip(0)[1:]) * scale
    )
    relative_queries = by_head(attention.query_proj(embeddings).index_select(0, rows[1:]) * scale)

    bias = _by_pair(queries @ relative_keys.mT) + _by_pair(keys @ relative_queries.mT).mT
    bias += (_MASKED * (1 - mask)).to(bias.dtype)[:, None, None, :]
    context = scaled_dot_product_attention(queries, keys, values, bias.contiguous(), scale=scale)
    return context.transpose(1, 2).flatten(2)


def _by_pair(products: Tensor) -> Tensor:
    """View `[..., width, 2 * width]` so that `result[i, j]` is `products[i, width - 1 - i + j]`."""
    products = products.contiguous()
    width = products.shape[-2]
    strides = (*products.stride()[:-2], 2 * width - 1, 1)
    return products.as_strided((*products.shape[:-1], width), strides, width - 1)
