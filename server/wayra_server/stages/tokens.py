"""Texts to token ids, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from wayra_server.arrays import Array, starts_of

FILE = "tokenizer.json"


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


def load(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder / FILE))
    tokenizer.encode_special_tokens = True  # which means: read their strings as ordinary text
    return tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str], *, spans: bool = False) -> Tokens:
    """Tokenize, adding no special tokens."""
    method = tokenizer.encode_batch if spans else tokenizer.encode_batch_fast
    encodings = method(texts, add_special_tokens=False)
    lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
    total = int(lengths.sum())
    ids = np.fromiter(chain.from_iterable(map(attrgetter("ids"), encodings)), np.int32, total)
    edges = chain.from_iterable(chain.from_iterable(map(attrgetter("offsets"), encodings)))
    return Tokens(ids, lengths, np.fromiter(edges if spans else (), np.int64).reshape(-1, 2))


def distinct(texts: list[str]) -> tuple[list[str], Array]:
    """The different texts, and each text's place among them."""
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))
