"""Cuts a long premise into the passages that an NLI model reads one at a time.

A *passage* is a run of consecutive sentences. A premise gets every possible run of each length in
`PASSAGE_SIZES`, so its passages overlap. Grounding also uses `bounded_sentence_spans` from here,
to cut sources for other kinds of model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.constants import PASSAGE_SIZES
from wayra_core.arrays import Array, ceil_div
from wayra_core.pipeline import tokens
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import WordIndex

MAX_SENTENCE_TOKENS = 96
"""A longer sentence, or text without punctuation, counts as several sentences."""

_MAX_TEXTS_PER_BATCH = 4096


@dataclass(frozen=True, slots=True)
class Passages:
    """All the passages of one premise, ordered by their number of sentences and then by position.

    Each passage is tokenized from its own text, so it scores as that text would alone.
    """

    sentences: list[str]
    word_index: WordIndex
    """Says which of the sentences have a given word."""
    first_sentence: Array
    """The index of each passage's first sentence."""
    last_sentence: Array
    """The index of each passage's last sentence."""
    spans: Array
    """`[passages, 2]`: each passage's start and end in the characters of the premise."""
    ids: Array
    """The tokens of all the passages, end to end. It is empty if they were not to be kept."""
    lengths: Array
    """The number of tokens in each passage."""

    @classmethod
    def cut(
        cls, tokenizer: Tokenizer, text: str, max_sentence_tokens: int, keep_ids: bool = True
    ) -> Self:
        """Cut a premise into passages. Without `keep_ids`, their tokens are only counted."""
        sentence_bounds = bounded_sentence_spans(tokenizer, text, max_sentence_tokens)
        sentences = [text[start:end] for start, end in sentence_bounds.tolist()]
        sizes = sorted({min(size, len(sentences)) for size in PASSAGE_SIZES})
        first = np.concatenate([np.arange(len(sentences) - size + 1) for size in sizes])
        last = np.concatenate([np.arange(size - 1, len(sentences)) for size in sizes])
        spans = np.stack([sentence_bounds[first, 0], sentence_bounds[last, 1]], axis=1)
        ids, lengths = _encode_spans(tokenizer, text, spans, keep_ids=keep_ids)
        return cls(
            sentences=sentences,
            word_index=WordIndex(sentences),
            first_sentence=first,
            last_sentence=last,
            spans=spans,
            ids=ids,
            lengths=lengths,
        )

    def relevance(self, hypothesis: str) -> Array:
        """Return the share of the hypothesis's words that each passage has. Rare words weigh more.

        NLI models often read an unrelated sentence as a contradiction, and now and then as
        entailment. Shared words tell the passages about the hypothesis from the others.
        """
        matched_weight = np.zeros(len(self.spans))
        total_weight = 0.0
        for weight, sentences in self.word_index.look_up(hypothesis):
            total_weight += weight
            if sentences:
                # `hits_before[i]` counts the sentences before sentence `i` that have the word.
                hits = np.bincount(np.add(sentences, 1), minlength=len(self.sentences) + 1)
                hits_before = hits.cumsum()
                has_word = hits_before[self.last_sentence + 1] > hits_before[self.first_sentence]
                matched_weight += weight * has_word
        if total_weight:
            matched_weight /= total_weight
        return matched_weight


def bounded_sentence_spans(tokenizer: Tokenizer, text: str, max_tokens: int) -> Array:
    """Return the text's sentences as `[sentences, 2]` spans, halving any of over `max_tokens`.

    A single character is never halved. A blank text gives one empty sentence.
    """
    pending = np.array(sentence_spans(text) or [(0, 0)], np.int64)
    accepted = []
    while len(pending):
        _, n_tokens = _encode_spans(tokenizer, text, pending, keep_ids=False)
        n_characters = pending[:, 1] - pending[:, 0]
        too_long = (n_tokens > max_tokens) & (n_characters > 1)
        accepted.append(pending[~too_long])
        halves = [_halve(text, start, end) for start, end in pending[too_long].tolist()]
        pending = np.array(halves, np.int64).reshape(-1, 2)
    spans = np.concatenate(accepted)
    in_order: Array = spans[spans[:, 0].argsort()]
    return in_order


def _halve(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """Cut a span in two at the last space of its second quarter, or else at its middle."""
    middle = (start + end) // 2
    quarter = (start + middle) // 2
    cut = text.rfind(" ", quarter + 1, middle + 1)
    if cut < 0:
        cut = middle
    left_end = start + len(text[start:cut].rstrip())
    right_start = end - len(text[cut:end].lstrip())
    return [(start, left_end), (right_start, end)]


def _encode_spans(
    tokenizer: Tokenizer, text: str, spans: Array, *, keep_ids: bool
) -> tuple[Array, Array]:
    """Tokenize each span alone, and return the ids (if they are kept) and each span's length."""
    ids = [np.zeros(0, np.int32)]
    lengths = []
    for batch in np.array_split(spans, ceil_div(len(spans), _MAX_TEXTS_PER_BATCH)):
        encoded = tokens.encode(tokenizer, [text[start:end] for start, end in batch.tolist()])
        if keep_ids:
            ids.append(encoded.ids)
        lengths.append(encoded.lengths)
    return np.concatenate(ids), np.concatenate(lengths)
