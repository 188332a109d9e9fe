"""Rotary positions, from transformers' module for them."""

from typing import Any

import torch
from torch import Tensor

from wayra_core.models.family import Family, Weights


class RotaryFamily(Family):
    def context(self) -> int:
        """As far as the frequencies are fixed."""
        given = self.config.rope_parameters
        kinds = [given] if "rope_type" in given else filter(None, given.values())
        scaled = (each for each in kinds if each["rope_type"] == "longrope")
        return min([super().context(), *(x["original_max_position_embeddings"] for x in scaled)])

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Scaled kinds check whether a text outgrows the context, which can't be exported."""
        super().prepare(dtype, window)
        rotary = self.body.rotary_emb
        by_layer = isinstance(rotary.rope_type, dict)
        rotary.rope_type = dict.fromkeys(rotary.rope_type, "default") if by_layer else "default"

    def rotary(self, window: int) -> Weights:
        module = self.body.rotary_emb
        if not isinstance(module.rope_type, dict):
            return {"rotary": _table(module, window)}
        names = {"full_attention": "rotary", "sliding_attention": "sliding_rotary"}
        tables = {names[kind]: _table(module, window, kind) for kind in module.rope_type}
        return tables if "rotary" in tables else {"rotary": tables["sliding_rotary"]}


def _table(module: Any, window: int, *layer_type: str) -> Tensor:
    cos, sin = module(torch.zeros(1), torch.arange(window)[None], *layer_type)
    return torch.stack([cos[0], sin[0]], dim=-1).chunk(2, dim=1)[0]
