"""The shares of a text's characters that are repeated, symbols, prose and so on."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from wayra.corpus.signals import repeats
from wayra.protocol.schema import Array

NAMES = ("repetition", "echoes", "capitals", "symbols", "separators", "stops", "quotes", "prose")
"""docs/signals.md defines them."""

_PROSE = 30

_OTHER, _LOWER, _SPACE, _UPPER, _SYMBOL, _SEPARATOR, _STOP, _WIDE_STOP, _QUOTE = range(9)
_BY_CATEGORY = dict.fromkeys(("Ll", "Lo", "Lm", "Mn", "Mc", "Cf"), _LOWER)
_BY_CATEGORY |= {"Zs": _SPACE, "Lu": _UPPER, "Lt": _UPPER}
_BY_CHARACTER = {
    _OTHER: ",;'¿¡—\N{RIGHT SINGLE QUOTATION MARK}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}、・"
    "\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{TIBETAN MARK INTERSYLLABIC TSHEG}",
    _SEPARATOR: "-|·•\N{EN DASH}",
    _STOP: ".?!",
    _WIDE_STOP: "。؟।።။។།\N{FULLWIDTH QUESTION MARK}\N{FULLWIDTH EXCLAMATION MARK}"
    "\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}",
    _QUOTE: '"“”„«»「」『』《》\N{LEFT SINGLE QUOTATION MARK}',
}
_CLASSIFIED = 0x20001  # past it there are only ideographs, to speak of


def counts(texts: Sequence[str]) -> Array:
    """`[texts, NAMES]`: how many characters of each text are of each kind."""
    found = np.zeros((len(texts), len(NAMES)))
    for owners, parts in _batches(texts):
        lengths = np.fromiter(map(len, parts), np.int64, len(parts))
        marks = _marks(np.frombuffer("".join(parts).encode("utf-32-le"), np.uint32), lengths)
        starts = lengths.cumsum() - lengths
        for column, marked in enumerate(marks):
            found[owners, column] += np.add.reduceat(marked, starts, dtype=np.int32)
    return found


def _batches(texts: Sequence[str]) -> Iterator[tuple[list[int], list[str]]]:
    """Parts of different texts, few enough to stay in the processor's cache."""
    owners: list[int] = []
    parts, size = list[str](), 0
    for index, text in enumerate(texts):
        for start in range(0, len(text), repeats.PART):
            part = text[start : start + repeats.PART]
            if parts and size + len(part) > repeats.PART // 4:
                yield owners, parts
                owners, parts, size = [], [], 0
            owners.append(index)
            parts.append(part)
            size += len(part)
    if parts:
        yield owners, parts


def _marks(codes: Array, lengths: Array) -> tuple[Array, ...]:
    places = np.arange(len(codes), dtype=np.int32)
    starts = (lengths.cumsum() - lengths).astype(np.int32)
    start = starts.repeat(lengths)
    within = places - start

    kinds = _kinds().take(codes, mode="clip")
    before, after = np.roll(kinds, 1), np.roll(kinds, -1)
    before[starts], after[starts - 1] = _OTHER, _OTHER
    separators = (kinds == _SEPARATOR) & (before == _SPACE) & (after == _SPACE)
    stops = (kinds == _STOP) & (before == _LOWER) & (after != _LOWER) & (after != _UPPER)
    broken = (kinds != _LOWER) & (kinds != _SPACE)
    since = places - np.maximum.accumulate(np.where(broken, places, start - 1))

    letters = (kinds == _LOWER) | (kinds == _UPPER)
    words = np.flatnonzero(letters & (before != _LOWER) & (before != _UPPER))
    capital = kinds[words] == _UPPER
    pairs = capital[1:] & capital[:-1] & (start[words[1:]] == start[words[:-1]])
    capitals = np.zeros(len(codes), bool)
    capitals[words[1:][pairs]] = True

    repeated, echoes = repeats.marks(codes, start, within)
    return (
        repeated,
        repeated | echoes,
        capitals,
        (kinds == _SYMBOL) | (kinds == _SEPARATOR),
        separators,
        stops | (kinds == _WIDE_STOP),
        kinds == _QUOTE,
        repeats.covered(since >= _PROSE, _PROSE),
    )


@functools.cache
def _kinds() -> Array:
    categories = map(unicodedata.category, map(chr, range(_CLASSIFIED)))
    usual = (_BY_CATEGORY.get(name, _SYMBOL if name[0] in "PS" else _OTHER) for name in categories)
    kinds = np.fromiter(usual, np.uint8)
    for kind, characters in _BY_CHARACTER.items():
        kinds[list(map(ord, characters))] = kind
    return kinds
