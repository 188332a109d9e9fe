"""Wayra's attention function for transformers' modules, which is safe in float16 and exports well.

Importing this file registers the function with transformers under the name "wayra", and `use`
switches one model to it. It runs in exported ONNX graphs and in the eager engine. The `cuda`
engine's kernels have their own attention. The function's two settings are kept on the model's
config, which is the only object that transformers lets it reach.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

_IMPLEMENTATION_NAME = "wayra"
_MASKED_SCORE = -1e30
_MAX_SCORES_PER_ROW = 2**27
"""One row of a batch holds at most this many scores at once. Beyond it, heads run in chunks."""


def additive_mask(visible: Tensor) -> Tensor:
    """Turn booleans `[rows, queries, keys]` into a `[rows, 1, queries, keys]` bias for scores."""
    return (~visible[:, None]).float() * _MASKED_SCORE


def use(model: Any, window: int) -> None:
    """Switch `model` to this attention, for rows of up to `window` tokens."""
    model.config.heads_per_chunk = max(_MAX_SCORES_PER_ROW // window**2, 1)
    model.config.fused_attention = False
    model.set_attn_implementation(_IMPLEMENTATION_NAME)


def fuse(model: Any) -> None:
    """Make `model` export ONNX's single Attention node, if all its heads fit in one chunk.

    Call this after `use`, which resets the setting, and only for a model in float32.
    """
    model.config.fused_attention = True


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """Compute attention, with the signature that transformers' `AttentionInterface` requires.

    The inputs are `[rows, heads, width, head_size]` and the output is `[rows, width, heads,
    head_size]`. Scores are computed in float32, because those of Qwen2 overflow float16.
    """
    heads_per_chunk = module.config.heads_per_chunk
    queries_per_key = query.shape[1] // key.shape[1]
    scale = options["scaling"]
    if module.config.fused_attention and query.shape[1] <= heads_per_chunk:
        output = nn.functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=scale, enable_gqa=queries_per_key > 1
        )
        return output.transpose(1, 2).contiguous(), None

    if queries_per_key > 1:
        key = _repeat_heads(key, queries_per_key)
        value = _repeat_heads(value, queries_per_key)
    chunks = [tensor.split(heads_per_chunk, dim=1) for tensor in (query, key, value)]
    outputs = []
    for q, k, v in zip(*chunks, strict=True):
        scores = (q.float() * scale) @ k.float().mT + attention_mask
        outputs.append(nn.functional.softmax(scores, dim=-1).to(v.dtype) @ v)
    return torch.cat(outputs, dim=1).transpose(1, 2).contiguous(), None


def _repeat_heads(tensor: Tensor, copies: int) -> Tensor:
    """Give each query head its own copy of the key or value head that it shares with others."""
    return tensor[:, :, None].expand(-1, -1, copies, -1, -1).flatten(1, 2)


AttentionInterface.register(_IMPLEMENTATION_NAME, _attend)
