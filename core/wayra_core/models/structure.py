"""A model as a description of its layers and one layout of weights. Built folders store both.

    embedding [vocabulary, hidden]      positions [window, hidden]?     types [types, hidden]?
    rotary [window, head_size / 2, 2]?  cosines and sines; dimension i pairs with i + head_size / 2
    sliding_rotary?                     the same, where sliding layers have their own
    after_prefix [vocabulary]?          a language model's log-probabilities for the first token
    N.relative [2 window - 1, 2 heads head_size]?   by query's place less key's: keys, then queries

    N.norm1?  N.qkv  N.out  N.norm2  N.up  N.down   for each layer; a gated `up` is gate, then up
    N.q_norm?  N.k_norm?                of each head, before it is rotated
    N.out_norm?  N.down_norm?           of a block's output, before it joins the stream
    conv [hidden, taps hidden]?  conv_norm?   `conv` of layer 0's input joins its normed output
    norm, then `head` (absent when tied to the embedding), or `pool`?, `pool_norm`?, `classifier`

Those in the second group have a `.weight`, `[out, in]` for a matrix, and may have a `.bias`.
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
    """For each layer, the distance that its attention stops short of; 0, or none, for no limit."""
    attention_scale: float | None = None
    """Of the scores, if it is not one over the root of the head size."""
    embedding_scale: float = 1.0
    stream_scale: float = 1.0
    """What keeps the stream within float16. It changes no result, since norms undo it."""
    conv_activation: str | None = None
    mean_pooling: bool = False
    """Whether a classifier reads the mean of a sequence's tokens, rather than the first."""
    pool_activation: str = "tanh"
    per_token: bool = False
    """Whether a classifier reads every token by itself."""
