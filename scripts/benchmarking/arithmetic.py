"""The arithmetic that a job needs, which gives the limit that rates are set beside."""

from typing import Any

import numpy as np

from benchmarking.timing import Scores
from wayra_core import models
from wayra_core.manifest import Head


def layer_flops(model: Any, head: Head, lengths: Scores) -> float:
    """Of the layers' products and attention, for sequences of these lengths; 0 if unknown."""
    if not (shape := models.family_of(model, head).structure()):
        return 0.0
    config, width = model.config, shape.heads * shape.head_size
    sizes = (getattr(config, name, None) for name in ("intermediate_size", "hidden_dim", "n_inner"))
    inner = next(filter(None, sizes), 4 * config.hidden_size)
    keys_and_values = 2 * config.hidden_size * shape.kv_heads * shape.head_size
    rest = config.hidden_size * (2 * width + (3 if "glu" in shape.activation else 2) * inner)
    # Each score takes a product, its value another, and each of DeBERTa's terms one more.
    products = 2 + len(getattr(config, "pos_att_type", None) or ())
    layers = [
        (keys_and_values + rest) * lengths.sum()
        + products * width * _scores(lengths.astype(float), reach, shape.causal)
        for reach in shape.reach or [0] * shape.layers
    ]
    if not shape.causal and not shape.mean_pooling:  # only the first token is read
        layers[-1] = keys_and_values * lengths.sum() + rest * len(lengths)
    return 2.0 * float(sum(layers))


def _scores(lengths: Scores, reach: int, causal: bool) -> float:
    unseen = np.maximum(lengths - reach, 0) if reach else 0
    return float((np.square(lengths) - np.square(unseen)).sum()) / (2 if causal else 1)
