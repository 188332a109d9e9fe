"""A faster way to the same token ids, for byte-level BPE tokenizers like GPT-2's and RoBERTa's.

Tokenizing limits the rate of a small model on a GPU, so NLI, classification and grounding get
their encoder from here. It cuts the texts into *words* with array operations, and looks the words
up in a hash table of those that are a single token. Only the other words go to the tokenizer.
A word includes the white space before it.

The ids are exact for this reason. GPT-2's pattern always cuts where white space begins, and
between a letter or digit and punctuation, and BPE merges stay within its cuts. So a text's tokens
are those of its words, each taken alone. Leaving out a cut only makes a longer word, so no cut is
made where the bytes leave any doubt. Every cut comes before an ASCII character, across which NFC
normalization joins nothing.
"""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from wayra_core.arrays import Array, concat_ranges, starts_of
from wayra_core.pipeline.tokens import (
    MAX_CHARACTERS_PER_BATCH,
    Encoder,
    Tokens,
    deduplicate,
    encode,
)

_MIN_CHARACTERS = 400
"""For a smaller batch, the tokenizer is faster."""
_MAX_CHARACTERS = 2**21
"""A larger batch goes to the tokenizer too, which reads it in bounded memory."""
_MAX_UNKNOWN_BYTE_SHARE = 0.5
"""With more unknown words, as in tables of figures, the tokenizer is faster with whole texts."""

_KEY_BYTES = 16
_KEY_MASKS = np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8) * np.uint8(255)
"""Row `n` keeps the first `n` bytes of a key."""
_BUCKET_BITS = 20
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)


def _flag_table(bit_0: str, bit_1: str) -> bytes:
    """Make a table for `bytes.translate` that sets each bit for the characters given for it."""
    table = bytearray(256)
    for character in bit_0:
        table[ord(character)] |= 0b01
    for character in bit_1:
        table[ord(character)] |= 0b10
    return bytes(table)


# A word ends between two bytes if the first one's flags and the second one's share a bit.
# Bit 0 is for a visible character before white space, and bit 1 for a letter or digit before
# punctuation.
_ALPHANUMERIC = string.ascii_letters + string.digits
_FLAGS_BEFORE_CUT = _flag_table(_ALPHANUMERIC + string.punctuation, _ALPHANUMERIC)
_FLAGS_AFTER_CUT = _flag_table(" \t\r\n", string.punctuation)


def fastest_encoder(tokenizer: Tokenizer) -> Encoder:
    """Return the fastest function that gives this tokenizer's ids for a batch of texts."""
    if supports_lookup(tokenizer):
        return WordLookup(tokenizer)
    return partial(encode, tokenizer)


def fastest_pair_encoder(tokenizer: Tokenizer) -> Callable[[str, str], tuple[Tokens, Tokens]]:
    """Return the fastest function that tokenizes two texts, and gives the second one's spans.

    A token's span may include white space.
    """
    if supports_lookup(tokenizer):
        return WordLookup(tokenizer).encode_pair

    def encode_pair(first: str, second: str) -> tuple[Tokens, Tokens]:
        return encode(tokenizer, [first]), encode(tokenizer, [second], spans=True)

    return encode_pair


def supports_lookup(tokenizer: Tokenizer) -> bool:
    """Return whether this tokenizer gives a word the same tokens wherever the word stands."""
    pre_tokenizer = tokenizer.pre_tokenizer
    has_context_dependent_token = any(
        token.lstrip or token.rstrip or token.single_word
        for token in tokenizer.get_added_tokens_decoder().values()
        if not token.special
    )
    return (
        isinstance(tokenizer.normalizer, normalizers.NFC | None)
        and isinstance(pre_tokenizer, pre_tokenizers.ByteLevel)
        and pre_tokenizer.use_regex
        and not pre_tokenizer.add_prefix_space
        and isinstance(tokenizer.model, models.BPE)
        and not has_context_dependent_token
    )


