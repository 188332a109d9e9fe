"""Texts to token ids, as arrays."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import AnyStr

import numpy as np
from tokenizers import Tokenizer

from wayra_core.arrays import Array, starts_of
from wayra_core.pipeline import pieces

FILE = "tokenizer.json"
HIDDEN = " (special)"
"""Follows the name of a Unigram model's special piece, so that no text has it."""

_CUT_MARGIN = 128  # tokens; cutting a text changes only those of its last word
_CHARACTERS_A_TOKEN = 8
_FEW, _SHORT = 8, 1000  # texts and characters that take less time than waking the thread pool
AT_ONCE = 2**17
"""Characters. The tokenizer takes over 100 bytes for each."""

between_parts: ContextVar[Callable[[], None]] = ContextVar("between_parts", default=lambda: None)
"""Called as a large job goes on. It may raise, to give up work that nobody waits for."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of several texts, end to end."""

    ids: Array
    lengths: Array
    spans: Array
    """`[tokens, 2]` in characters of each token's own text; empty unless asked for."""

    @property
    def starts(self) -> Array:
        return starts_of(self.lengths)


def load(folder: Path, vocab_size: int | None) -> Tokenizer:
    """An added token that the model has no embedding for is never given."""
    tokenizer = Tokenizer.from_file(str(folder / FILE))
    added = tokenizer.get_added_tokens_decoder()
    tokenizer.add_special_tokens([added[n].content for n in added if n >= (vocab_size or n + 1)])
    tokenizer.encode_special_tokens = True  # which means: read their strings as ordinary text
    return tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str], *, spans: bool = False) -> Tokens:
    """Tokenize, adding no special tokens."""
    if sum(map(len, texts)) <= AT_ONCE:
        return _at_once(tokenizer, texts, spans)
    edges = np.cumsum([0, *map(len, texts)])
    parts: list[Tokens] = []
    first, lengths = 0, np.zeros(len(texts), np.int64)
    while first < len(texts):
        between_parts.get()()
        last = int(edges.searchsorted(edges[first] + AT_ONCE, "right")) - 1
        if last > first:
            parts.append(_at_once(tokenizer, texts[first:last], spans))
            lengths[first:last] = parts[-1].lengths
        else:
            for piece, own in pieces.cut(tokenizer, texts[first]):
                between_parts.get()()
                ids = np.array(piece.encoding.ids[own], np.int32)
                offsets = np.array(piece.encoding.offsets[own] if spans else (), np.int64)
                parts.append(Tokens(ids, lengths[:0], offsets.reshape(-1, 2) + piece.start))
                lengths[first] += len(ids)
        first = max(last, first + 1)
    all_ids, all_spans = zip(*map(attrgetter("ids", "spans"), parts), strict=True)
    return Tokens(np.concatenate(all_ids), lengths, np.concatenate(all_spans))


def _at_once(tokenizer: Tokenizer, texts: Sequence[str], spans: bool) -> Tokens:
    method = tokenizer.encode_batch if spans else tokenizer.encode_batch_fast
    if len(texts) <= _FEW and sum(map(len, texts)) < _SHORT:
        encodings = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    else:
        encodings = method(texts, add_special_tokens=False)
    lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
    total = int(lengths.sum())
    ids = np.fromiter(chain.from_iterable(map(attrgetter("ids"), encodings)), np.int32, total)
    edges = chain.from_iterable(chain.from_iterable(map(attrgetter("offsets"), encodings)))
    return Tokens(ids, lengths, np.fromiter(edges if spans else (), np.int64).reshape(-1, 2))


def encode_heads(
    encoder: Callable[[Sequence[str]], Tokens], texts: Sequence[str], needed: int
) -> Tokens:
    """As `encoder`, but a text's tokens may stop, or differ, anywhere past the first `needed`."""
    enough = needed + _CUT_MARGIN
    characters = _CHARACTERS_A_TOKEN * enough
    if max(map(len, texts), default=0) <= characters:
        return encoder(texts)
    heads = [text[:characters] for text in texts]
    while True:
        found = encoder(heads)
        short = [i for i in np.flatnonzero(found.lengths < enough) if heads[i] != texts[i]]
        if not short:
            return found
        for index in short:
            heads[index] = texts[index][: 16 * len(heads[index])]


def distinct(texts: list[AnyStr]) -> tuple[list[AnyStr], Array]:
    """The different texts, and each text's place among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))
