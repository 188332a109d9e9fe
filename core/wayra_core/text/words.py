"""Which sentences of a text use a hypothesis's words."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_STEM = 5
_WORD, _ACCENT = re.compile(r"\w+"), re.compile("[\u0300-\u036f]")
_PART = re.compile(".{1,128}", re.DOTALL)
"""Normalizing sorts each run of combining marks in quadratic time. No stem needs their order."""
FUNCTION_WORDS = frozenset(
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


class WordIndex:
    def __init__(self, sentences: Iterable[str]) -> None:
        self._sentences_with: dict[str, list[int]] = defaultdict(list)
        self.count = 0
        for sentence in sentences:
            for stem in stems(sentence):
                self._sentences_with[stem].append(self.count)
            self.count += 1

    def look_up(self, hypothesis: str) -> list[tuple[float, list[int]]]:
        """Each word's weight, which is more for a rare one, and the sentences that have it."""
        found = (self._sentences_with.get(stem, []) for stem in sorted(stems(hypothesis)))
        return [(math.log(1 + self.count / max(len(holders), 1)), holders) for holders in found]


def stems(text: str) -> set[str]:
    if not (plain := text.casefold()).isascii():
        parts = (unicodedata.normalize("NFD", part) for part in _PART.findall(plain))
        plain = _ACCENT.sub("", "".join(parts))
    words = _WORD.findall(plain)
    return {word.removesuffix("s")[:_STEM] for word in words if word not in FUNCTION_WORDS}