class WordLookup:
    """An encoder with a hash table of the vocabulary's words that are a single token.

    A word's *key* is its first 16 bytes, and the hash of the key picks a *bucket*, which holds one
    token id. The word is that token if the token's own key and size are the word's. The tables
    never change, so threads can share them, and nothing is kept from one request to the next.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._added_token_pattern = _added_token_pattern(tokenizer)

        # A byte-level vocabulary spells each byte as one character, and a space as "Ġ".
        vocabulary = tokenizer.get_vocab()
        self._token_bytes = np.zeros(max(vocabulary.values()) + 1, np.int64)
        self._token_bytes[list(vocabulary.values())] = list(map(len, vocabulary))
        spellings = (token.replace("Ġ", " ") for token in vocabulary)
        words = [word for word in spellings if word.isascii() and len(word) <= _KEY_BYTES]
        sizes = np.fromiter(map(len, words), np.int64)
        keys = _word_keys("".join(words).encode(), starts_of(sizes), sizes)

        # Not every entry of the vocabulary comes out as one token when it stands alone.
        encoded = self._encode_words(words)
        is_single = encoded.lengths == 1
        ids, first_word = np.unique(encoded.ids[encoded.starts[is_single]], return_index=True)
        self._key_of_id = np.zeros((ids[-1] + 1, 2), np.uint64)
        self._key_of_id[ids] = keys[is_single][first_word]
        self._size_of_id = np.zeros(ids[-1] + 1, np.int64)
        self._size_of_id[ids] = sizes[is_single][first_word]

        # Where words share a bucket, the lowest id gets it, since that is the commonest word.
        buckets, lowest = np.unique(_buckets(self._key_of_id[ids]), return_index=True)
        self._id_of_bucket = np.zeros(2**_BUCKET_BITS, np.int32)
        self._id_of_bucket[buckets] = ids[lowest]

    def __call__(self, texts: Sequence[str]) -> Tokens:
        """Tokenize the texts, without special tokens or spans."""
        characters = sum(map(len, texts))
        if not _MIN_CHARACTERS <= characters <= _MAX_CHARACTERS or self._needs_whole_texts(texts):
            return encode(self._tokenizer, texts)

        utf8_texts = list(map(str.encode, texts))
        data = b"".join(utf8_texts)
        text_offsets = np.cumsum([0, *map(len, utf8_texts)])
        word_offsets = _word_offsets(data, text_offsets)
        word_ids, unknown = self._look_up(data, word_offsets)

        # Each distinct unknown word is tokenized once. For speed, `map` runs the loop over them.
        spans = map(slice, word_offsets[unknown].tolist(), word_offsets[unknown + 1].tolist())
        unique_words, inverse = deduplicate(list(map(data.__getitem__, spans)))
        max_unknown_bytes = min(_MAX_UNKNOWN_BYTE_SHARE * len(data), MAX_CHARACTERS_PER_BATCH)
        if sum(map(len, unique_words)) > max_unknown_bytes:
            return encode(self._tokenizer, texts)
        encoded = self._encode_words(list(map(bytes.decode, unique_words)))

        # Make room for the tokens of the unknown words, and copy them in.
        unknown_lengths = encoded.lengths[inverse]
        tokens_per_word = np.ones(len(word_ids), np.int64)
        tokens_per_word[unknown] = unknown_lengths
        ids = word_ids.repeat(tokens_per_word)
        token_offsets = np.concatenate([[0], tokens_per_word.cumsum()])
        unknown_ids = encoded.ids[concat_ranges(encoded.starts[inverse], unknown_lengths)]
        ids[concat_ranges(token_offsets[unknown], unknown_lengths)] = unknown_ids

        lengths = np.diff(token_offsets[word_offsets.searchsorted(text_offsets)])
        return Tokens(ids, lengths, encoded.spans)

    def encode_pair(self, first: str, second: str) -> tuple[Tokens, Tokens]:
        """Tokenize two texts, and give the second one's spans.

        They go in one batch, so that the unknown words that they share are tokenized once.
        """
        both = self([first, second])
        first_ids = both.ids[: both.lengths[0]]
        second_ids = both.ids[both.lengths[0] :]
        return (
            Tokens(first_ids, both.lengths[:1], both.spans),
            Tokens(second_ids, both.lengths[1:], self._spans(second, second_ids)),
        )

    def _look_up(self, data: bytes, word_offsets: Array) -> tuple[Array, Array]:
        """Return an id for each word, and the indices of the unknown words, whose ids are wrong."""
        sizes = np.diff(word_offsets)
        keys = _word_keys(data, word_offsets[:-1], sizes)
        ids = self._id_of_bucket.take(_buckets(keys))
        differing_bits = keys ^ self._key_of_id.take(ids, axis=0)
        key_differs = (differing_bits[:, 0] | differing_bits[:, 1]).astype(bool)
        return ids, np.flatnonzero(key_differs | (sizes != self._size_of_id.take(ids)))

    def _spans(self, text: str, ids: Array) -> Array:
        """Work out the characters of each of the text's tokens from the tokens' sizes in bytes."""
        data = np.frombuffer(text.encode(), np.uint8)
        sizes = self._token_bytes.take(ids)
        tokens_spell_text = sizes.sum() == len(data) and unicodedata.is_normalized("NFC", text)
        if not tokens_spell_text:
            return encode(self._tokenizer, [text], spans=True).spans
        characters_begun = ((data & 0xC0) != 0x80).cumsum()  # 0b10xxxxxx continues a character
        ends = sizes.cumsum()
        return np.stack([characters_begun[ends - sizes] - 1, characters_begun[ends - 1]], axis=1)

    def _needs_whole_texts(self, texts: Sequence[str]) -> bool:
        """Return whether an added token may lie across words, before or after normalization."""
        if self._added_token_pattern is None:
            return False
        joined = "".join(texts)
        if not unicodedata.is_normalized("NFC", joined):
            return True
        return self._added_token_pattern.search(joined) is not None

    def _encode_words(self, words: list[str]) -> Tokens:
        """Tokenize each word alone. One pre-tokenized text takes half as long as many."""
        # It goes as a batch of one, since `encode_batch` releases the GIL and `encode` does not.
        [encoding] = self._tokenizer.encode_batch(
            [words], is_pretokenized=True, add_special_tokens=False
        )
        lengths = np.bincount(np.array(encoding.word_ids, np.int64), minlength=len(words))
        return Tokens(np.array(encoding.ids, np.int32), lengths, np.zeros((0, 2), np.int64))


def _added_token_pattern(tokenizer: Tokenizer) -> re.Pattern[str] | None:
    """Return a pattern for the added tokens that cutting a text into words could break apart.

    Tokens that consist of spaces are left out, since a run of spaces is never cut.
    """
    contents = [
        token.content
        for token in tokenizer.get_added_tokens_decoder().values()
        if not token.special and token.content.strip(" ")
    ]
    if not contents:
        return None
    return re.compile("|".join(map(re.escape, contents)))


def _word_offsets(data: bytes, text_offsets: Array) -> Array:
    """Return the byte at which each word begins, and then the end of the data."""
    before = np.frombuffer(data.translate(_FLAGS_BEFORE_CUT), np.uint8)
    after = np.frombuffer(data.translate(_FLAGS_AFTER_CUT), np.uint8)
    is_cut = np.ones(len(data) + 1, bool)
    is_cut[1:-1] = before[:-1] & after[1:]
    # White space also begins after a character of two bytes from À on, since none of those is
    # white space itself.
    lead_bytes = np.frombuffer(data, np.uint8)[:-2]
    is_cut[2:-1] |= (lead_bytes >= 0xC3) & (lead_bytes < 0xE0) & (after[2:] == 1)
    is_cut[text_offsets] = True
    return np.flatnonzero(is_cut)


def _word_keys(data: bytes, starts: Array, sizes: Array) -> Array:
    """Return each word's first 16 bytes, padded with zeros, as two uint64."""
    padded = data + bytes(_KEY_BYTES)
    # Element `i` of this view is the 16 bytes from byte `i` on, so one gather reads all the keys.
    windows: Array = np.ndarray(len(data) + 1, f"V{_KEY_BYTES}", padded, strides=(1,))
    masks = _KEY_MASKS.view(np.uint64).take(sizes, axis=0, mode="clip")
    keys: Array = windows[starts].view(np.uint64).reshape(-1, 2) & masks
    return keys


def _buckets(keys: Array) -> Array:
    """Hash each key to a bucket, by multiplying and keeping the highest bits."""
    mixed = keys[:, 0] * _HASH_MULTIPLIERS[0] + keys[:, 1] * _HASH_MULTIPLIERS[1]
    buckets: Array = (mixed >> np.uint64(64 - _BUCKET_BITS)).view(np.int64)
    return buckets
