"""Finds the sentences of a text that use the words of a hypothesis or a claim.

NLI and grounding use this word overlap to tell which sentences are about a claim's subject. Words
are compared by their *stems*: the first five letters, without case, accents or a plural "s". That
is crude, but serves English, Spanish and Portuguese alike. Function words are ignored.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_STEM_CHARACTERS = 5
_WORD = re.compile(r"\w+")
_COMBINING_ACCENT = re.compile("[\u0300-\u036f]")
_NORMALIZATION_CHUNK = re.compile(".{1,128}", re.DOTALL)
"""Text is normalized in chunks, since that sorts each run of combining marks in quadratic time.

No stem depends on the order of the marks.
"""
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

WordMatch = tuple[float, list[int]]
"""A word's weight, and the indices of the sentences that have the word."""


class WordIndex:
    """An inverted index from stems to the sentences that have them."""

    def __init__(self, sentences: Iterable[str]) -> None:
        self._sentences_with: dict[str, list[int]] = defaultdict(list)
        self.n_sentences = 0
        for sentence in sentences:
            for stem in stems(sentence):
                self._sentences_with[stem].append(self.n_sentences)
            self.n_sentences += 1

    def look_up(self, query: str) -> list[WordMatch]:
        """Return a match for each distinct stem of the query, even if no sentence has the stem.

        The weight is the stem's inverse document frequency, so a rare word counts for more.
        """
        matches = []
        for stem in sorted(stems(query)):  # a fixed order, so that sums of weights round alike
            sentences = self._sentences_with.get(stem, [])
            weight = math.log(1 + self.n_sentences / max(len(sentences), 1))
            matches.append((weight, sentences))
        return matches


def stems(text: str) -> set[str]:
    """Return the stems of the text's words: "Las estaciones" gives `{"estac"}`."""
    folded = text.casefold()
    if not folded.isascii():
        chunks = _NORMALIZATION_CHUNK.findall(folded)
        decomposed = "".join(unicodedata.normalize("NFD", chunk) for chunk in chunks)
        folded = _COMBINING_ACCENT.sub("", decomposed)
    return {
        word.removesuffix("s")[:_STEM_CHARACTERS]
        for word in _WORD.findall(folded)
        if word not in FUNCTION_WORDS
    }
