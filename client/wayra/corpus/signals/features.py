"""Counting the features of a text from which the `repetition` and `junk` signals are computed.

Each feature is a kind of character, and `count_features` counts a text's characters of each kind:

- repetition: those in a run of 32 or more that also occurs earlier in the text.
- echoes: those, and any that ends a run of 11 which also occurs in the 500 characters before.
- capitals: the first letter of a capitalized word that follows another capitalized word.
- symbols: symbols, and punctuation other than stops, commas and quotation marks.
- separators: a dash, bar or bullet between spaces, as in a menu.
- brackets: square brackets, bars and `>`, which mark links and paths through a site.
- parentheses: round brackets, which are at home in prose, unlike the other symbols.
- exclamations: exclamation and question marks.
- keywords: the first letter of a long word that begins like one of the words shortly before it.
- stops: those that end a sentence.
- quotes: quotation marks.
- prose: those in a run of 30 or more lower-case letters and spaces.

For speed, several texts are laid end to end as one numpy array of code points, and each feature is
a mask over that array. Nothing loops over characters in Python.
"""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from wayra.corpus.signals import repeats
from wayra.protocol.schema import Array

NAMES = (
    "repetition",
    "echoes",
    "capitals",
    "symbols",
    "separators",
    "brackets",
    "parentheses",
    "exclamations",
    "keywords",
    "stops",
    "quotes",
    "prose",
)
"""These are the columns of `count_features`, in order."""

_MIN_PROSE_CHARACTERS = 30
_CHUNK_CHARACTERS = repeats.MAX_BATCH_CHARACTERS
"""A longer text is counted in chunks, so that no feature's share grows with a text's length."""
_TARGET_BATCH_CHARACTERS = _CHUNK_CHARACTERS // 4
"""Short texts are batched up to this size, at which the arrays stay in the processor's cache."""

# Each character has one of these classes. They are plain integers, which numpy compares quickly.
_OTHER = 0
_LOWER = 1  # also the letters that have no case, and combining marks
_SPACE = 2
_UPPER = 3
_SYMBOL = 4
_SEPARATOR = 5
_STOP = 6  # it may end a sentence, but is also found inside "3.5" and "example.org"
_SURE_STOP = 7  # it ends a sentence wherever it stands
_QUOTE = 8

_CLASS_BY_UNICODE_CATEGORY = {
    **dict.fromkeys(("Ll", "Lo", "Lm", "Mn", "Mc", "Cf"), _LOWER),
    "Zs": _SPACE,
    "Lu": _UPPER,
    "Lt": _UPPER,
}
_CHARACTERS_BY_CLASS = {
    _OTHER: ",;'¿¡—\N{RIGHT SINGLE QUOTATION MARK}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}、・"
    "\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{TIBETAN MARK INTERSYLLABIC TSHEG}",
    _SEPARATOR: "-|·•\N{EN DASH}",
    _STOP: ".?!",
    _SURE_STOP: "。؟।።။។།\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
    "\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}",
    _QUOTE: '"“”„«»「」『』《》\N{LEFT SINGLE QUOTATION MARK}',
}
"""These punctuation marks have the class that is listed here. All others are symbols."""
_CLASS_TABLE_SIZE = 0x20001
"""The table's last entry is an ideograph, as is nearly every code point after it."""


def count_features(texts: Sequence[str]) -> Array:
    """Return an array of the shape [texts, NAMES] that counts each text's characters by feature."""
    counts = np.zeros((len(texts), len(NAMES)))
    for text_indices, chunks in _batch_chunks(texts):
        code_points = np.frombuffer("".join(chunks).encode("utf-32-le"), np.uint32)
        lengths = np.fromiter(map(len, chunks), np.int64, len(chunks))
        chunk_starts = lengths.cumsum() - lengths
        masks = _feature_masks(code_points, chunk_starts, lengths)
        for column, name in enumerate(NAMES):
            chunk_counts = np.add.reduceat(masks[name], chunk_starts, dtype=np.int32)
            counts[text_indices, column] += chunk_counts
    return counts


