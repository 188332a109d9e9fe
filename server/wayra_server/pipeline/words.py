"""Tokenizing by looking words up, for tokenizers that cut as GPT-2's does.

Its pattern always cuts where white space begins, and between a letter and a stop or comma, and
merges stay within its cuts. So a text's tokens are those of its words, each taken alone.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from wayra_server.pipeline.tokens import Tokens, encode

_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
"""Unicode's White_Space, as in that pattern. Python's `\\s` has four characters more."""
_WORD = re.compile(f" ?[a-zA-Z]++(?=[ .,])|[{_SPACE}]*+[^{_SPACE}]+|[{_SPACE}]+")
_ID_BYTES = 4
_WORDS_AT_ONCE = 4096  # each comes back from the tokenizer in an object of about 1 KB
_MOST_UNKNOWN = 0.25
"""Of the words. Past this, as in tables of figures, the tokenizer is quicker with whole texts."""


def encoder(tokenizer: Tokenizer) -> Callable[[Sequence[str]], Tokens]:
    """The quickest way to this tokenizer's ids."""
    return Words(tokenizer) if separable(tokenizer) else partial(encode, tokenizer)


def separable(tokenizer: Tokenizer) -> bool:
    cutter = tokenizer.pre_tokenizer
    return (
        tokenizer.normalizer is None
        and isinstance(cutter, pre_tokenizers.ByteLevel)
        and cutter.use_regex
        and not cutter.add_prefix_space
        and isinstance(tokenizer.model, models.BPE)
        and all(added.special for added in tokenizer.get_added_tokens_decoder().values())
    )


class Words:
    """Knows the vocabulary's own words. It keeps nothing from one request to the next."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        spelled = (token.replace("Ġ", " ") for token in tokenizer.get_vocab())
        self._known = dict(self._ids_of(list(filter(str.isascii, spelled))))

    def __call__(self, texts: Sequence[str]) -> Tokens:
        by_text = list(map(_WORD.findall, texts))
        different = dict.fromkeys(chain.from_iterable(by_text))
        ids = {word: self._known[word] for word in different if word in self._known}
        if len(different) - len(ids) > _MOST_UNKNOWN * sum(map(len, by_text)):
            return encode(self._tokenizer, texts)
        ids.update(self._ids_of([word for word in different if word not in ids]))
        each = [b"".join(map(ids.__getitem__, words)) for words in by_text]
        lengths = np.fromiter(map(len, each), np.int64, len(each)) // _ID_BYTES
        return Tokens(np.frombuffer(b"".join(each), np.int32), lengths, np.zeros((0, 2), np.int64))

    def _ids_of(self, words: list[str]) -> Iterator[tuple[str, bytes]]:
        for start in range(0, len(words), _WORDS_AT_ONCE):
            some = words[start : start + _WORDS_AT_ONCE]
            found = encode(self._tokenizer, some)
            raw, edges = found.ids.tobytes(), (found.lengths.cumsum() * _ID_BYTES).tolist()
            yield from zip(some, map(raw.__getitem__, map(slice, [0, *edges], edges)), strict=True)
