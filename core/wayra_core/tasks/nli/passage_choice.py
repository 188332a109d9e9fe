"""Chooses which passage of a split premise answers for the whole pair.

A long premise is read in *passages* of a few sentences. Each has the model's probabilities, and a
*relevance* from 0 to 1, which is the share of the hypothesis's words that the passage has.

The *deciding* passage, whose probabilities become the pair's, is the one that best supports the
hypothesis. If the model finds no entailment there, the shortest passage on the hypothesis's subject
decides. Apart from that, a pair may have a *conflicting* passage: a single relevant sentence that
plainly contradicts the hypothesis.
"""

import numpy as np

from wayra_core.arrays import Array

# The merit of a passage as support is its log-odds of entailment, adjusted by these two.
_RELEVANCE_BONUS = 8.0
"""This is enough to settle doubtful cases, and too little to overrule a confident entailment."""
_COST_PER_SENTENCE = 0.1
"""This makes the shorter of two equally good passages the evidence."""

_TIE_TOLERANCE = 0.01
"""Merits this close are equal, and the first wins: a sentence's copies differ only by rounding."""
_MIN_PROBABILITY = 1e-5  # keeps log-odds finite
_ON_SUBJECT_RATIO = 0.75
"""A passage is on the subject if it has this share of the highest relevance in its premise."""

# A conflicting sentence needs nearly the relevance of the most relevant sentence. That
# requirement is kept between a floor and a cap.
_CONFLICT_RELEVANCE_RATIO = 0.9
_CONFLICT_RELEVANCE_FLOOR = 0.1
_CONFLICT_RELEVANCE_CAP = 0.4
_MIN_CONFLICT_PROBABILITY = 0.9


class _ByPair:
    """Reductions over each pair's passages, for arrays that have a value for every passage."""

    def __init__(self, pair: Array) -> None:
        self._pair = pair
        self._first_passages = np.flatnonzero(np.diff(pair, prepend=-1))

    def max(self, values: Array) -> Array:
        """Return for each passage the highest value among the passages of its pair."""
        maxima: Array = np.maximum.reduceat(values, self._first_passages)[self._pair]
        return maxima

    def argmax(self, merit: Array, eligible: Array | bool = True) -> Array:
        """Return for each pair its best eligible passage, or its first if none is eligible."""
        merit = np.where(eligible, merit, -np.inf)
        best = np.flatnonzero(merit >= self.max(merit) - _TIE_TOLERANCE)
        return best.take(best.searchsorted(self._first_passages))


def choose_passages(
    pair: Array, probabilities: Array, relevance: Array, n_sentences: Array
) -> tuple[Array, Array]:
    """Return for each pair the index of its deciding passage, and of its conflicting one or -1.

    Every argument has a row for each passage. `pair` is the index of the passage's pair, and
    counts up from 0. The columns of `probabilities` are entailment, neutral and contradiction.
    """
    by_pair = _ByPair(pair)
    entailment, neutral, contradiction = np.maximum(probabilities, _MIN_PROBABILITY).T
    log_odds = np.log(entailment / (neutral + contradiction))
    merit = log_odds + _RELEVANCE_BONUS * relevance - _COST_PER_SENTENCE * n_sentences
    best_support = by_pair.argmax(merit)
    is_entailed = probabilities[best_support].argmax(axis=1) == 0

    # With no support, the highest entailment says nothing of neutral against contradiction. The
    # shortest passage on the hypothesis's subject does.
    on_subject = relevance >= _ON_SUBJECT_RATIO * by_pair.max(relevance)
    fewest_sentences = -by_pair.max(np.where(on_subject, -n_sentences, -np.inf))
    shortest_on_subject = by_pair.argmax(log_odds, on_subject & (n_sentences == fewest_sentences))
    deciding = np.where(is_entailed, best_support, shortest_on_subject)

    is_sentence = n_sentences == 1
    min_relevance = np.clip(
        _CONFLICT_RELEVANCE_RATIO * by_pair.max(np.where(is_sentence, relevance, 0)),
        _CONFLICT_RELEVANCE_FLOOR,
        _CONFLICT_RELEVANCE_CAP,
    )
    contradicts = contradiction > _MIN_CONFLICT_PROBABILITY
    is_conflict = is_sentence & (relevance >= min_relevance) & contradicts
    conflicting = by_pair.argmax(contradiction + relevance, is_conflict)
    return deciding, np.where(is_conflict[conflicting], conflicting, -1)
