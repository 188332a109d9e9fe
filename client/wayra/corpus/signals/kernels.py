"""The loops over a text's characters, from which the signals come. Numba compiles them.

`features.py` defines what is counted, and tests/plain_signals.py has the same in plain Python.
A text is an array of code points. Indices are unsigned, which spares a check for negative ones.
"""

import functools
import secrets
import unicodedata

import numpy as np

from wayra.protocol.compiling import compiled
from wayra.protocol.schema import Array

_LONG_REPEAT_CHARACTERS = 32
_ECHO_CHARACTERS = 11
_MAX_ECHO_DISTANCE = 500
_KEYWORD_LETTERS = 5
_MAX_KEYWORD_DISTANCE = 250
_MIN_PROSE_CHARACTERS = 30
_MIN_RULE_MARKS = 4

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
_BUCKET_MULTIPLIER = np.uint64(secrets.randbits(64) | 1)
"""This chooses a hash's bucket, and changes no result. It is random so that no text can be written
to fill one bucket, which would take quadratic time."""

# Each character has a set of these flags.
_LOWER = 1 << 0  # also the letters that have no case, and combining marks
_UPPER = 1 << 1
_SPACE = 1 << 2
_SYMBOL = 1 << 3
_SEPARATOR = 1 << 4
_STOP = 1 << 5  # it may end a sentence, but is also found inside "3.5" and "example.org"
_SURE_STOP = 1 << 6  # it ends a sentence wherever it stands
_QUOTE = 1 << 7
_BRACKET = 1 << 8
_PARENTHESIS = 1 << 9
_EXCLAMATION = 1 << 10
_WHITE_SPACE = 1 << 11  # whatever `str.split` splits at
_RULE_MARK = 1 << 12
_LETTER = _LOWER | _UPPER

_FLAG_BY_UNICODE_CATEGORY = {
    **dict.fromkeys(("Ll", "Lo", "Lm", "Mn", "Mc", "Cf"), _LOWER),
    **dict.fromkeys(("Lu", "Lt"), _UPPER),
    **dict.fromkeys(("Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm", "Sc", "Sk", "So"), _SYMBOL),
    "Zs": _SPACE,
}
_NOT_SYMBOLS = {
    0: ",;'¿¡—\N{RIGHT SINGLE QUOTATION MARK}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}、・"
    "\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{TIBETAN MARK INTERSYLLABIC TSHEG}",
    _STOP: ".?!",
    _SURE_STOP: "。؟।።။។།\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
    "\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}",
    _QUOTE: '"“”„«»「」『』《》\N{LEFT SINGLE QUOTATION MARK}',
}
"""These punctuation marks have the flag that is listed here, if any, in place of `_SYMBOL`."""
_FURTHER_FLAGS = {
    _SEPARATOR: "-|·•\N{EN DASH}",
    _BRACKET: "[]|>",
    _PARENTHESIS: "()",
    _EXCLAMATION: "!?",
    _RULE_MARK: "-=_*~.·—─━═",
}
_LAST_IN_TABLE = 0x20000
"""This code point is an ideograph, as is nearly every later one. Those all take its flags."""
_LAST_WHITE_SPACE = 0x3000


def collapse_layout(text: str) -> str:
    """Put one space for each run of white space and ruled lines, and none at the text's ends.

    A ruled line is an underline, a rule between sections, or the dots that lead to a page's number.
    It has four or more marks, with at most one space between each two.
    """
    collapsed = _collapse_layout(_code_points(text), _flag_table())
    return str(collapsed.data, "utf-32-le", "surrogatepass")


def count_features(text: str) -> tuple[int, ...]:
    """Return the text's count for each of `features.NAMES`."""
    return _count_features(_code_points(text), _flag_table(), _BUCKET_MULTIPLIER)


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


