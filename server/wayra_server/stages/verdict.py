"""Which passage answers for a pair, and which one conflicts with its hypothesis."""

import numpy as np

from wayra_server.arrays import Array


def choose(pair: Array, probabilities: Array, relevance: Array, characters: Array) -> tuple[Array, Array]:
    """For each pair, the index of its deciding passage and of its conflicting one (or -1)."""
    entailment, _, contradiction = probabilities.T
    deciding = _best(pair, entailment)
    conflict = _best(pair, contradiction * relevance)
    return deciding, np.where((contradiction[conflict] > 0.9) & (relevance[conflict] > 0.5), conflict, -1)


def _best(pair: Array, merit: Array) -> Array:
    """The first passage of highest merit in each pair's run."""
    starts = np.flatnonzero(np.diff(pair, prepend=-1))
    tops = np.flatnonzero(merit == np.maximum.reduceat(merit, starts)[pair])
    return tops[tops.searchsorted(starts)]
