"""Describing each line of some pages by its form: its length, punctuation, capitals and repeats.

No feature knows a word of any language. For speed, all the lines are laid end to end as one numpy
array of code points, and nothing loops over characters or lines in Python.
"""

import functools
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np

from wayra.protocol.schema import Array

# Each character has one of these classes. The letters come first.
(
    _LOWER,
    _CASELESS,  # the letters of scripts such as Arabic and Thai, and combining marks
    _UPPER,
    _WIDE,  # Chinese, Japanese and Korean, in which a character says as much as several letters
    _DIGIT,
    _SPACE,
    _COMMA,
    _STOP,
    _COLON,
    _QUOTE,
    _DASH,
    _BAR,
    _CODE,
    _ELLIPSIS,
    _SYMBOL,
) = range(_CLASS_COUNT := 15)

_CLASS_BY_UNICODE_CATEGORY = {
    "Ll": _LOWER,
    **dict.fromkeys(("Lo", "Lm", "Mn", "Mc", "Cf"), _CASELESS),
    **dict.fromkeys(("Lu", "Lt"), _UPPER),
    **dict.fromkeys(("Zs", "Cc"), _SPACE),
    **dict.fromkeys(("Pi", "Pf"), _QUOTE),
    "Nd": _DIGIT,
    "Pd": _DASH,
}
_CHARACTERS_BY_CLASS = {
    _COMMA: ",;、\N{ARABIC COMMA}\N{ARABIC SEMICOLON}\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}",
    _STOP: ".?!¿¡。؟।።။។།\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
    "\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}",
    _COLON: ":\N{FULLWIDTH COLON}",
    _QUOTE: "\"'„「」『』",
    _DASH: "*•",  # like a dash, these begin the items of a list
    _BAR: "|\t",
    _CODE: "=_{}[]()<>#`\\",
    _ELLIPSIS: "…",
}
_WIDE_RANGES = ((0x3041, 0xA000), (0xAC00, 0xD7A4))
_GEORGIAN = slice(0x10D0, 0x1100)
"""Unicode calls these letters lower-case, but Georgian begins no sentence with a capital."""
_CLASS_TABLE_SIZE = 0x10000
"""Later code points take the class of the table's last entry. Most of those in use are emoji."""

_LETTERS_PER_WIDE_CHARACTER = 2.5
_STEM_LETTERS = 5
"""Words are compared by this many of their first letters, and shorter words not at all."""
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
_LONG_LINE_CHARACTERS = 60
_HEADLINE_OVERLAP = 0.5


@dataclass(frozen=True)
class Lines:
    """The lines of several pages, in order. Each array has one entry for each line."""

    page: Array
    """The index of the line's page."""
    page_start: Array
    """The index of the first line of that page."""
    page_end: Array
    """The index after the last line of that page."""
    is_first: Array
    """Whether the line is the first of its page."""
    length: Array
    """The number of characters, with a wide one counted as several."""
    words: Array
    """The number of words, with two wide characters counted as one."""
    features: dict[str, Array]


def describe(pages: Sequence[Sequence[str]]) -> Lines:
    """Describe the lines of some pages. Each page has a line, and each line is stripped text."""
    line_counts = np.fromiter(map(len, pages), np.intp, len(pages))
    page = np.arange(len(pages)).repeat(line_counts)
    page_end = line_counts.cumsum()[page]
    page_start = page_end - line_counts[page]
    is_first = page_start == np.arange(len(page))

    # The padding lets every word be read to the length of a stem.
    joined = "\n".join([*chain.from_iterable(pages), " " * _STEM_LETTERS])
    code_points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    classes = _classify(code_points)
    ends = np.flatnonzero(code_points == ord("\n"))
    sizes = np.diff(ends, prepend=-1)  # each with its line break
    starts = ends + 1 - sizes

    # Most characters are lower-case or caseless letters, which no feature counts.
    counted = np.flatnonzero(classes[: ends[-1] + 1] > _CASELESS)
    cells = _line_indices(counted, ends) * _CLASS_COUNT + classes.take(counted)
    counts = np.bincount(cells, minlength=len(ends) * _CLASS_COUNT).reshape(-1, _CLASS_COUNT).T
    counts = counts.astype(np.float32, order="C")
    length = (sizes + (_LETTERS_PER_WIDE_CHARACTER - 1) * counts[_WIDE]).astype(np.float32)
    words = np.maximum(counts[_SPACE], counts[_WIDE] / 2)

    stem_starts, stems = _find_stems(code_points, classes)
    features = {
        **_size_features(length, words, counts),
        **_edge_features(classes, starts, ends),
        **_repeat_features(pages),
        **_topic_features(stems, _line_indices(stem_starts, ends), page, length),
    }
    features = {name: values.astype(np.float32) for name, values in features.items()}
    return Lines(page, page_start, page_end, is_first, length, words, features)


