"""Finds where sentences begin and end, in Spanish, Portuguese and English.

NLI uses this to cut a long premise into passages, and grounding to cut answers and sources. The
text's language need not be known. A line break ends a sentence, unless it only wraps a long line.
Within a line, the sentencex library decides.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

import sentencex

from wayra.protocol.schema import Span

_LANGUAGES = ("es", "pt", "en")
_MAX_CHUNK_CHARACTERS = 1500
"""The most text that sentencex reads at once.

It never cuts inside quotes, so one stray quote mark would join everything up to the next. Reading
a chunk at a time contains that, and keeps the time linear.
"""
# A line break that only wraps a sentence: none ended, and a lower-case word follows; or the line
# ends in a comma or a short lower-case word such as "by", which no heading or list item does.
_WRAPPING_BREAK = re.compile(
    r"(?=[ \t]{0,80}+\r?\n)"  # which fails quickly nearly everywhere
    r"(?:(?<=[^\s.!?:])[ \t]*\r?\n(?=[ \t]*[a-zà-öø-ÿ]+\b(?![.)]))"
    r"|(?:(?<=,)|(?<= [a-zé])|(?<= [a-z]{2})|(?<= (?:the|and|for|was|del|los|las|por|con|com|que)))"
    r"[ \t]*\r?\n(?=\w(?!\w?[.)] )))"
)
_TRIMMED_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")


def sentence_spans(text: str) -> list[Span]:
    """Return each sentence's `(start, end)`. Only the white space between sentences is left out.

    Text without punctuation is cut between words, every 1,500 characters at most.
    """
    if "\n" in text:
        # As many spaces take the place of each wrapping break, so that positions stay valid.
        text = _WRAPPING_BREAK.sub(lambda match: " " * len(match[0]), text)
    spans = []
    for line in _TRIMMED_LINE.finditer(text):
        boundaries = [line.start(), *_sentence_ends(text, *line.span())]
        for start, end in pairwise(boundaries):
            if trimmed := _TRIMMED_LINE.search(text, start, end):
                spans.append(trimmed.span())
    return spans


def _sentence_ends(text: str, start: int, end: int) -> Iterator[int]:
    """Yield the position after each sentence of the line `text[start:end]`."""
    while end - start > _MAX_CHUNK_CHARACTERS:
        chunk_end = start + _MAX_CHUNK_CHARACTERS
        boundaries = _agreed_boundaries(text, start, chunk_end)
        if not boundaries:
            last_space = text.rfind(" ", start + 1, chunk_end)
            boundaries = [last_space + 1 if last_space >= 0 else chunk_end]
        yield from boundaries
        start = boundaries[-1]
    yield from _agreed_boundaries(text, start, end)
    yield end


def _agreed_boundaries(text: str, start: int, end: int) -> list[int]:
    """Return the positions inside `text[start:end]` at which all the languages begin a sentence.

    Each language knows its own abbreviations, so requiring agreement honours all of them.
    """
    chunk = text[start:end]
    starts_by_language = []
    for language in _LANGUAGES:
        sentences = sentencex.get_sentence_boundaries(language, chunk)
        starts_by_language.append({sentence["start_index"] for sentence in sentences})
    agreed = set.intersection(*starts_by_language) - {0}
    return sorted(start + offset for offset in agreed)
