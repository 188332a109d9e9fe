"""Loads a tokenizer, and turns batches of texts into flat arrays of token ids.

Every task that reads tokens calls this as it prepares a request. No special tokens are added
here. The tokenizer's memory stays bounded whatever the request's size: many texts are tokenized
in several batches, and one very long text in overlapping pieces.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
from tokenizers import Tokenizer

from wayra_core.arrays import Array, starts_of
from wayra_core.pipeline import long_text

TOKENIZER_FILE = "tokenizer.json"
SPECIAL_PIECE_SUFFIX = " (special)"
"""A build appends this to a Unigram model's special pieces, so that no text can match them."""

MAX_CHARACTERS_PER_BATCH = 2**17
"""The most text in one call of the tokenizer, which takes over 100 bytes for each character."""

# A batch within both limits takes less time than waking the tokenizer's thread pool.
_MAX_SERIAL_TEXTS = 8
_MAX_SERIAL_CHARACTERS = 1000

_TRUNCATION_MARGIN_TOKENS = 128
"""Cutting a text short changes only the tokens of its last word, which this margin absorbs."""
_GENEROUS_CHARACTERS_PER_TOKEN = 8
_PREFIX_GROWTH_FACTOR = 16

cancellation_check: ContextVar[Callable[[], None]] = ContextVar(
    "cancellation_check", default=lambda: None
)
"""A function that is called between the steps of a large request.

Whoever runs the request may set one that raises, to abandon work that nobody waits for.
"""

_Text = TypeVar("_Text", str, bytes)


@dataclass(frozen=True, slots=True)
class Tokens:
    """The tokens of several texts, end to end."""

    ids: Array
    lengths: Array
    """The number of tokens in each text."""
    spans: Array
    """`[tokens, 2]`: each token's characters within its own text. It is empty unless asked for."""

    @property
    def starts(self) -> Array:
        """The index in `ids` at which each text begins."""
        return starts_of(self.lengths)


Encoder = Callable[[Sequence[str]], Tokens]
"""A function that tokenizes a batch of texts."""


def load(folder: Path, vocab_size: int | None) -> Tokenizer:
    """Load a built folder's tokenizer, set to read the names of special tokens as ordinary text.

    An added token whose id is `vocab_size` or more has no embedding in the model. Such a token is
    made special, so that no text produces it.
    """
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
    if vocab_size:
        added_tokens = tokenizer.get_added_tokens_decoder().items()
        tokenizer.add_special_tokens(
            [token.content for token_id, token in added_tokens if token_id >= vocab_size]
        )
    tokenizer.encode_special_tokens = True  # which means: read their strings as ordinary text
    return tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str], *, spans: bool = False) -> Tokens:
    """Tokenize texts of any number and size, adding no special tokens."""
    if sum(map(len, texts)) <= MAX_CHARACTERS_PER_BATCH:
        return _encode_batch(tokenizer, texts, spans)

    offsets = np.cumsum([0, *map(len, texts)])
    lengths = np.zeros(len(texts), np.int64)
    id_parts, span_parts = [], []
    check_cancelled = cancellation_check.get()
    first = 0
    while first < len(texts):
        check_cancelled()
        stop = int(offsets.searchsorted(offsets[first] + MAX_CHARACTERS_PER_BATCH, "right")) - 1
        if stop > first:
            batch = _encode_batch(tokenizer, texts[first:stop], spans)
            id_parts.append(batch.ids)
            span_parts.append(batch.spans)
            lengths[first:stop] = batch.lengths
            first = stop
        else:  # this text alone is larger than a batch
            for piece, kept in long_text.encode_in_pieces(tokenizer, texts[first]):
                check_cancelled()
                piece_ids = np.array(piece.encoding.ids[kept], np.int32)
                piece_spans = np.array(piece.encoding.offsets[kept] if spans else (), np.int64)
                id_parts.append(piece_ids)
                span_parts.append(piece_spans.reshape(-1, 2) + piece.start)
                lengths[first] += len(piece_ids)
            first += 1
    return Tokens(np.concatenate(id_parts), lengths, np.concatenate(span_parts))


def _encode_batch(tokenizer: Tokenizer, texts: Sequence[str], spans: bool) -> Tokens:
    if len(texts) <= _MAX_SERIAL_TEXTS and sum(map(len, texts)) < _MAX_SERIAL_CHARACTERS:
        encodings = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
    elif spans:
        encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    else:
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)

    # For speed, `map` and `chain` keep these loops over texts and tokens out of the interpreter.
    lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
    all_ids = chain.from_iterable(map(attrgetter("ids"), encodings))
    ids = np.fromiter(all_ids, np.int32, int(lengths.sum()))
    if not spans:
        return Tokens(ids, lengths, np.zeros((0, 2), np.int64))
    all_spans = chain.from_iterable(map(attrgetter("offsets"), encodings))
    return Tokens(
        ids, lengths, np.fromiter(chain.from_iterable(all_spans), np.int64).reshape(-1, 2)
    )


def encode_prefixes(encoder: Encoder, texts: Sequence[str], needed_tokens: int) -> Tokens:
    """Tokenize only as much of each text as its first `needed_tokens` tokens take.

    Past those, a text's tokens may stop or be wrong. A text that has more than `needed_tokens`
    still gets more, so the caller can tell that it is too long.
    """
    enough_tokens = needed_tokens + _TRUNCATION_MARGIN_TOKENS
    prefix_characters = _GENEROUS_CHARACTERS_PER_TOKEN * enough_tokens
    if max(map(len, texts), default=0) <= prefix_characters:
        return encoder(texts)
    prefixes = [text[:prefix_characters] for text in texts]
    while True:
        encoded = encoder(prefixes)
        too_short = [
            index
            for index in np.flatnonzero(encoded.lengths < enough_tokens)
            if prefixes[index] != texts[index]
        ]
        if not too_short:
            return encoded
        for index in too_short:
            prefixes[index] = texts[index][: _PREFIX_GROWTH_FACTOR * len(prefixes[index])]


def deduplicate(texts: list[_Text]) -> tuple[list[_Text], Array]:
    """Return `unique` and `inverse`, such that `texts[i] == unique[inverse[i]]`."""
    index_of = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    inverse = np.fromiter(map(index_of.__getitem__, texts), np.int64, len(texts))
    return list(index_of), inverse
