"""The one description of a transformer that the `cuda` engine's kernels run, whatever its family.

It has two parts: a `Structure`, and weights under the names below. A built folder stores both, so
a change to either needs a migration in `engines/cuda/weights.py`.

The *window* is the most tokens in a sequence. The *residual stream* is the hidden state to which
each block (an attention or an MLP) adds its output. A question mark means that a name is optional,
and N is a layer's index.

Tables:

    embedding        [vocabulary, hidden]
    positions?       [window, hidden]            Learned position embeddings.
    types?           [token types, hidden]       Token type embeddings.
    rotary?          [window, head_size / 2, 2]  Cosines and sines. Dimension i of a head rotates
                                                 with dimension i + head_size / 2.
    sliding_rotary?  the same                    For sliding layers that have their own angles.
    after_prefix?    [vocabulary]                A language model's log-probabilities for the
                                                 first token of a text.
    N.relative?      [2 * window - 1, 2 * heads * head_size]
                                                 DeBERTa's relative keys and then queries, by the
                                                 query's position minus the key's.

Modules, each of which has a `.weight` (`[out, in]` for a matrix) and may have a `.bias`:

    N.norm1?                   The norm before attention.
    N.qkv, N.out               Attention's projections.
    N.q_norm?, N.k_norm?       Norms of each query head and key head, before it is rotated.
    N.norm2                    The norm before the MLP.
    N.up, N.down               The MLP. A gated `up` has the gate's rows first.
    N.out_norm?, N.down_norm?  Norms of a block's output, before it is added to the stream.
    conv?, conv_norm?          A convolution `[hidden, taps * hidden]` of layer 0's input. It is
                               added to layer 0's output, after that has passed `conv_norm`.
    norm                       The final norm.
    head?                      A language model's output matrix, unless that is `embedding`.
    pool?, pool_norm?          A classifier's dense layer, and the norm after its activation.
    classifier?                A classifier's projection to logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

NormType = Literal["layer_norm", "rms_norm"]


@dataclass(frozen=True)
class Structure:
    """The sizes of a transformer, and the choices in which architectures differ."""

    layers: int
    heads: int
    kv_heads: int
    head_size: int
    activation: str
    """The MLP's activation, such as "relu", "gelu" or "gelu_tanh".

    The gated ones are "swiglu", "geglu" and "geglu_tanh".
    """
    causal: bool
    """Whether this is a language model, whose tokens see only earlier ones, or an encoder."""
    norm_type: NormType
    post_norm: bool
    """Whether the residual stream carries each norm's output, as in BERT, rather than its input."""
    eps: float
    """The epsilon of every norm."""
    qk_norm: bool = False
    """Whether each head's queries and keys pass through `N.q_norm` and `N.k_norm`."""
    sliding_windows: Sequence[int] = ()
    """For each layer, a token sees only those that are fewer than this many positions away.

    An entry of 0, or an empty sequence, means that there is no limit.
    """
    attention_scale: float | None = None
    """The factor for attention scores. None means one over the square root of the head size."""
    embedding_scale: float = 1.0
    """The factor for the token embeddings."""
    stream_scale: float = 1.0
    """A factor that keeps the stream within float16. It changes no result, since norms undo it."""
    conv_activation: str | None = None
    """The activation after `conv`, or None if the model has no convolution."""
    mean_pooling: bool = False
    """Whether a classifier reads the mean of a sequence's tokens, rather than the first token."""
    pool_activation: str = "tanh"
    """The activation after `pool`."""
    per_token: bool = False
    """Whether a classifier labels every token, rather than the whole sequence."""
