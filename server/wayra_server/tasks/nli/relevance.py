"""How much of a hypothesis's wording a passage has.

NLI models often read an unrelated sentence as a contradiction, and now and then as entailment.
Shared words tell the passages that are about the hypothesis from those that are not.
"""

import numpy as np

from wayra.text.words import WordIndex
from wayra_server.arrays import Array
from wayra_server.tasks.nli.passages import Passages


class Relevance:
    def __init__(self, passages: Passages) -> None:
        self._passages, self._words = passages, WordIndex(passages.sentences)

    def __call__(self, hypothesis: str) -> Array:
        """Each passage's share of the hypothesis's words, by weight."""
        passages = self._passages
        found, total = np.zeros(len(passages.first)), 0.0
        for weight, holders in self._words.look_up(hypothesis):
            total += weight
            if holders:
                before = np.bincount(np.add(holders, 1), minlength=self._words.count + 1).cumsum()
                found += weight * (before[passages.last + 1] > before[passages.first])
        return found / (total or 1)
