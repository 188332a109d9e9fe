"""Bringing together the sentences that a claim draws on, when no passage holds them all."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.constants import PASSAGE_SIZES, TEXT_BYTES
from wayra.protocol.schema import Span
from wayra.text.sentences import sentence_spans
from wayra.text.words import WordIndex

_MOST_SENTENCES = 3
_PIECE = re.compile(r"\S(?:.{0,398}\S)?(?!\S)|\S{1,400}", re.DOTALL)
"""Up to 400 characters, so that text without punctuation counts as several sentences."""


@dataclass(frozen=True, slots=True)
class Gathered:
    source: str
    spans: list[Span]
    """The one that has most of the claim's words comes first."""

    @property
    def premise(self) -> str:
        return " ".join(self.source[start:end] for start, end in sorted(self.spans))

    def under(self, passage: Span) -> list[Span]:
        """The spans that a passage of `premise` touches."""
        touched, offset = set(), 0
        for start, end in sorted(self.spans):
            if offset < passage[1] and passage[0] < offset + end - start:
                touched.add(start)
            offset += end - start + 1
        return [span for span in self.spans if span[0] in touched]


class Gatherer:
    def __init__(self, source: str) -> None:
        self._source = source
        # A longer one is about to be refused, and that should not have to wait.
        sentences = sentence_spans(source) if len(source.encode()) <= TEXT_BYTES else []
        self._spans = [
            piece.span() for each in sentences for piece in _PIECE.finditer(source, *each)
        ]
        self._words = WordIndex(source[start:end] for start, end in self._spans)

    def __call__(self, claim: str) -> Gathered | None:
        """Take the sentence with most of the claim's words, then those with most of the rest.

        Each must repeat one that is already taken. Models accept nearly any premise that has all
        of a claim's words, so without that link, facts about different subjects would be joined.
        """
        left = [word for word in self._words.look_up(claim) if word[1]]
        gain = whole = self._weights(left)
        chosen: list[int] = []
        while gain.any() and len(chosen) < _MOST_SENTENCES:
            chosen.append(int(np.where(gain, gain + whole / 1000, 0).argmax()))
            left = [word for word in left if chosen[-1] not in word[1]]
            gain = self._weights(left)
            gain[gain == whole] = 0  # it has none of the words taken
        # Sentences that fit one passage are better read with what stands between them.
        if not chosen or max(chosen) - min(chosen) < max(PASSAGE_SIZES):
            return None
        return Gathered(self._source, [self._spans[index] for index in chosen])

    def _weights(self, words: list[tuple[float, list[int]]]) -> NDArray[np.float64]:
        totals = np.zeros(len(self._spans))
        for weight, holders in words:
            totals[holders] += weight
        return totals
