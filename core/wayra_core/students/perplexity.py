"""Perplexity by a student, which estimates its teacher's loss and tokens for each block."""

import math

import numpy as np

from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec

_MOST_LOSS = 30.0  # for a token; far beyond a guess among all the words of any vocabulary


def mean_losses(sums: Array) -> Array:
    """For each text, of all tokens and of the unrepeated ones. It has at least one of either."""
    means: Array = np.minimum(sums[:, 0::2] / np.maximum(sums[:, 1::2], 1), _MOST_LOSS)
    return means


def results(spec: ModelSpec, sizes: Array, sums: Array, unrepeated: bool) -> Tensors:
    mean, some = mean_losses(sums), sizes > 0
    n_tokens = np.clip(sums[:, 1].round(), 1, sizes).astype(np.int64)
    log_likelihood = np.where(some, -mean[:, 0] * n_tokens, 0)
    mean[~some] = np.nan
    return {
        "perplexity": np.exp(mean[:, 0]),
        "unrepeated_perplexity": np.exp(mean[:, 1]) if unrepeated else np.empty(0),
        "log_likelihood": log_likelihood,
        "n_tokens": n_tokens,
        "bits_per_byte": -log_likelihood / np.where(some, sizes * math.log(2), np.nan),
        "truncated": np.zeros(len(sizes), bool),
        "ifd_score": np.empty(0),
        "token_log_probabilities": np.empty(0, np.float32),
    }
