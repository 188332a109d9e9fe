"""The base class of the families that use rotary position embeddings (RoPE).

Those are Llama, Gemma and ModernBERT. The angles come from transformers' own rotary module, so
every kind of RoPE scaling works as long as its frequencies don't change with a text's length. A
model has either one set of RoPE parameters, or a set for each type of layer: "full_attention" and
"sliding_attention".

A *family* adapts transformers' modules of related architectures to Wayra's engines. The *window* is
the most tokens in a sequence, and the tables are for the `cuda` engine's kernels.
"""

from typing import Any

import torch
from torch import Tensor

from wayra_core.models.family import Family, Weights

_TABLE_NAMES = {"full_attention": "rotary", "sliding_attention": "sliding_rotary"}


class RotaryFamily(Family):
    """Reads a model's context length and rotary tables from its transformers modules."""

    def context_length(self) -> int:
        """Return the most tokens for which the rotary frequencies stay fixed.

        LongRoPE switches to other frequencies once a text passes the length of pretraining.
        """
        rope = self.config.rope_parameters
        parameter_sets = [rope] if "rope_type" in rope else rope.values()
        length = super().context_length()
        for parameters in parameter_sets:
            if parameters and parameters["rope_type"] == "longrope":
                length = min(length, parameters["original_max_position_embeddings"])
        return length

    def prepare(self, dtype: torch.dtype, window: int) -> None:
        """Ready the modules to be run or exported, and fix the rotary frequencies as they are.

        The scaled kinds of RoPE check on each call whether a text outgrows the context, and that
        check can't be exported. Marking the module as "default" skips it, and keeps the scaling.
        """
        super().prepare(dtype, window)
        module = self.body.rotary_emb
        if isinstance(module.rope_type, dict):
            module.rope_type = dict.fromkeys(module.rope_type, "default")
        else:
            module.rope_type = "default"

    def rotary_tables(self, window: int) -> Weights:
        """Return the kernels' table "rotary", and "sliding_rotary" if the model needs both."""
        module = self.body.rotary_emb
        if not isinstance(module.rope_type, dict):
            return {"rotary": _cos_sin_table(module, window)}
        tables = {
            _TABLE_NAMES[layer_type]: _cos_sin_table(module, window, layer_type)
            for layer_type in module.rope_type
        }
        if "rotary" not in tables:  # every layer slides
            return {"rotary": tables["sliding_rotary"]}
        return tables


def _cos_sin_table(module: Any, window: int, *layer_type: str) -> Tensor:
    """Return the cosine and sine of each position and frequency: `[window, head_size / 2, 2]`."""
    cos, sin = module(torch.zeros(1), torch.arange(window)[None], *layer_type)
    # transformers repeats the frequencies in both halves of a head, so one half is enough.
    return torch.stack([cos[0], sin[0]], dim=-1).chunk(2, dim=1)[0]