def _classify(code_points: Array) -> Array:
    """Return each character's class. `translate` looks up the first 256 far faster than numpy."""
    table = _class_table()
    low_bytes = bytearray(code_points.astype(np.uint8).data)
    classes = np.frombuffer(low_bytes.translate(table[:256].tobytes()), np.uint8)
    others = np.flatnonzero(code_points > 255)
    classes[others] = table.take(code_points[others], mode="clip")
    return classes


def _line_indices(positions: Array, ends: Array) -> Array:
    """Return the line of each of some ascending positions, given where the lines end."""
    positions_per_line = np.diff(positions.searchsorted(ends, "right"), prepend=0)
    return np.arange(len(ends)).repeat(positions_per_line)


def _size_features(length: Array, words: Array, counts: Array) -> dict[str, Array]:
    """Say how long each line is, and what it is made of. `counts` is [classes, lines]."""
    return {
        "length": np.log(length) / 4,
        "is short": np.clip((30 - length) / 15, 0, 1),
        "is long": np.clip((length - _LONG_LINE_CHARACTERS) / 100, 0, 1),
        "is very long": np.clip((length - 150) / 300, 0, 1),
        "words": np.log(words) / 3,
        # A line's first capital says nothing, since headings, verses and sentences all have one.
        "capitals": np.clip((counts[_UPPER] - 1) / words, 0, 1),
        "digits": np.minimum(3 * counts[_DIGIT] / length, 1),
        "commas": np.minimum(counts[_COMMA] / 3, 1),
        "stops": np.minimum(counts[_STOP] / 4, 1),
        "colons": np.minimum(counts[_COLON], 1),
        "quotes": np.minimum(counts[_QUOTE] / 2, 1),
        "bars": np.minimum(counts[_BAR] / 3, 1),
        "code": np.minimum(2 * counts[_CODE] / (words + 2), 1),
        "symbols": np.minimum(2 * counts[_SYMBOL] / (words + 2), 1),
    }


def _edge_features(classes: Array, starts: Array, ends: Array) -> dict[str, Array]:
    """Say how each line begins and ends."""
    first, last = classes[starts], classes[ends - 1]
    before_last = classes[np.maximum(ends - 2, starts)]
    third_last = classes[np.maximum(ends - 3, starts)]
    has_three_stops = (last == _STOP) & (before_last == _STOP) & (third_last == _STOP)
    ends_in_ellipsis = has_three_stops | (last == _ELLIPSIS) | (before_last == _ELLIPSIS)
    closes_sentence = (before_last == _STOP) & ((last == _QUOTE) | (last == _CODE))
    return {
        "begins in lower case": first == _LOWER,
        "begins without case": (first == _CASELESS) | (first == _WIDE),
        "begins with a digit": first == _DIGIT,
        "begins with a dash": first == _DASH,
        "begins with a quote": first == _QUOTE,
        "begins with code": first == _CODE,
        "ends a sentence": ((last == _STOP) | closes_sentence) & ~ends_in_ellipsis,
        "ends in an ellipsis": ends_in_ellipsis,
        "ends in a comma": last == _COMMA,
        "ends in a colon": last == _COLON,
        "ends in a quote": last == _QUOTE,
    }


