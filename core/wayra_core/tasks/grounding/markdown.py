"""Cuts a Markdown text into blocks: paragraphs, list items, table rows and headings.

Grounding needs each block's position in the text, which Markdown libraries do not give. The reading
is also looser than CommonMark, since language models write loose Markdown, and since no text may be
hidden from the check. So HTML and indented code are prose here, and "1987." begins no list.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Literal, NamedTuple

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n|\Z)")
_LINE_START = re.compile(
    r"(?:[ \t]*+>(?![\d=]))*+[ \t]*+"
    r"(?:(?P<heading>#{1,6}[ \t]++)|(?P<bullet>(?:[-*+•]|\d\d?[.)])[ \t]++))?"
)
"""Matches the quote marks, and the mark of a heading or a list item, with which a line begins."""
_NO_CONTENT = re.compile(r"[-=*_ \t]*+|(?:`{3,}+|~{3,}+) *+(?:[A-Za-z]\S*+)?")
"""Matches an empty line, a horizontal rule, or a code fence."""
_TABLE_DELIMITER = re.compile(r"(?=.*\|)(?=.*-)[-|: \t]++")
_BOLD_LINE = re.compile(r"\*\*[^*.!?]{1,80}\*\*")
_CELL_SEPARATOR = re.compile(r"(?<!\\)\|")
_MAX_COLUMN_NAME_CHARACTERS = 100
"""Each row repeats the names, so a very long one is cut."""


class MarkdownBlock(NamedTuple):
    """One block, which lies at `text[start:end]`. A table's header counts as a heading."""

    start: int
    end: int
    kind: Literal["prose", "heading", "row"]
    labelled_cells: str = ""
    """A table's row, as "Plan: Pro. Price: $30."."""


def parse_blocks(text: str) -> list[MarkdownBlock]:
    """Return the text's blocks in order."""
    blocks: list[MarkdownBlock] = []
    column_names: list[str] = []  # empty outside a table
    previous_line = None  # as a block, if the line before had content
    for start, end, marks in _lines(text):
        content = text[start:end]
        line = MarkdownBlock(start, end, "prose")
        if previous_line and not column_names and _TABLE_DELIMITER.fullmatch(content):
            column_names = _cells(text[previous_line.start : previous_line.end])
            paragraph = blocks.pop()
            if paragraph.start < previous_line.start:
                blocks.append(paragraph._replace(end=previous_line.start))
            blocks.append(previous_line._replace(kind="heading"))
            continue
        if "|" not in content:
            column_names = []
        if _NO_CONTENT.fullmatch(content):
            previous_line = None
            continue

        if column_names:
            blocks.append(MarkdownBlock(start, end, "row", _label_cells(column_names, content)))
        elif marks["heading"] or (not marks["bullet"] and _BOLD_LINE.fullmatch(content)):
            blocks.append(line._replace(kind="heading"))
        elif previous_line and not marks["bullet"] and blocks[-1].kind == "prose":
            blocks[-1] = blocks[-1]._replace(end=end)
        else:
            blocks.append(line)
        previous_line = line
    return blocks


def _lines(text: str) -> Iterator[tuple[int, int, re.Match[str]]]:
    """Yield where each line's content starts and ends, and the marks that stand before it."""
    for line in _LINE.finditer(text):
        end = line.start() + len(line[0].rstrip())
        marks = _LINE_START.match(text, line.start(), end)
        assert marks is not None  # The pattern matches the empty string.
        yield marks.end(), end, marks


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in _CELL_SEPARATOR.split(line.removeprefix("|"))]


def _label_cells(column_names: list[str], line: str) -> str:
    cells = _cells(line)
    labelled = []
    for name, cell in zip_longest(column_names[: len(cells)], cells, fillvalue=""):
        if cell:
            label = f"{name[:_MAX_COLUMN_NAME_CHARACTERS]}: " if name else ""
            labelled.append(f"{label}{cell.rstrip('.')}.")
    return " ".join(labelled)
