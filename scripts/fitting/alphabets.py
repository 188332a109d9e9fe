"""Rewriting a labelled text in the form of another writing system.

Nearly all the marked pages are in the Latin alphabet, where capitals and spaces tell a menu's item
from prose. The model reads only a line's form, so made-up words teach it to do without those.
"""

import re
import zlib
from random import Random

from fitting.articles import Line

_WORD = re.compile(r"[^\W\d_]+")
_HEBREW = range(0x5D0, 0x5EB)
_IDEOGRAPHS = range(0x4E00, 0x9FA0)
_SPACE_AFTER_IDEOGRAPH = re.compile(r"(?<=[\u4e00-\u9f9f,.]) ")


def in_other_script(lines: list[Line], rng: Random) -> list[Line]:
    """Return the lines in the form of Hebrew, of Thai, or of Chinese and Japanese."""
    rewrite = rng.choice([_like_hebrew, _like_hebrew, _like_thai, _like_chinese, _like_chinese])
    texts = rewrite("\n".join(line.text for line in lines), rng).split("\n")
    pairs = zip(texts, lines, strict=True)
    return [Line(text.strip() or line.text, line.is_main) for text, line in pairs]


def _like_hebrew(text: str, rng: Random) -> str:
    """Write a text in letters that have no case, as Arabic and Hindi are too."""
    letters = filter(str.isalpha, set(text.lower()))
    table = {ord(letter): _HEBREW[ord(letter) % len(_HEBREW)] for letter in letters}
    return text.lower().translate(table)


def _like_thai(text: str, rng: Random) -> str:
    """Write a text with no case, no spaces between words, and a space for each comma or stop."""
    unspaced = _like_hebrew(text, rng).replace(" ", "")
    return re.sub(r"[,.?!]+", " ", unspaced)


def _like_chinese(text: str, rng: Random) -> str:
    """Write a text in ideographs, with no spaces."""
    # Chinese needs the fewest characters for a word, and Japanese the most.
    letters_per_character = rng.uniform(1.5, 3)

    def as_ideographs(word: re.Match[str]) -> str:
        count = max(1, round(len(word[0]) / letters_per_character))
        start = zlib.crc32(word[0][:5].lower().encode())
        return "".join(chr(_IDEOGRAPHS[(start + n) % len(_IDEOGRAPHS)]) for n in range(count))

    return _SPACE_AFTER_IDEOGRAPH.sub("", _WORD.sub(as_ideographs, text))
