"""What the signals' kernels compute, in plain Python.

Stored jobs and cut-offs depend on these values. Whoever changes them must raise `columns.VERSION`.
"""

import re
import unicodedata
from collections import Counter
from itertools import pairwise

RULED_LINE = re.compile(r"[-=_*~.·—─━═](?: ?[-=_*~.·—─━═]){3,}+")
CHUNK_CHARACTERS = 2**17
CHARACTERS_BY_CLASS = {
    ",": ",;'¿¡—\u2019\u060c\u061b、・\uff0c\uff1b\u0f0b",
    "-": "-|·•\u2013",
    ".": ".?!",
    "。": "。؟।።။។།\uff1f\uff01\u06d4\u0589",
    '"': '"“”„«»「」『』《》\u2018',
}


def collapse_layout(text):
    return " ".join(RULED_LINE.sub(" ", text).split())


def count_features(text):
    counts = Counter()
    for start in range(0, max(len(text), 1), CHUNK_CHARACTERS):
        counts.update(_count_in_chunk(text[start : start + CHUNK_CHARACTERS]))
    return dict(counts)


def _class_of(character):
    """Return a character that stands for this one's class, such as "a" for a lower-case letter."""
    for example, characters in CHARACTERS_BY_CLASS.items():
        if character in characters:
            return example
    category = unicodedata.category(character)
    if category in ("Ll", "Lo", "Lm", "Mn", "Mc", "Cf") or ord(character) >= 0x20000:
        return "a"
    if category in ("Lu", "Lt"):
        return "A"
    if category == "Zs":
        return " "
    return "#" if category[0] in "PS" else ","


def _recurring(values_by_position, reach):
    """Yield the positions whose value also stands at most `reach` positions earlier."""
    latest = {}
    for position, value in values_by_position:
        if value in latest and position - latest[value] <= reach:
            yield position
        latest[value] = position


def _runs(text, length):
    return [(start, text[start : start + length]) for start in range(len(text) - length + 1)]


def _count_in_chunk(text):
    classes = "".join(map(_class_of, text))
    repeat_starts = _recurring(_runs(text, 32), len(text))
    repeated = {position for start in repeat_starts for position in range(start, start + 32)}
    echo_ends = {start + 10 for start in _recurring(_runs(text, 11), 500)}
    words = list(re.finditer("[aA]+", classes))
    stems = [
        (
            word.start(),
            tuple(ord(letter) | 0x20 for letter in text[word.start() : word.start() + 5]),
        )
        for word in words
        if len(word[0]) >= 5
    ]
    return {
        "repetition": len(repeated),
        "echoes": len(repeated | echo_ends),
        "capitals": sum(first[0][0] == second[0][0] == "A" for first, second in pairwise(words)),
        "symbols": classes.count("#") + classes.count("-"),
        "separators": len(re.findall("(?<= )-(?= )", classes)),
        "brackets": sum(map(text.count, "[]|>")),
        "parentheses": sum(map(text.count, "()")),
        "exclamations": sum(map(text.count, "!?")),
        "keywords": len(list(_recurring(stems, 250))),
        "stops": len(re.findall(r"(?<=a)\.(?![aA])|。", classes)),
        "quotes": classes.count('"'),
        "prose": sum(map(len, re.findall("[a ]{30,}", classes))),
    }
