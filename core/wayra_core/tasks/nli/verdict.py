"""Which passage answers for a pair, and which one conflicts with its hypothesis."""

import numpy as np

from wayra_core.arrays import Array

_RELEVANCE_WEIGHT = 8.0
"""In log-odds. Enough to settle doubtful cases, too little to overrule a confident entailment."""
_SENTENCE_COST = 0.1  # so that the shorter of two equally good passages is the evidence
_ROUNDING = 0.01
"""Merits this close are equal, and the first wins: a sentence's copies differ only by rounding."""
_NEAR = 0.75
"""Of the highest relevance in the premise."""
_PLAIN_CONTRADICTION = 0.9
_ON_TOPIC, _BARELY_ON_TOPIC, _NEAREST = 0.4, 0.1, 0.9


def choose(
    pair: Array, probabilities: Array, relevance: Array, sentences: Array
) -> tuple[Array, Array]:
    """For each pair, the index of its deciding passage and of its conflicting one (or -1).

    The arguments have a row for each passage, in the order of `pair`.
    """
    starts = np.flatnonzero(np.diff(pair, prepend=-1))

    def highest(values: Array) -> Array:
        tops: Array = np.maximum.reduceat(values, starts)[pair]
        return tops

    def best(merit: Array, among: Array | bool = True) -> Array:
        merit = np.where(among, merit, -np.inf)
        tops = np.flatnonzero(merit >= highest(merit) - _ROUNDING)
        return tops.take(tops.searchsorted(starts))

    entailment, neutral, contradiction = np.maximum(probabilities, 1e-5).T
    odds = np.log(entailment / (neutral + contradiction))
    supporting = best(odds + _RELEVANCE_WEIGHT * relevance - _SENTENCE_COST * sentences)

    # With no support, the highest entailment says nothing of neutral against contradiction. The
    # shortest passage on the hypothesis's subject does.
    near = relevance >= _NEAR * highest(relevance)
    shortest = -highest(np.where(near, -sentences, -np.inf))
    nearest = best(odds, near & (sentences == shortest))
    deciding = np.where(probabilities[supporting].argmax(axis=1) == 0, supporting, nearest)

    single = sentences == 1
    bar = np.clip(_NEAREST * highest(relevance * single), _BARELY_ON_TOPIC, _ON_TOPIC)
    conflicting = single & (relevance >= bar) & (contradiction > _PLAIN_CONTRADICTION)
    conflict = best(contradiction + relevance, conflicting)
    return deciding, np.where(conflicting[conflict], conflict, -1)