@functools.cache
def _flag_table() -> Array:
    """Return the flags of each code point, as an array that code points can index."""
    categories = map(unicodedata.category, map(chr, range(_LAST_IN_TABLE + 1)))
    flags = (_FLAG_BY_UNICODE_CATEGORY.get(category, 0) for category in categories)
    table = np.fromiter(flags, np.uint16)
    for flag, characters in _NOT_SYMBOLS.items():
        table[list(map(ord, characters))] = flag
    white_space = "".join(filter(str.isspace, map(chr, range(_LAST_WHITE_SPACE + 1))))
    for flag, characters in (_FURTHER_FLAGS | {_WHITE_SPACE: white_space}).items():
        table[list(map(ord, characters))] |= flag
    return table


@compiled
def _look_up_flags(text: Array, flag_table: Array) -> Array:
    """Return each character's flags, and then a 0 for the end of the text."""
    flags = np.zeros(len(text) + 1, np.uint16)
    for position in range(len(text)):
        flags[position] = flag_table[np.uint64(min(text[position], _LAST_IN_TABLE))]
    return flags


@compiled
def _collapse_layout(text: Array, flag_table: Array) -> Array:
    flags = _look_up_flags(text, flag_table)
    collapsed = np.empty(len(text), np.uint32)
    size = 0
    follows_space = True
    rule_end = 0
    for position in range(len(text)):
        if flags[position] & _RULE_MARK and position >= rule_end:
            mark_count, end = 1, position + 1
            while end < len(text):
                next_mark = end + 1 if text[end] == ord(" ") else end
                if not flags[next_mark] & _RULE_MARK:
                    break
                mark_count, end = mark_count + 1, next_mark + 1
            if mark_count >= _MIN_RULE_MARKS:
                rule_end = end
        # A space that follows another is written too, and then overwritten, which needs no branch.
        is_space = (flags[position] & _WHITE_SPACE != 0) | (position < rule_end)
        collapsed[np.uint64(size)] = ord(" ") if is_space else text[position]
        size += not (is_space & follows_space)
        follows_space = is_space
    if size and follows_space:
        size -= 1
    return collapsed[:size]


@compiled
def _count_features(text: Array, flag_table: Array, multiplier: np.uint64) -> tuple[int, ...]:
    flags = _look_up_flags(text, flag_table)
    repetition, echoes = _count_repeats(text, multiplier)
    capitals, keywords = _count_words(text, flags, multiplier)
    symbols = separators = brackets = parentheses = exclamations = stops = quotes = prose = 0
    before = 0
    prose_run = 0
    for position in range(len(text)):
        own, after = flags[position], flags[position + 1]
        prose_run = (prose_run + 1) * (own & (_LOWER | _SPACE) != 0)
        prose += prose_run > _MIN_PROSE_CHARACTERS
        prose += _MIN_PROSE_CHARACTERS * (prose_run == _MIN_PROSE_CHARACTERS)
        if own & ~(_LETTER | _SPACE | _WHITE_SPACE):
            symbols += own & _SYMBOL != 0
            brackets += own & _BRACKET != 0
            parentheses += own & _PARENTHESIS != 0
            exclamations += own & _EXCLAMATION != 0
            quotes += own & _QUOTE != 0
            if own & _SEPARATOR and before & _SPACE and after & _SPACE:
                separators += 1
            if own & _SURE_STOP or (own & _STOP and before & _LOWER and not after & _LETTER):
                stops += 1
        before = own
    return (
        repetition, echoes, capitals, symbols, separators, brackets, parentheses, exclamations,
        keywords, stops, quotes, prose,
    )  # fmt: skip


