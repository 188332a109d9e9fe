"""Tokenizing by looking words up, for tokenizers that cut as GPT-2's does.

Its pattern always cuts where white space begins, and between a letter or digit and punctuation,
and merges stay within its cuts. So a text's tokens are those of its words, each taken alone.
Leaving out a cut only makes a longer word, so none is made where the bytes leave any doubt. Each
comes before an ASCII character, across which NFC joins nothing.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from wayra_core.arrays import Array, ranges, starts_of
from wayra_core.pipeline.tokens import AT_ONCE, Tokens, distinct, encode

_FEWEST, _MOST = 400, 2**21
"""Characters. With fewer the tokenizer is quicker, and it reads more in bounded memory."""
_MOST_UNKNOWN = 0.5
"""Of the bytes. Past this, as in tables of figures, the tokenizer is quicker with whole texts."""
_KEY_BYTES, _SLOT_BITS = 16, 20
_MASKS = np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * np.uint8(255)
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


def _classes(first: str, second: str) -> bytes:
    """For `bytes.translate`: bit 0 for the first characters, and bit 1 for the second."""
    return bytes((chr(byte) in first) + 2 * (chr(byte) in second) for byte in range(256))


_ALPHANUMERIC = string.ascii_letters + string.digits
_BEFORE = _classes(_ALPHANUMERIC + string.punctuation, _ALPHANUMERIC)
_AFTER = _classes(" \t\r\n", string.punctuation)


def encoder(tokenizer: Tokenizer) -> Callable[[Sequence[str]], Tokens]:
    """The quickest way to this tokenizer's ids."""
    return Words(tokenizer) if separable(tokenizer) else partial(encode, tokenizer)


def pair_encoder(tokenizer: Tokenizer) -> Callable[[str, str], tuple[Tokens, Tokens]]:
    """Likewise for two texts, with the second's spans. Those may take in white space."""
    if separable(tokenizer):
        return Words(tokenizer).pair
    return lambda one, two: (encode(tokenizer, [one]), encode(tokenizer, [two], spans=True))


def separable(tokenizer: Tokenizer) -> bool:
    cutter = tokenizer.pre_tokenizer
    added = (each for each in tokenizer.get_added_tokens_decoder().values() if not each.special)
    return (
        isinstance(tokenizer.normalizer, normalizers.NFC | None)
        and isinstance(cutter, pre_tokenizers.ByteLevel)
        and cutter.use_regex
        and not cutter.add_prefix_space
        and isinstance(tokenizer.model, models.BPE)
        and not any(each.lstrip or each.rstrip or each.single_word for each in added)
    )


