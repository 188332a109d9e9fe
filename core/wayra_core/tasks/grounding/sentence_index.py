"""Finds the sentences of an answer's sources that a claim draws on, by the words that they share.

Grounding uses these sentences as a claim's evidence where the model names none, and as further
premises for an NLI model. No model runs here. A shared word weighs more the rarer it is.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayra.protocol.constants import PASSAGE_SIZES
from wayra.protocol.schema import Span
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import WordIndex, WordMatch

_SENTENCE_PART = re.compile(r"\S(?:.{0,398}\S)?(?!\S)|\S{1,400}", re.DOTALL)
"""Matches up to 400 characters, so that text without punctuation counts as several sentences."""
_FULL_NAME = re.compile(r"\b(?!(?:The|El|La|Los|Las|Os|As) )[A-ZÀ-Þ]\w++(?: [A-ZÀ-Þ]\w++)++")
"""Matches two or more capitalized words in a row, of which the first is not an article."""

_MAX_CLOSEST_SENTENCES = 2
_TIE_RATIO = 0.99
"""A sentence ties with the closest one if it has this share of that sentence's overlap."""
_MAX_GATHERED_SENTENCES = 3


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

    def closest(self, claim: str) -> list[SourceSpan]:
        """Return the sentence that has most of the claim's words, or the first two if several tie.

        The list is empty if no sentence has any of the words.
        """
        overlap = self._overlap(self._word_index.look_up(claim))
        best = np.flatnonzero((overlap > 0) & (overlap >= _TIE_RATIO * overlap.max(initial=0)))
        return [self._sentences[index] for index in best[:_MAX_CLOSEST_SENTENCES]]

    def gather(self, claim: str) -> list[SourceSpan]:
        """Return up to three scattered sentences that together cover the claim's words.

        The list is empty if the sentences lie close enough to fit one passage, since they are
        then better read with what stands between them.
        """
        indices = self._cover_greedily(claim)
        if not indices:
            return []
        sentences = [self._sentences[index] for index in indices]
        in_one_source = len({sentence.source for sentence in sentences}) == 1
        if in_one_source and max(indices) - min(indices) < max(PASSAGE_SIZES):
            return []
        return sentences

    def _cover_greedily(self, claim: str) -> list[int]:
        """Choose the sentence with most of the claim's words, then those with most of the rest.

        Each later sentence must be linked to a chosen one, by repeating a word of the claim that
        is already covered, or a full name from a chosen sentence. Models accept nearly any premise
        that has all of a claim's words, so without that link, facts about different subjects
        would be joined.
        """
        uncovered = self._word_index.look_up(claim)
        full_overlap = self._overlap(uncovered)
        gain = full_overlap
        chosen: list[int] = []
        linked_by_name: list[int] = []
        while gain.any() and len(chosen) < _MAX_GATHERED_SENTENCES:
            # Among equal gains, the sentence that has more of the whole claim wins.
            best = int(np.where(gain > 0, gain + full_overlap / 1000, 0).argmax())
            chosen.append(best)
            linked_by_name += self._sentences_sharing_a_name(best)
            uncovered = [(weight, hits) for weight, hits in uncovered if best not in hits]

            gain = self._overlap(uncovered)
            unlinked = gain == full_overlap  # these have none of the covered words
            unlinked[linked_by_name] = False
            gain[unlinked] = 0
        return chosen

    def _sentences_sharing_a_name(self, index: int) -> list[int]:
        """Return the sentences that have all the words of some full name in this sentence."""
        sharing: list[int] = []
        for name in _FULL_NAME.findall(self.text(self._sentences[index])):
            hits_by_word = [set(hits) for _, hits in self._word_index.look_up(name)]
            if hits_by_word:
                sharing += set.intersection(*hits_by_word)
        return sharing

    def _overlap(self, matches: list[WordMatch]) -> NDArray[np.float64]:
        """Return for each sentence the total weight of the matched words that it has."""
        indices = np.array([index for _, hits in matches for index in hits], np.intp)
        weights = [weight for weight, hits in matches for _ in hits]
        return np.bincount(indices, weights, len(self._sentences)).astype(np.float64)
