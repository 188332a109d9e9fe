"""How a premise is cut into passages."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.constants import PASSAGE_SIZES
from wayra_core.arrays import Array
from wayra_core.pipeline import tokens
from wayra_core.text.sentences import sentence_spans
from wayra_core.text.words import WordIndex

LONGEST_SENTENCE = 96
"""In tokens. A longer one, or text without punctuation, counts as several."""

_TEXTS_AT_ONCE = 4096


@dataclass(frozen=True, slots=True)
class Passages:
    """Each one is tokenized from its own text, so it scores as that text would alone."""

    sentences: list[str]
    words: WordIndex
    first: Array
    last: Array
    """Each passage's first and last sentence."""
    spans: Array
    ids: Array
    """Empty unless they are kept."""
    lengths: Array

    @classmethod
    def cut(cls, tokenizer: Tokenizer, text: str, longest: int, keep_ids: bool = True) -> Self:
        spans = short_sentences(tokenizer, text, longest)
        sizes = sorted({min(size, len(spans)) for size in PASSAGE_SIZES})
        first = np.concatenate([np.arange(len(spans) - size + 1) for size in sizes])
        last = np.concatenate([np.arange(size - 1, len(spans)) for size in sizes])
        runs = np.stack([spans[first, 0], spans[last, 1]], axis=1)
        sentences = [text[start:end] for start, end in spans.tolist()]
        ids, lengths = _encode(tokenizer, text, runs, keep_ids)
        return cls(sentences, WordIndex(sentences), first, last, runs, ids, lengths)

    def relevance(self, hypothesis: str) -> Array:
        """Each passage's share of the hypothesis's words, by weight.

        NLI models often read an unrelated sentence as a contradiction, and now and then as
        entailment. Shared words tell the passages about the hypothesis from the others.
        """
        found, total = np.zeros(len(self.first)), 0.0
        for weight, holders in self.words.look_up(hypothesis):
            total += weight
            if holders:
                before = np.bincount(np.add(holders, 1), minlength=self.words.count + 1).cumsum()
                found += weight * (before[self.last + 1] > before[self.first])
        return found / (total or 1)


def short_sentences(tokenizer: Tokenizer, text: str, longest: int) -> Array:
    done, spans = [], np.array(sentence_spans(text) or [(0, 0)], np.int64)
    while len(spans):
        too_long = (_encode(tokenizer, text, spans, False)[1] > longest) & (
            np.diff(spans)[:, 0] > 1
        )
        done.append(spans[~too_long])
        halves = [_halves(text, start, end) for start, end in spans[too_long].tolist()]
        spans = np.array(halves, np.int64).reshape(-1, 2)
    spans = np.concatenate(done)
    return spans.take(spans[:, 0].argsort(), axis=0)


def _halves(text: str, start: int, end: int) -> tuple[int, int, int, int]:
    """Cut at the last space before the middle, unless that is far from it."""
    middle = (start + end) // 2
    cut = text.rfind(" ", (start + middle) // 2 + 1, middle + 1)
    cut = middle if cut < 0 else cut
    return start, start + len(text[start:cut].rstrip()), end - len(text[cut:end].lstrip()), end


def _encode(tokenizer: Tokenizer, text: str, spans: Array, keep_ids: bool) -> tuple[Array, Array]:
    ids, lengths = [np.zeros(0, np.int32)], []
    for some in np.array_split(spans, -(-len(spans) // _TEXTS_AT_ONCE)):
        found = tokens.encode(tokenizer, [text[start:end] for start, end in some.tolist()])
        ids += [found.ids] * keep_ids
        lengths.append(found.lengths)
    return np.concatenate(ids), np.concatenate(lengths)
