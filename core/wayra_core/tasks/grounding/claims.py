"""Cuts an answer into statements: its sentences, list items, table rows and headings.

Only the answer's structure decides here. Whether a statement claims anything, as a greeting does
not, is for the checker to say.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding.markdown import MarkdownBlock, parse_blocks
from wayra_core.tasks.grounding.markup import blank_markup, to_plain_text
from wayra_core.text.sentences import sentence_spans

_ABBREVIATION_AT_END = re.compile(
    r"(?i)\b(?:app?rox|profa|dra|sra|srta|lic|ing|arq|eng|avda|av|art|núm|tel|p[aá]g|dpto|vs)\.$"
)
"""The sentence splitter lacks these abbreviations, none of which ends a sentence."""
_ABBREVIATION_BEFORE_FIGURE = re.compile(r"(?i)\b(?:m[aá]x|m[ií]n|no|nº|ca|est|ed|vol|cap)\.$")


@dataclass(frozen=True, slots=True)
class Statement:
    """One unit of an answer."""

    span: Span
    plain_text: str
    """The statement without its markup. A table's row has its columns' names too."""
    is_title: bool = False
    """Whether it only introduces what follows, as a heading does."""


def split_statements(text: str) -> list[Statement]:
    """Return the statements in order. Each has some letter or digit."""
    statements: list[Statement] = []
    for block in parse_blocks(text):
        if block.kind == "prose":
            statements += _sentences(text, block)
        else:
            content = block.labelled_cells or text[block.start : block.end]
            plain_text = to_plain_text(blank_markup(content))
            is_title = block.kind == "heading"
            statements.append(Statement((block.start, block.end), plain_text, is_title))
    statements = [each for each in statements if any(map(str.isalnum, each.plain_text))]
    if statements:  # The last one introduces nothing, whatever it looks like.
        statements[-1] = replace(statements[-1], is_title=False)
    return statements


def _sentences(text: str, block: MarkdownBlock) -> Iterator[Statement]:
    """Yield the sentences of a paragraph or a list item."""
    raw = text[block.start : block.end]
    blanked = blank_markup(raw)
    previous_end = 0
    for start, end in _whole_sentence_spans(blanked):
        plain_text = to_plain_text(blanked[start:end])
        # A statement keeps its marks of emphasis, so the span grows over those on both sides.
        start = previous_end + len(raw[previous_end:start].rstrip("*_`["))
        while raw.startswith(("*", "_", "`"), end):
            end += 1
        span = (block.start + start, block.start + end)
        yield Statement(span, plain_text, is_title=plain_text.endswith(":"))
        previous_end = end


def _whole_sentence_spans(text: str) -> list[Span]:
    """Find the sentences, and join those that were cut at an abbreviation.

    Each half of a false sentence may well be supported, so a missed cut is better than a wrong one.
    """
    spans: list[Span] = []
    for start, end in sentence_spans(text):
        if spans and _is_one_sentence(text, spans[-1], start):
            spans[-1] = (spans[-1][0], end)
        else:
            spans.append((start, end))
    return spans


def _is_one_sentence(text: str, first: Span, next_start: int) -> bool:
    first_start, first_end = first
    ending = text[max(first_start, first_end - 8) : first_end]
    if not ending.endswith(".") or "\n" in text[first_end:next_start]:
        return False
    following = text[next_start]
    if following.islower() or _ABBREVIATION_AT_END.search(ending):
        return True
    return following.isdigit() and _ABBREVIATION_BEFORE_FIGURE.search(ending) is not None
