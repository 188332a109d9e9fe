"""The texts from which each task makes its probes.

A *probe* is an input for the self-check. A build stores what the reference model gives for each
probe, and the built model must later give the same.
"""

from typing import TYPE_CHECKING

from wayra_core.arrays import ceil_div
from wayra_core.manifest import ModelSpec

if TYPE_CHECKING:  # a student has probes too, and runs where tokenizers is not installed
    from tokenizers import Tokenizer

SHORT_TEXTS = (
    "The wind comes down from the mountains in the afternoon, and the lake turns grey and rough.",
    "El viento baja de la cordillera por la tarde, y los pescadores vuelven temprano al puerto.",
    "O vento desce da serra no fim da tarde, e as crianças soltam pipas à beira da lagoa.",
)
_MIN_LONG_TOKENS = 300
"""This length reaches the wide profile of a TensorRT plan, and several blocks of the kernels."""
_MAX_LONG_TOKENS = 2048
"""A CPU would take too long to compute the reference for a longer text."""


def texts(spec: ModelSpec, tokenizer: "Tokenizer") -> list[str]:
    """Return the short texts, and then one long text.

    If the model has sliding-window attention, the long text is a quarter longer than that window,
    so that the check covers the window's edge. A very wide window goes unchecked.
    """
    long_tokens = _MIN_LONG_TOKENS
    past_sliding_window = spec.sliding_window * 5 // 4
    if past_sliding_window <= _MAX_LONG_TOKENS:
        long_tokens = max(long_tokens, past_sliding_window)
    passage = " ".join(SHORT_TEXTS)
    copies = ceil_div(long_tokens, len(tokenizer.encode(passage)))
    return [*SHORT_TEXTS, " ".join([passage] * copies)]
