"""Counts the floating-point operations that a model's layers need for a set of sequences.

The throughput benchmark divides the machine's rate on a large matrix product by this count. That
gives the fastest rate that any engine could reach, which is reported beside the measured ones.
"""

from typing import Any

import numpy as np

from benchmarking.timing import Scores
from wayra_core import models
from wayra_core.manifest import Head


def layer_flops(model: Any, head: Head, lengths: Scores) -> float:
    """Return the FLOPs of the layers' matrix products and attention, without the model's head.

    `model` is a transformers model, and `lengths` has the tokens of each sequence. The result is 0
    for an architecture whose layers Wayra can't describe.
    """
    structure = models.family_of(model, head).structure()
    if structure is None:
        return 0.0
    config = model.config
    attention_width = structure.heads * structure.head_size
    mlp_matrices = 3 if "glu" in structure.activation else 2
    # A token takes one multiply-add for each weight of a layer.
    kv_weights = 2 * config.hidden_size * structure.kv_heads * structure.head_size
    other_weights = config.hidden_size * (2 * attention_width + mlp_matrices * _mlp_size(config))
    # Each score takes a dot product, its value another, and each of DeBERTa's terms one more.
    products_per_score = 2 + len(getattr(config, "pos_att_type", None) or ())

    multiply_adds = []
    for sliding_window in structure.sliding_windows or [0] * structure.layers:
        scores = _count_scores(lengths.astype(float), sliding_window, structure.causal)
        projections = (kv_weights + other_weights) * lengths.sum()
        multiply_adds.append(projections + products_per_score * attention_width * scores)
    if not structure.causal and not structure.mean_pooling:
        # The classifier reads only first tokens, so the others need just their keys and values.
        multiply_adds[-1] = kv_weights * lengths.sum() + other_weights * len(lengths)
    return 2.0 * float(sum(multiply_adds))


def _mlp_size(config: Any) -> int:
    """Return the MLP's inner width, for which architectures have different fields."""
    for field in ("intermediate_size", "hidden_dim", "n_inner"):
        if size := getattr(config, field, None):
            return int(size)
    return 4 * int(config.hidden_size)


def _count_scores(lengths: Scores, sliding_window: int, causal: bool) -> float:
    """Return about how many pairs of tokens see each other. A window of 0 sets no limit."""
    beyond_window = np.maximum(lengths - sliding_window, 0) if sliding_window else 0
    pairs = float((np.square(lengths) - np.square(beyond_window)).sum())
    return pairs / 2 if causal else pairs
