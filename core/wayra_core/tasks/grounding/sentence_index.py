"""Finds the sentences of an answer's sources that a claim draws on, by the words that they share.

Grounding gives such a sentence as a claim's evidence where the model names none. No model runs
here. A shared word weighs more the rarer it is.
"""

import re
from typing import NamedTuple

import numpy as np

from wayra.protocol.schema import Span
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import WordIndex

_SENTENCE_PART = re.compile(r"\S(?:.{0,398}\S)?(?!\S)|\S{1,400}", re.DOTALL)
"""Matches up to 400 characters, so that text without punctuation counts as several sentences."""


class SourceSpan(NamedTuple):
    """A span of characters in the source that has this index."""

    source: int
    span: Span


class SentenceIndex:
    """The sentences of all the sources, searchable by their words."""

    def __init__(self, sources: dict[int, str]) -> None:
        self._sources = sources
        self._sentences: list[SourceSpan] = []
        for source, text in sources.items():
            for start, end in sentence_spans(text):
                parts = _SENTENCE_PART.finditer(text, start, end)
                self._sentences += [SourceSpan(source, part.span()) for part in parts]
        self._word_index = WordIndex(map(self.text, self._sentences))

    def text(self, sentence: SourceSpan) -> str:
        """Return the text under a span."""
        start, end = sentence.span
        return self._sources[sentence.source][start:end]

    def closest(self, claim: str) -> SourceSpan | None:
        """Return the first sentence that has most of the claim's words, if any has one."""
        overlap = np.zeros(len(self._sentences))
        for weight, sentences in self._word_index.look_up(claim):
            overlap[sentences] += weight
        return self._sentences[int(overlap.argmax())] if overlap.any() else None
