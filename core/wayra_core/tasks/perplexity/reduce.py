"""Turns a language model's log-probabilities into the perplexity results of each item.

The log-probabilities are those of all the request's scored tokens, item after item. The *layout*
is a table with a row for each item: its number of scored tokens, their size in bytes, whether the
item was truncated, and the flags below. If the caller asked for
`unrepeated_perplexity`, further rows say which tokens repeat earlier ones. If the caller asked for
`ifd`, each item also has a row for its texts alone, whose log-probabilities follow all the others.

IFD is instruction-following difficulty: a text's mean loss after its context, over its mean loss
*alone*, without the context.
"""

import math

import numpy as np

from wayra.protocol.schema import FINGERPRINT
from wayra_core.arrays import Array, Tensors, starts_of
from wayra_core.manifest import ModelSpec
from wayra_core.tasks.perplexity import repeats

LAYOUT_COLUMNS = 4
WANTS_DETAIL = 1
"""This flag says that the caller wants each token's log-probability."""
IS_CHAT = 2
"""This flag says that the scores depend on the chat template, which the answer then identifies."""
IS_ALONE = 4
"""This flag marks the row of an item's texts alone, which `difficulty.py` describes."""
HAS_NO_CONTEXT = 8
"""This flag of such a row says that nothing precedes the item's text, so it was read only once."""


def reduce_log_probabilities(spec: ModelSpec, layout: Array, log_probabilities: Array) -> Tensors:
    """Return each item's results. With no tokens, its log-likelihood is 0 and its means are NaN."""
    layout, is_repeat = repeats.split_from_layout(layout)
    is_alone = (layout[:, -1] & IS_ALONE) > 0
    layout, alone_rows = layout[~is_alone], layout[is_alone]
    n_tokens, n_bytes, truncated, flags = layout.T
    log_probabilities, log_probabilities_alone = np.split(log_probabilities, [n_tokens.sum()])
    has_tokens = n_tokens > 0
    starts = starts_of(n_tokens)[has_tokens]  # `reduceat` can't sum an empty run

    log_likelihood = np.zeros(len(layout))
    log_likelihood[has_tokens] = np.add.reduceat(log_probabilities, starts, dtype=np.float64)
    mean_loss = -log_likelihood / np.where(has_tokens, n_tokens, np.nan)
    has_bytes = has_tokens & (n_bytes > 0)
    bits_per_byte = -log_likelihood / np.where(has_bytes, n_bytes * math.log(2), np.nan)

    if is_repeat is None:
        unrepeated_perplexity = np.empty(0)
    else:
        is_new = ~is_repeat[: len(log_probabilities)]
        totals = np.add.reduceat(log_probabilities * is_new, starts, dtype=np.float64)
        n_new = np.add.reduceat(is_new, starts, dtype=np.float64)
        unrepeated_perplexity = np.full(len(layout), np.nan)
        unrepeated_perplexity[has_tokens] = np.exp(-totals / n_new)

    token_detail = log_probabilities if (flags & WANTS_DETAIL).any() else log_probabilities[:0]
    results = {
        "unrepeated_perplexity": unrepeated_perplexity,
        "ifd_score": _ifd(mean_loss, alone_rows, log_probabilities_alone),
        "perplexity": np.exp(mean_loss),
        "log_likelihood": log_likelihood,
        "n_tokens": n_tokens,
        "bits_per_byte": bits_per_byte,
        "truncated": truncated.astype(bool),
        "token_log_probabilities": token_detail,
    }
    if (flags & IS_CHAT).any() and (fingerprint := spec.chat_fingerprint):
        results[FINGERPRINT.name] = np.frombuffer(bytes.fromhex(fingerprint), np.uint8)
    return results


def _ifd(mean_loss: Array, alone_rows: Array, log_probabilities_alone: Array) -> Array:
    """Divide each item's mean loss by that of its texts alone. It is empty unless asked for."""
    if not len(alone_rows):
        return np.empty(0)
    n_tokens, *_, flags = alone_rows.T
    items = np.arange(len(n_tokens)).repeat(n_tokens)
    loss_alone = -np.bincount(items, log_probabilities_alone, len(n_tokens))
    mean_loss_alone = loss_alone / np.where(loss_alone > 0, n_tokens, np.nan)
    ifd: Array = mean_loss / mean_loss_alone
    ifd[((flags & HAS_NO_CONTEXT) > 0) & ~np.isnan(mean_loss)] = 1
    return ifd
