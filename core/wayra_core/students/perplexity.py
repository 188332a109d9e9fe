"""The results of the `perplexity` task, from a student's sums.

A text's four sums are estimates of its teacher's loss and tokens, and of the same without repeats.
"""

import math

import numpy as np

from wayra_core.arrays import Array, Tensors

_MAX_MEAN_LOSS = 30.0
"""This loss for a token is far beyond a guess among all the words of any vocabulary."""


def mean_losses(sums: Array) -> Array:
    """Return `[texts, 2]`: the mean loss of all of a text's tokens, and of its unrepeated ones."""
    means: Array = np.minimum(sums[:, 0::2] / np.maximum(sums[:, 1::2], 1), _MAX_MEAN_LOSS)
    return means


def results(sums: Array, sizes: Array, unrepeated: bool) -> Tensors:
    """Make the results of texts that have `sizes` bytes.

    An empty text has no perplexity, no tokens and a log-likelihood of 0, as for any model. A text
    that the student can't score has no tokens either, and its log-likelihood is NaN.
    """
    has_score = sums[:, 1] > 0  # this is false for NaN too
    means = np.where(has_score[:, None], mean_losses(sums), np.nan)
    n_tokens = np.where(has_score, np.clip(sums[:, 1].round(), 1, sizes), 0).astype(np.int64)
    log_likelihood = np.where(sizes > 0, -means[:, 0] * n_tokens, 0)
    return {
        "perplexity": np.exp(means[:, 0]),
        "log_likelihood": log_likelihood,
        "n_tokens": n_tokens,
        "bits_per_byte": -log_likelihood / np.where(has_score, sizes * math.log(2), np.nan),
        "truncated": np.zeros(len(sizes), bool),
        "unrepeated_perplexity": np.exp(means[:, 1]) if unrepeated else np.empty(0),
        "ifd_score": np.empty(0),
        "token_log_probabilities": np.empty(0, np.float32),
        "token_spans": np.empty((0, 2), np.int64),
    }
