"""Finding the sentences of the sources that a claim draws on."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.constants import PASSAGE_SIZES
from wayra.protocol.schema import Span
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import WordIndex

_MOST_SENTENCES = 3
_PIECE = re.compile(r"\S(?:.{0,398}\S)?(?!\S)|\S{1,400}", re.DOTALL)
"""Up to 400 characters, so that text without punctuation counts as several sentences."""
_FULL_NAME = re.compile(r"\b(?!(?:The|El|La|Los|Las|Os|As) )[A-ZÀ-Þ]\w++(?: [A-ZÀ-Þ]\w++)++")
_AS_CLOSE = 0.99


class Place(NamedTuple):
    source: int
    span: Span


class Gatherer:
    def __init__(self, sources: dict[int, str]) -> None:
        self._sources = sources
        self.sentences = [
            Place(source, piece.span())
            for source, text in sources.items()
            for each in sentence_spans(text)
            for piece in _PIECE.finditer(text, *each)
        ]
        self._words = WordIndex(map(self.text, self.sentences))

    def text(self, place: Place) -> str:
        return self._sources[place.source][slice(*place.span)]

    def closest(self, claim: str) -> list[Place]:
        """The sentence that has most of the claim's words, and one that has as many, if any."""
        weights = self._weights(self._words.look_up(claim))
        near = np.flatnonzero((weights > 0) & (weights >= _AS_CLOSE * weights.max(initial=0)))
        return [self.sentences[index] for index in near[:2]]

    def gather(self, claim: str) -> list[Place]:
        """The sentence with most of the claim's words, then those with most of the rest.

        Each must repeat one that is already taken, or a full name from a sentence that is. Models
        accept nearly any premise that has all of a claim's words, so without that link, facts
        about different subjects would be joined.
        """
        left = [word for word in self._words.look_up(claim) if word[1]]
        gain = whole = self._weights(left)
        chosen: list[int] = []
        named: list[int] = []
        while gain.any() and len(chosen) < _MOST_SENTENCES:
            chosen.append(int(np.where(gain, gain + whole / 1000, 0).argmax()))
            left = [word for word in left if chosen[-1] not in word[1]]
            for name in _FULL_NAME.findall(self.text(self.sentences[chosen[-1]])):
                holders = [set(each) for _, each in self._words.look_up(name)] or [set()]
                named += holders[0].intersection(*holders)
            gain = self._weights(left)
            unlinked = gain == whole
            unlinked[named] = False
            gain[unlinked] = 0
        places = [self.sentences[index] for index in chosen]
        # Sentences that fit one passage are better read with what stands between them.
        apart = len({each.source for each in places}) > 1
        return places if apart or (chosen and np.ptp(chosen) >= max(PASSAGE_SIZES)) else []

    def _weights(self, words: list[tuple[float, list[int]]]) -> NDArray[np.float64]:
        places = np.array([each for _, holders in words for each in holders], int)
        weights = [weight for weight, holders in words for _ in holders]
        return np.bincount(places, weights, len(self.sentences)).astype(np.float64)
