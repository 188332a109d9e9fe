"""How much of a hypothesis's wording a passage has.

NLI models often read an unrelated sentence as a contradiction, and now and then as entailment.
Shared words tell the passages that are about the hypothesis from those that are not.
"""

import math
import re
import unicodedata
from collections import defaultdict

import numpy as np

from wayra_server.arrays import Array
from wayra_server.stages.passages import Passages

_STEM = 5
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the of in on at to for by with from and or but is are was were be been being has
        have had it its he she his her they their them this that these those there as not no s
        el la los las un una unos unas de del al en con por para y o e es son era fue esta estan ha
        han se su sus lo le que hay
        os um uma uns umas do da dos das na nos nas ao aos em com pelo pela ou sao foi estao tem seu
        sua ele ela nao""",
    )
)


class Relevance:
    def __init__(self, passages: Passages) -> None:
        self._passages = passages
        self._sentences_with: dict[str, list[int]] = defaultdict(list)
        for index, sentence in enumerate(passages.sentences):
            for stem in _stems(sentence):
                self._sentences_with[stem].append(index)

    def __call__(self, hypothesis: str) -> Array:
        """Each passage's share of the hypothesis's words, of which rare ones weigh more."""
        passages = self._passages
        count = len(passages.sentences)
        found, total = np.zeros(len(passages.first)), 0.0
        for stem in sorted(_stems(hypothesis)):
            holders = self._sentences_with.get(stem, [])
            weight = math.log(1 + count / max(len(holders), 1))
            total += weight
            if holders:
                before = np.bincount(np.add(holders, 1), minlength=count + 1).cumsum()
                found += weight * (before[passages.last + 1] > before[passages.first])
        return found / (total or 1)


def _stems(text: str) -> set[str]:
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))
    words = set(re.findall(r"\w+", plain)) - _FUNCTION_WORDS
    return {word.removesuffix("s")[:_STEM] for word in words}