def _repeat_features(pages: Sequence[Sequence[str]]) -> dict[str, Array]:
    """Say which lines stand more than once on their page."""
    first_indices: list[int] = []
    for lines in pages:
        first_index_by_line: dict[str, int] = {}
        first_indices += map(first_index_by_line.setdefault, lines, count(len(first_indices)))
    firsts = np.array(first_indices)
    return {
        "is repeated": np.bincount(firsts)[firsts] > 1,
        "stood earlier": firsts != np.arange(len(firsts)),
    }


def _find_stems(code_points: Array, classes: Array) -> tuple[Array, Array]:
    """Return where each long word starts, and a hash of its stem.

    Scripts with wide characters may have no spaces, so there every two characters are a stem.
    """
    is_letter = classes <= _UPPER
    begins_stem = is_letter.copy()
    begins_stem[1:] &= ~is_letter[:-1]
    for offset in range(1, _STEM_LETTERS):
        begins_stem[:-offset] &= is_letter[offset:]
    is_wide = classes == _WIDE
    begins_stem[:-1] |= is_wide[:-1] & is_wide[1:]

    starts = np.flatnonzero(begins_stem)
    is_narrow = ~is_wide[starts]
    hashes = np.zeros(len(starts), np.uint64)
    for offset in range(_STEM_LETTERS):
        letters = code_points[offset:].take(starts) | 0x20  # most capitals lack only this bit
        hashes = (hashes + (letters if offset < 2 else letters * is_narrow)) * _HASH_BASE
    return starts, hashes


def _topic_features(
    stems: Array, line_of_stem: Array, page: Array, length: Array
) -> dict[str, Array]:
    """Say how many of each line's stems stand in other long lines of its page, or in its title.

    An article's lines share their words, while teasers and notices are each about something else.
    A page's first line is usually its title, which the headline above the article repeats.
    """
    # A key has the page's stem in its high bits and the line in its low ones. Sorting the keys
    # brings the lines that have a stem together, and a line's repeats of it are then dropped.
    line_mask = np.uint64(2**20 - 1)
    keys = (stems + page[line_of_stem].astype(np.uint64)) * _HASH_BASE & ~line_mask
    keys |= line_of_stem.astype(np.uint64)
    keys.sort()
    keys = keys[np.diff(keys, prepend=~keys[:1]) != 0]
    line = (keys & line_mask).astype(np.intp)
    stem = np.cumsum(np.diff(keys & ~line_mask, prepend=keys[:1] & ~line_mask) != 0)

    is_long = (length >= _LONG_LINE_CHARACTERS)[line]
    other_long_lines = np.bincount(stem, is_long)[stem] - is_long
    stem_counts = np.bincount(line, minlength=len(page)) + 1
    is_title = np.diff(page, prepend=-1) != 0
    in_title = np.bincount(stem, is_title[line])[stem] - is_title[line]
    title_stems = np.bincount(line, in_title, len(page))
    overlap = 2 * title_stems / (stem_counts + stem_counts[is_title][page])
    return {
        "title words": np.minimum(title_stems / 3, 1),
        "is headline": overlap >= _HEADLINE_OVERLAP,
        "shared words": np.bincount(line, other_long_lines >= 1, len(page)) / stem_counts,
        "key words": np.bincount(line, other_long_lines >= 3, len(page)) / stem_counts,
    }


@functools.cache
def _class_table() -> Array:
    """Return the class of each code point, as an array that code points can index."""
    categories = map(unicodedata.category, map(chr, range(_CLASS_TABLE_SIZE)))
    classes = (_CLASS_BY_UNICODE_CATEGORY.get(category, _SYMBOL) for category in categories)
    table = np.fromiter(classes, np.uint8)
    for start, end in _WIDE_RANGES:
        table[start:end] = _WIDE
    table[_GEORGIAN] = _CASELESS
    for character_class, characters in _CHARACTERS_BY_CLASS.items():
        table[list(map(ord, characters))] = character_class
    return table
