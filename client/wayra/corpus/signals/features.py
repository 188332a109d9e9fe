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

`kernels.py` does the counting.
"""

from collections.abc import Sequence

import numpy as np

from wayra.corpus.signals import kernels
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

_CHUNK_CHARACTERS = 2**17
"""A longer text is counted in chunks, so that no feature's share grows with a text's length."""


def count_features(texts: Sequence[str]) -> Array:
    """Return an array of the shape [texts, NAMES] that counts each text's characters by feature."""
    counts = np.zeros((len(texts), len(NAMES)))
    for index, text in enumerate(texts):
        counts[index] = kernels.count_features(text[:_CHUNK_CHARACTERS])
        for start in range(_CHUNK_CHARACTERS, len(text), _CHUNK_CHARACTERS):
            counts[index] += kernels.count_features(text[start : start + _CHUNK_CHARACTERS])
    return counts
