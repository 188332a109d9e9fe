"""Cutting an answer into claims. Answers are often Markdown, which NLI models read badly."""

import re
from dataclasses import dataclass

from wayra._results import Span
from wayra._sentences import sentence_spans

_QUOTED = re.compile(r"^[ \t]*(?:>[ \t]*)+", re.MULTILINE)
_BREAK = re.compile(
    r"""^[ \t]*(?:
        (?:```|~~~).*             # a fence's own line
        | [-*_=|: \t]{3,}\r?$     # a rule, also under a table's header
        | (?:[-*+•]|\d{1,2}[.)])(?=[ \t]+\S)   # a list's marker
    )""",
    re.MULTILINE | re.VERBOSE,
)
_HEADING = re.compile(r"^[ \t]*#{1,6}[ \t].*", re.MULTILINE)
_INLINE = re.compile(r"\*\*|__|`|\[\^?\d{1,3}(?:, ?\d{1,3})*\]")  # emphasis, code, citations
_LOOSE_STOP = re.compile(r" (?=[.,:;!?](?: |$))")  # left by markup that stood before it
_DIGIT = re.compile(r"\d")
_FRAGMENT_WORDS = 3
"""An item of up to this many words says nothing without the line that introduces it."""


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    span: Span | None
    hypothesis: str
    """What the model is asked."""


def statements(answer: str) -> list[Statement]:
    # Markup is blanked rather than removed, so that spans still count the answer's characters.
    prose = _INLINE.sub(_blank, _BREAK.sub(_empty_lines, _QUOTED.sub(_blank, answer)))
    spans = sentence_spans(_HEADING.sub(_blank, prose)) or sentence_spans(prose)
    found: list[Statement] = []
    lead_in = ""
    for index, (start, end) in enumerate(spans):
        sentence = _LOOSE_STOP.sub("", " ".join(prose[start:end].split()))
        if not any(map(str.isalnum, sentence)):
            continue
        if sentence.endswith(":") and index + 1 < len(spans) and not _DIGIT.search(sentence):
            lead_in = sentence
            continue
        if len(sentence.split()) > _FRAGMENT_WORDS:
            lead_in = ""
        found.append(Statement(answer[start:end], (start, end), f"{lead_in} {sentence}".lstrip()))
    return found


def _blank(markup: re.Match[str]) -> str:
    return " " * len(markup[0])


def _empty_lines(markup: re.Match[str]) -> str:
    """So that an item is not taken for the wrapped end of the line above."""
    return "\n" * len(markup[0])