class Words:
    """Knows the words that are one token. It keeps nothing from one request to the next."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.get_vocab()
        self._bytes = np.zeros(max(vocabulary.values()) + 1, np.int64)
        self._bytes[list(vocabulary.values())] = list(map(len, vocabulary))
        spelled = (token.replace("Ġ", " ") for token in vocabulary)
        words = [word for word in spelled if word.isascii() and len(word) <= _KEY_BYTES]
        found, sizes = self._tokens_of(words), np.fromiter(map(len, words), np.int64)
        keys, single = _keys("".join(words).encode(), starts_of(sizes), sizes), found.lengths == 1
        ids, first = np.unique(found.ids[found.starts[single]], return_index=True)
        self._keys, self._sizes = np.zeros((ids[-1] + 1, 2), np.uint64), np.zeros(ids[-1] + 1, int)
        self._keys[ids], self._sizes[ids] = keys[single][first], sizes[single][first]
        # Of words that share a slot, the commonest has the lowest id. The others are unknown.
        slots, lowest = np.unique(_slots(self._keys[ids]), return_index=True)
        self._ids = np.zeros(2**_SLOT_BITS, np.int32)
        self._ids[slots] = ids[lowest]
        added = tokenizer.get_added_tokens_decoder().values()
        # Those of spaces alone lie within a word. A text with any other is left to the tokenizer.
        across = [each.content for each in added if not each.special and each.content.strip(" ")]
        self._added = across and re.compile("|".join(map(re.escape, across)))

    def __call__(self, texts: Sequence[str]) -> Tokens:
        if not _FEWEST <= sum(map(len, texts)) <= _MOST or self._has_added_token(texts):
            return encode(self._tokenizer, texts)
        encoded = list(map(str.encode, texts))
        data, edges = b"".join(encoded), np.cumsum([0, *map(len, encoded)])
        cuts = _cuts(data, edges)
        starts, sizes = cuts[:-1], np.diff(cuts)
        keys = _keys(data, starts, sizes)
        ids = self._ids.take(_slots(keys))
        differs = keys ^ self._keys.take(ids, axis=0)
        unknown = np.flatnonzero(
            (differs[:, 0] | differs[:, 1]).astype(bool) | (sizes != self._sizes.take(ids))
        )
        spans = map(slice, cuts[unknown].tolist(), cuts[unknown + 1].tolist())
        different, which = distinct(list(map(data.__getitem__, spans)))
        if sum(map(len, different)) > min(_MOST_UNKNOWN * len(data), AT_ONCE):
            return encode(self._tokenizer, texts)
        found = self._tokens_of(list(map(bytes.decode, different)))
        counts = np.ones(len(ids), np.int64)
        counts[unknown] = found.lengths[which]
        ids, firsts = ids.repeat(counts), np.concatenate([[0], counts.cumsum()])
        ids[ranges(firsts[unknown], counts[unknown])] = found.ids[
            ranges(found.starts[which], counts[unknown])
        ]
        return Tokens(ids, np.diff(firsts[cuts.searchsorted(edges)]), found.spans)

    def pair(self, one: str, two: str) -> tuple[Tokens, Tokens]:
        """Together, so that the unknown words that they share are read once."""
        both = self([one, two])
        first, ids = both.ids[: both.lengths[0]], both.ids[both.lengths[0] :]
        data, sizes = np.frombuffer(two.encode(), np.uint8), self._bytes.take(ids)
        if sizes.sum() == len(data) and unicodedata.is_normalized("NFC", two):
            characters, ends = (data & 0xC0 != 0x80).cumsum(), sizes.cumsum()
            spans = np.stack([characters[ends - sizes] - 1, characters[ends - 1]], axis=1)
        else:  # the tokens don't spell the text
            spans = encode(self._tokenizer, [two], spans=True).spans
        return Tokens(first, both.lengths[:1], both.spans), Tokens(ids, both.lengths[1:], spans)

    def _has_added_token(self, texts: Sequence[str]) -> bool:
        if not self._added:
            return False
        joined = "".join(texts)
        return not unicodedata.is_normalized("NFC", joined) or bool(self._added.search(joined))

    def _tokens_of(self, words: list[str]) -> Tokens:
        """As the words of one text, which takes half as long as a text for each."""
        encoding = self._tokenizer.encode(words, is_pretokenized=True, add_special_tokens=False)
        lengths = np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(words))
        return Tokens(np.array(encoding.ids, np.int32), lengths, np.zeros((0, 2), np.int64))


def _cuts(data: bytes, edges: Array) -> Array:
    """Where each word begins, and the end."""
    before, after = (np.frombuffer(data.translate(each), np.uint8) for each in (_BEFORE, _AFTER))
    cuts = np.ones(len(data) + 1, bool)
    cuts[1:-1] = before[:-1] & after[1:]
    # No character of two bytes from À on is white space.
    leads = np.frombuffer(data, np.uint8)[:-2]
    cuts[2:-1] |= (leads >= 0xC3) & (leads < 0xE0) & (after[2:] == 1)
    cuts[edges] = True
    return np.flatnonzero(cuts)


def _keys(data: bytes, starts: Array, sizes: Array) -> Array:
    """Each word's first bytes, and zeros after it, as two numbers."""
    padded = data + bytes(_KEY_BYTES)
    runs: Array = np.ndarray(len(data) + 1, f"V{_KEY_BYTES}", padded, strides=(1,))
    masks = _MASKS.view(np.uint64).take(sizes, axis=0, mode="clip")
    keys: Array = runs[starts].view(np.uint64).reshape(-1, 2) & masks
    return keys


def _slots(keys: Array) -> Array:
    mixed = keys[:, 0] * _MIXERS[0] + keys[:, 1] * _MIXERS[1]
    slots: Array = (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    return slots
