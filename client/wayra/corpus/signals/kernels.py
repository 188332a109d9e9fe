"""The loops over a text's characters, from which the signals come. Numba compiles them.

`features.py` defines what is counted, and tests/plain_signals.py has the same in plain Python.
A text is an array of code points. Indices are unsigned, which spares a check for negative ones.
"""

import codecs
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

_HASH_WEIGHTS = np.array(
    [pow(0x9E3779B97F4A7C15, power, 2**64) for power in (*range(1, 12), 20, 40)], np.uint64
)
"""There is one for each character of a short run, and two for the later parts of a long run."""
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
_UNUSUAL = 1 << 13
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
_USUAL_RANGES = ((0, 0xAD), (0xAE, 0x300), (0x400, 0x483), (0x2010, 0x202A), (0x20A0, 0x20C0))
"""Most Latin and Cyrillic text has only these characters. None is invisible or a styled letter, and
no run of them changes under NFC. All others are `_UNUSUAL`."""
_LAST_IN_TABLE = 0x20000
"""This code point is an ideograph, as is nearly every later one. Those all take its flags."""
_LAST_WHITE_SPACE = 0x3000


def collapse_layout(text: str) -> tuple[str, bool]:
    """Put one space for each run of white space and ruled lines, and none at the text's ends.

    A ruled line is an underline, a rule between sections, or the dots that lead to a page's number.
    It has four or more marks, with at most one space between each two.

    The second result says that normalizing takes no more than this, because the text has no unusual
    character, and no hyphen at the end of a line.
    """
    collapsed, is_plain = _collapse_layout(_code_points(text), _flag_table())
    return codecs.utf_32_le_decode(collapsed.data, "surrogatepass")[0], is_plain


def count_features(text: str) -> tuple[int, ...]:
    """Return the text's count for each of `features.NAMES`."""
    return _count_features(_code_points(text), _flag_table(), _BUCKET_MULTIPLIER)


def _code_points(text: str) -> Array:
    return np.frombuffer(codecs.utf_32_le_encode(text, "surrogatepass")[0], np.uint32)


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
    table |= _UNUSUAL
    for start, end in _USUAL_RANGES:
        table[start:end] ^= _UNUSUAL
    return table


@compiled
def _look_up_flags(text: Array, flag_table: Array) -> Array:
    """Return each character's flags, and then a 0 for the end of the text."""
    flags = np.zeros(len(text) + 1, np.uint16)
    for position in range(len(text)):
        flags[position] = flag_table[np.uint64(min(text[position], _LAST_IN_TABLE))]
    return flags


@compiled
def _collapse_layout(text: Array, flag_table: Array) -> tuple[Array, bool]:
    flags = _look_up_flags(text, flag_table)
    collapsed = np.empty(len(text), np.uint32)
    size = 0
    follows_space = True
    rule_end = 0
    has_broken_word = False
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
        if text[position] == ord("-") and not has_broken_word:
            has_broken_word = _ends_line(text, position)
        # A space that follows another is written too, and then overwritten, which needs no branch.
        is_space = (flags[position] & _WHITE_SPACE != 0) | (position < rule_end)
        collapsed[np.uint64(size)] = ord(" ") if is_space else text[position]
        size += not (is_space & follows_space)
        follows_space = is_space
    if size and follows_space:
        size -= 1
    all_flags = 0
    for position in range(len(text)):
        all_flags |= flags[position]
    return collapsed[:size], not (has_broken_word or all_flags & _UNUSUAL != 0)


@compiled
def _ends_line(text: Array, position: int) -> bool:
    """Return whether only spaces and tabs lie between a position and a line break."""
    for later in range(position + 1, len(text)):
        if text[later] != ord(" ") and text[later] != ord("\t"):
            return bool(text[later] == ord("\n") or text[later] == ord("\r"))
    return False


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
        if own & ~(_LETTER | _SPACE | _WHITE_SPACE | _UNUSUAL):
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
    short_hashes, long_hashes = _hash_runs(text)
    begins_repeat = _find_recurring(long_hashes, len(text), multiplier)
    begins_echo = _find_recurring(short_hashes, _MAX_ECHO_DISTANCE, multiplier)

    is_counted = np.zeros(len(text), np.uint8)
    repetition = 0
    repeat_end = 0
    for start in range(len(begins_repeat)):
        if begins_repeat[start]:
            for position in range(max(start, repeat_end), start + _LONG_REPEAT_CHARACTERS):
                is_counted[position] = 1
                repetition += 1
            repeat_end = start + _LONG_REPEAT_CHARACTERS
    echoes = repetition
    for start in range(len(begins_echo)):
        echoes += (begins_echo[start] != 0) & (is_counted[start + _ECHO_CHARACTERS - 1] == 0)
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
        for offset in range(_KEYWORD_LETTERS):
            is_long &= flags[start + offset] & _LETTER != 0
            # Most capitals lack only the bit 0x20.
            stem += np.uint64(text[start + offset] | 0x20) * _HASH_WEIGHTS[offset]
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
def _hash_runs(text: Array) -> tuple[Array, Array]:
    """Return 64-bit hashes of the echo's run and of the long run that begin at each position.

    A rolling hash would wait for the one before it. These are computed in vector registers.
    """
    short_hashes = np.empty(max(len(text) - _ECHO_CHARACTERS + 1, 0), np.uint64)
    for start in range(len(short_hashes)):
        run_hash = np.uint64(0)
        for offset in range(_ECHO_CHARACTERS):
            run_hash += text[start + offset] * _HASH_WEIGHTS[offset]
        short_hashes[start] = run_hash

    # Three short runs cover a long one, so its hash is made from theirs.
    long_hashes = np.empty(max(len(text) - _LONG_REPEAT_CHARACTERS + 1, 0), np.uint64)
    for start in range(len(long_hashes)):
        middle = short_hashes[start + _ECHO_CHARACTERS]
        last = short_hashes[start + _LONG_REPEAT_CHARACTERS - _ECHO_CHARACTERS]
        long_hashes[start] = (
            short_hashes[start] + middle * _HASH_WEIGHTS[-2] + last * _HASH_WEIGHTS[-1]
        )
    return short_hashes, long_hashes


@compiled
def _find_recurring(hashes: Array, reach: int, multiplier: np.uint64) -> Array:
    """Say how far before each hash the nearest equal one is, or 0 if none is within `reach`.

    A hash table holds the latest index for each bucket, and each index links to the one before it.
    The table is mostly empty, so that the processor can predict that a search ends at once.
    """
    bucket_bits = 4
    while (1 << bucket_bits) < 8 * min(len(hashes), reach):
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