def _batch_chunks(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Cut texts into chunks, and yield batches of them as (each chunk's text index, the chunks).

    A full chunk is larger than the target, and so is a batch by itself. No batch therefore has two
    chunks of one text. An empty text has no chunk.
    """
    text_indices: list[int] = []
    chunks: list[str] = []
    batch_characters = 0
    for index, text in enumerate(texts):
        for start in range(0, len(text), _CHUNK_CHARACTERS):
            chunk = text[start : start + _CHUNK_CHARACTERS]
            if chunks and batch_characters + len(chunk) > _TARGET_BATCH_CHARACTERS:
                yield text_indices, chunks
                text_indices = []
                chunks = []
                batch_characters = 0
            text_indices.append(index)
            chunks.append(chunk)
            batch_characters += len(chunk)
    if chunks:
        yield text_indices, chunks


def _feature_masks(code_points: Array, chunk_starts: Array, lengths: Array) -> dict[str, Array]:
    """Return a mask of a batch's characters for each feature. No feature looks across chunks."""
    positions = np.arange(len(code_points), dtype=np.int32)
    # For each character, this is the position at which its chunk starts.
    starts = chunk_starts.astype(np.int32).repeat(lengths)

    classes = _class_table().take(code_points, mode="clip")
    # These are the classes of each character's neighbours. A chunk's ends have `_OTHER` for one.
    before = np.roll(classes, 1)
    after = np.roll(classes, -1)
    before[chunk_starts] = _OTHER
    after[chunk_starts - 1] = _OTHER

    in_long_repeat, ends_echo = repeats.find_repeats(code_points, starts, positions - starts)
    ends_sentence = (classes == _STOP) & (before == _LOWER) & (after != _LOWER) & (after != _UPPER)
    is_letter = (classes == _LOWER) | (classes == _UPPER)
    word_starts = np.flatnonzero(is_letter & (before != _LOWER) & (before != _UPPER))
    return {
        "repetition": in_long_repeat,
        "echoes": in_long_repeat | ends_echo,
        "capitals": _capitals_mask(classes, word_starts, starts),
        "symbols": (classes == _SYMBOL) | (classes == _SEPARATOR),
        "separators": (classes == _SEPARATOR) & (before == _SPACE) & (after == _SPACE),
        "brackets": _is_one_of(code_points, "[]|>"),
        "parentheses": _is_one_of(code_points, "()"),
        "exclamations": _is_one_of(code_points, "!?"),
        "keywords": repeats.find_keywords(code_points, is_letter, word_starts, starts),
        "stops": ends_sentence | (classes == _SURE_STOP),
        "quotes": classes == _QUOTE,
        "prose": _prose_mask(classes, positions, starts),
    }


def _is_one_of(code_points: Array, characters: str) -> Array:
    mask: Array = np.logical_or.reduce([code_points == ord(character) for character in characters])
    return mask


def _capitals_mask(classes: Array, word_starts: Array, starts: Array) -> Array:
    """Mark the first letter of each capitalized word that follows another in the same chunk."""
    is_capitalized = classes[word_starts] == _UPPER
    in_same_chunk = starts[word_starts[1:]] == starts[word_starts[:-1]]
    follows_capitalized = is_capitalized[1:] & is_capitalized[:-1] & in_same_chunk
    mask = np.zeros(len(classes), bool)
    mask[word_starts[1:][follows_capitalized]] = True
    return mask


def _prose_mask(classes: Array, positions: Array, starts: Array) -> Array:
    """Mark the characters in long runs of lower-case letters and spaces."""
    breaks_run = (classes != _LOWER) & (classes != _SPACE)
    # The position just before a chunk counts as a break too.
    last_break = np.maximum.accumulate(np.where(breaks_run, positions, starts - 1))
    run_length = positions - last_break
    return repeats.expand_runs(run_length >= _MIN_PROSE_CHARACTERS, _MIN_PROSE_CHARACTERS)


@functools.cache
def _class_table() -> Array:
    """Return the class of each code point, as an array that code points can index."""
    categories = map(unicodedata.category, map(chr, range(_CLASS_TABLE_SIZE)))
    # Unicode's categories of punctuation and of symbols begin with P and S.
    classes = (
        _CLASS_BY_UNICODE_CATEGORY.get(category, _SYMBOL if category[0] in "PS" else _OTHER)
        for category in categories
    )
    table = np.fromiter(classes, np.uint8)
    for character_class, characters in _CHARACTERS_BY_CLASS.items():
        table[list(map(ord, characters))] = character_class
    return table
