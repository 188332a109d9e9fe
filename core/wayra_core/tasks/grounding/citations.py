"""Finds the citations in an answer, such as `[1]`, `[Source: a.pdf, p. 3]` or `(doc2)`.

No source supports a citation's own characters, so grounding removes them before a claim is judged.
They are *blanked*, which means replaced with as many spaces, so that positions in the answer stay
valid. The patterns know English, Spanish and Portuguese.
"""

import re

from wayra_core.text.words import FUNCTION_WORDS

_MAX_CITED_NUMBER = 30

# Numbers alone: "1", "^2", "1, 3" or "1-3".
_NUMBERS = r"\^?\d{1,3}(?:(?:, ?|[-\u2013])\d{1,2})*+"

# A source that is named: "see passages 1 and 2", "Source: Folha" or "a.pdf", and perhaps a page.
_SOURCE_WORD = r"(?i:(?:source|doc(?:ument)?o?|passage|pasaje|trecho|fuente|fonte|ref)s?|passagem)"
_NUMBERED_SOURCE = rf"(?i:see |ver )?{_SOURCE_WORD}[ _:.]{{0,2}}\d{{1,3}}"
_NUMBERED_SOURCES = (
    rf"{_NUMBERED_SOURCE}(?:(?:[,;] ?|,? (?:and|[ye&]) )(?:{_NUMBERED_SOURCE}|\d{{1,2}}))*+"
)
# Two lower-case words after the colon begin a sentence rather than a name.
_LABELLED_SOURCE = rf"{_SOURCE_WORD}: (?![a-z]++ [a-z]++ )[^][()\n]{{1,200}}+"
_FILE_NAME = r"[\w-]{1,80}+\.(?:pdf|html?|docx?|pptx?|xlsx?|md|txt|csv|json)"
_PAGE = r"(?i:p|pp|pg|page|pág|página)\.? ?\d++(?:[-\u2013]\d++)?"
_NAMED_SOURCE = rf"(?:{_NUMBERED_SOURCES}|{_LABELLED_SOURCE}|{_FILE_NAME})(?:[,:] ?{_PAGE})?"

# The form that assistants with file search write: "【4:0†source】".
_FILE_SEARCH_MARK = r"【\d[\d:]*+†[^【】\n]*+】"

# Bracketed numbers after a function word or "=" are a value, as in "the range is [1, 5]".
_VALUE = rf"(?:\b(?=\w++ ?\[)(?:{'|'.join(FUNCTION_WORDS)}|é)|=) ?\[{_NUMBERS}\]"

_PLAIN_CITATION = re.compile(
    rf"(?P<value>{_VALUE})"
    rf"|\[(?:(?P<numbers>{_NUMBERS})|{_NAMED_SOURCE})\]"
    rf"|\({_NAMED_SOURCE}\)"
    rf"|{_FILE_SEARCH_MARK}"
)

# Markdown links that are citations: "[1](url)", "[[1]](url)" or "([any text](url))".
_LINK_TARGET = r"\((?:[^()\s]++|\([^()\s]*+\))*+\)"
_LINKED_CITATION = re.compile(
    rf"\[(?:\[{_NUMBERS}\]|{_NUMBERS})\]{_LINK_TARGET}|\(\[[^][\n]*+\]{_LINK_TARGET}\)"
)


def blank_citations(text: str) -> str:
    """Blank the citations of every kind."""
    return blank_plain_citations(blank_linked_citations(text))


def blank_linked_citations(text: str) -> str:
    """Blank the citations that are Markdown links, with their addresses."""
    return _LINKED_CITATION.sub(blank, text)


def blank_plain_citations(text: str) -> str:
    """Blank the citations that are not links."""
    return _PLAIN_CITATION.sub(_blank_unless_figures, text)


def blank(match: re.Match[str]) -> str:
    """Return a space for each matched character. This is a replacement for `re.sub`."""
    return " " * len(match[0])


def _blank_unless_figures(match: re.Match[str]) -> str:
    """Blank a citation, but keep bracketed figures, such as a vote of [52-48] or a score of [3-1].

    The numbers of a citation are small, and they rise.
    """
    if match["value"]:
        return match[0]
    numbers = [int(digits) for digits in re.findall(r"\d+", match["numbers"] or "")]
    if numbers != sorted(set(numbers)) or max(numbers, default=0) > _MAX_CITED_NUMBER:
        return match[0]
    return blank(match)
