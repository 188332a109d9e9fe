"""Attention as it is exported, through transformers' interface for other implementations."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

NAME = "wayra"
_UNSEEN = -1e30
_SCORES = 2**27
"""The most that one row holds at once. Past this, its heads take turns."""


def mask(visible: Tensor) -> Tensor:
    """`[rows, width, width]` of booleans, as the mask that `_attend` takes."""
    return (~visible[:, None]).float() * _UNSEEN


def use(model: Any, window: int) -> None:
    model.config.heads_at_once = max(_SCORES // window**2, 1)
    model.config.fused_attention = False
    model.set_attn_implementation(NAME)


def fuse(model: Any) -> None:
    """After any `use`, in float32: export ONNX's own node, if all heads' scores fit at once."""
    model.config.fused_attention = True


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    """Scores are in float32 from the product on: Qwen2's outgrow float16."""
    groups = query.shape[1] // key.shape[1]
    if module.config.fused_attention and query.shape[1] <= module.config.heads_at_once:
        whole = nn.functional.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=options["scaling"], enable_gqa=groups > 1
        )
        return whole.transpose(1, 2).contiguous(), None
    if groups > 1:
        key, value = (
            x[:, :, None].expand(-1, -1, groups, -1, -1).flatten(1, 2) for x in (key, value)
        )
    parts = (x.split(module.config.heads_at_once, dim=1) for x in (query, key, value))
    mixed = []
    for q, k, v in zip(*parts, strict=True):
        scores = (q.float() * options["scaling"]) @ k.float().mT + attention_mask
        mixed.append(nn.functional.softmax(scores, dim=-1).to(v.dtype) @ v)
    return torch.cat(mixed, dim=1).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attend)