@compiled
def _count_repeats(text: Array, multiplier: np.uint64) -> tuple[int, int]:
    """Return the counts for `repetition` and `echoes`."""
    long_hashes = _hash_runs(text, _LONG_REPEAT_CHARACTERS)
    begins_repeat = _find_recurring(long_hashes, len(text), multiplier)
    short_hashes = _hash_runs(text, _ECHO_CHARACTERS)
    begins_echo = _find_recurring(short_hashes, _MAX_ECHO_DISTANCE, multiplier)

    repetition = echoes = 0
    repeat_end = 0
    for position in range(len(text)):
        if position < len(begins_repeat) and begins_repeat[position]:
            repeat_end = position + _LONG_REPEAT_CHARACTERS
        echo_start = position + 1 - _ECHO_CHARACTERS
        ends_echo = echo_start >= 0 and begins_echo[echo_start] != 0
        repetition += position < repeat_end
        echoes += (position < repeat_end) | ends_echo
    return repetition, echoes


@compiled
def _count_words(text: Array, flags: Array, multiplier: np.uint64) -> tuple[int, int]:
    """Return the counts for `capitals` and `keywords`."""
    word_starts = np.empty(len(text), np.uint32)
    word_count = 0
    follows_letter = False
    for position in range(len(text)):
        is_letter = flags[position] & _LETTER != 0
        word_starts[np.uint64(word_count)] = position
        word_count += is_letter & (not follows_letter)
        follows_letter = is_letter

    capitals = 0
    for index in range(1, word_count):
        capitals += flags[word_starts[index - 1]] & flags[word_starts[index]] & _UPPER != 0

    stems = np.empty(word_count, np.uint64)
    stem_starts = np.empty(word_count, np.int64)
    stem_count = 0
    for index in range(word_count):
        start = word_starts[index]
        if start + _KEYWORD_LETTERS > len(text):
            break
        stem = np.uint64(0)
        is_long = True
        for position in range(start, start + _KEYWORD_LETTERS):
            is_long &= flags[position] & _LETTER != 0
            # Most capitals lack only the bit 0x20.
            stem = stem * _HASH_BASE + np.uint64(text[position] | 0x20)
        stems[stem_count] = stem
        stem_starts[stem_count] = start
        stem_count += is_long

    keywords = 0
    words_back = _find_recurring(stems[:stem_count], _MAX_KEYWORD_DISTANCE, multiplier)
    for index in range(stem_count):
        distance = stem_starts[index] - stem_starts[index - words_back[index]]
        keywords += 0 < distance <= _MAX_KEYWORD_DISTANCE
    return capitals, keywords


@compiled
def _hash_runs(text: Array, length: int) -> Array:
    """Return a 64-bit hash of the run of `length` characters that begins at each position."""
    hashes = np.empty(max(len(text) - length + 1, 0), np.uint64)
    rolling = np.uint64(0)
    first_weight = np.uint64(1)
    for position in range(min(length - 1, len(text))):
        rolling = rolling * _HASH_BASE + text[position]
        first_weight *= _HASH_BASE
    for start in range(len(hashes)):
        rolling = rolling * _HASH_BASE + text[np.uint64(start + length - 1)]
        hashes[start] = rolling
        rolling -= first_weight * text[start]
    return hashes


@compiled
def _find_recurring(hashes: Array, reach: int, multiplier: np.uint64) -> Array:
    """Say how far before each hash the nearest equal one is, or 0 if none is within `reach`.

    A hash table holds the latest index for each bucket, and each index links to the one before it.
    The table is mostly empty, so that the processor can predict that a search ends at once.
    """
    bucket_bits = 4
    while (1 << bucket_bits) < 16 * min(len(hashes), reach):
        bucket_bits += 1
    latest = np.full(1 << bucket_bits, -1, np.int32)
    previous = np.empty(len(hashes), np.int32)
    distances = np.zeros(len(hashes), np.int32)
    for index in range(len(hashes)):
        bucket = (hashes[index] * multiplier) >> np.uint64(64 - bucket_bits)
        candidate = previous[index] = latest[bucket]
        latest[bucket] = index
        earliest = max(index - reach, 0)
        while candidate >= earliest:
            if hashes[np.uint64(candidate)] == hashes[index]:
                distances[index] = index - candidate
                break
            candidate = previous[np.uint64(candidate)]
    return distances
