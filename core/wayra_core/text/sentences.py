"""Where sentences begin and end, in Spanish, Portuguese and English."""

import re
from collections.abc import Iterator
from itertools import pairwise

import sentencex

from wayra.protocol.schema import Span

_LANGUAGES = ("es", "pt", "en")
# The splitter never cuts inside quotes, so one stray quote mark would join everything up to the
# next. Reading a stretch at a time contains that, and keeps the time linear.
_STRETCH = 1500
# A line break that only wraps a sentence: none ended, and a lower-case word follows; or the line
# ends in a comma or a short lower-case word such as "by", which no heading or list item does.
_WRAP = re.compile(
    r"(?=[ \t]{0,80}+\r?\n)"  # which fails quickly nearly everywhere
    r"(?:(?<=[^\s.!?:])[ \t]*\r?\n(?=[ \t]*[a-zà-öø-ÿ]+\b(?![.)]))"
    r"|(?:(?<=,)|(?<= [a-zé])|(?<= [a-z]{2})|(?<= (?:the|and|for|was|del|los|las|por|con|com|que)))"
    r"[ \t]*\r?\n(?=\w(?!\w?[.)] )))"
)
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")


def sentence_spans(text: str) -> list[Span]:
    """Spans that cover all but the white space between sentences.

    Text without punctuation is cut between words, every 1,500 characters at most.
    """
    if "\n" in text:
        text = _WRAP.sub(lambda wrap: " " * len(wrap[0]), text)
    spans = []
    for line in _LINE.finditer(text):
        for start, end in pairwise([line.start(), *_cuts(text, *line.span())]):
            if trimmed := _LINE.search(text, start, end):
                spans.append(trimmed.span())
    return spans


def _cuts(text: str, start: int, end: int) -> Iterator[int]:
    while end - start > _STRETCH:
        stop = start + _STRETCH
        cuts = _boundaries(text, start, stop) or [text.rfind(" ", start + 1, stop) + 1 or stop]
        yield from cuts
        start = cuts[-1]
    yield from _boundaries(text, start, end)
    yield end


def _boundaries(text: str, start: int, end: int) -> list[int]:
    """Each language knows its own abbreviations, so a sentence ends only where all three agree."""
    stretch = text[start:end]
    agreed = set.intersection(
        *(
            {found["start_index"] for found in sentencex.get_sentence_boundaries(language, stretch)}
            for language in _LANGUAGES
        )
    )
    return sorted(start + index for index in agreed - {0})
