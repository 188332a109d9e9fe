"""Finding the texts that a student can't judge: those in a script or language that it never saw.

A foreign text and a garbled one are both unfamiliar to a student, but only the garbled one is bad.
So the language identifier is asked about each unfamiliar text. A text gets no score if most of its
letters are of an unseen script, or if the identifier is sure of an unseen language. The identifier
is seldom sure of a garbled text, unless it recognises the language that was garbled.
"""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from wayra.language import identifier
from wayra.protocol.buffers import Buffer
from wayra_core.arrays import Array
from wayra_core.students.format import Coverage

_EXCERPTS = 8
_EXCERPT_BYTES = 160
_SURE_PROBABILITY = 0.5
_MIN_CHARACTERS = 25
"""The identifier is often both sure and wrong about a shorter text."""
_ASCII_NON_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalpha())
_SURVEYED_TEXTS = 5000
_MIN_SEEN_SHARE = 0.002
"""A language or a script counts as seen if this share of a student's training texts have it."""


def is_unseen(texts: Buffer, indices: Array, coverage: Coverage) -> Array:
    """Say, for each of these texts, whether its script or its language is outside the coverage."""
    samples = [_sample(texts, index) for index in indices.tolist()]
    scripts, languages = {None, *coverage.scripts}, {None, *coverage.languages}
    return np.array(
        [
            _script_of_text(sample) not in scripts or language not in languages
            for sample, language in zip(samples, _languages(samples), strict=True)
        ],
        bool,
    )


def survey(texts: Buffer) -> Coverage:
    """Find the languages and scripts of a student's training texts, which are in random order.

    The result has nearly every text tested. A lower `min_familiarity` saves that time.
    """
    samples = [_sample(texts, index) for index in range(min(len(texts), _SURVEYED_TEXTS))]

    def common(names: Iterable[str | None]) -> list[str]:
        counts = Counter(names).most_common()
        return [name for name, count in counts if name and count >= _MIN_SEEN_SHARE * len(samples)]

    # A student of short texts has seen their languages too, so here every guess counts.
    return Coverage(
        languages=common(language for language, _ in identifier.identify(samples)),
        scripts=common(map(_script_of_text, samples)),
        min_familiarity=1.0,
    )


def _sample(texts: Buffer, index: int) -> str:
    """Return a short text whole, and evenly spaced excerpts of a long one."""
    data = texts.data[texts.offsets[index] : texts.offsets[index + 1]]
    if len(data) <= _EXCERPTS * _EXCERPT_BYTES:
        raw = data.tobytes()
    else:
        starts = (len(data) * part // _EXCERPTS for part in range(_EXCERPTS))
        raw = b" ".join(data[start : start + _EXCERPT_BYTES].tobytes() for start in starts)
    return " ".join(unicodedata.normalize("NFKC", raw.decode(errors="ignore")).split())


def _languages(samples: list[str]) -> list[str | None]:
    """Name each text's language, or give None where the identifier is not to be trusted."""
    return [
        language if probability >= _SURE_PROBABILITY and len(sample) >= _MIN_CHARACTERS else None
        for sample, (language, probability) in zip(
            samples, identifier.identify(samples), strict=True
        )
    ]


def _script_of_text(text: str) -> str | None:
    """Name the script that most of a text's letters have, or give None if it has no letters."""
    in_ascii = text.encode("ascii", errors="ignore")
    if len(in_ascii.translate(None, _ASCII_NON_LETTERS)) > len(text) - len(in_ascii):
        return "LATIN"  # whatever the other characters are, which saves counting them
    letters: Counter[str] = Counter()
    for character, count in Counter(text).items():
        if character.isalpha():
            letters[_script_of_letter(character)] += count
    return letters.most_common(1)[0][0] if letters else None


@functools.cache
def _script_of_letter(letter: str) -> str:
    """Unicode's name for a letter begins with its script, as in "GREEK SMALL LETTER ALPHA"."""
    return unicodedata.name(letter, "UNKNOWN").split()[0]
