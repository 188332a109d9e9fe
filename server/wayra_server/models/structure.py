"""A model as a description of its layers and one layout of weights. Built folders store both.

    embedding [vocabulary, hidden]      positions [window, hidden]?     types [types, hidden]?
    rotary [window, head_size / 2, 2]?  cosines and sines; dimension i pairs with i + head_size / 2
    after_prefix [vocabulary]?          a language model's log-probabilities for the first token
    N.norm1  N.qkv  N.out  N.norm2  N.up  N.down   for each layer; a gated `up` is gate, then up
    norm, then `head` (absent when tied to the embedding), or `pool` and `classifier`

Those on the last two lines have a `.weight`, `[out, in]` for a matrix, and may have a `.bias`.
"""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Structure:
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    activation: str
    """Of the MLP: `relu`, `gelu`, `gelu_tanh`, or the gated `swiglu`, `geglu` and `geglu_tanh`."""
    causal: bool
    centered: bool
    """LayerNorm rather than RMSNorm."""
    post_norm: bool
    """Whether the residual stream carries each norm's output, as in BERT, rather than its input."""
    eps: float
    qk_norm: bool = False
    """Whether each head's queries and keys pass through `N.q_norm` and `N.k_norm`."""
    reach: Sequence[int] = ()
    """For each layer, how far its sliding attention sees; 0, or no entry, for full attention."""
