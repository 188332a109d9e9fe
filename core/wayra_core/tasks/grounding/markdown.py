"""Cuts a Markdown text into blocks: paragraphs, list items, table rows and headings.

Grounding uses the blocks to cut an answer into claims, and to find the rows of a table in a source.
It needs each block's position in the text, which markdown-it does not give. So one rule of ours,
`_parse_line`, takes the place of the library's block rules. It calls those only where they safely
apply, and otherwise emits one line of prose with its position.

The reading is looser than CommonMark, since language models write loose Markdown, and since no
text may be hidden from the check.
"""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token

from wayra_core.tasks.grounding.markup import blank_markup, to_plain_text

HEADING_DEPTH = -1
"""The depth of a heading. A horizontal rule or a code fence counts as a heading without text."""

# Each level of a list has three depths. Bullets under a numbered item are often not indented, so
# they count as deeper than it. Further paragraphs of an item are deeper than both.
_DEPTHS_PER_LIST_LEVEL = 3
_NUMBERED_ITEM_OFFSET = -2
_BULLET_ITEM_OFFSET = -1
_TABLE_ROW_OFFSET = 2

_MAX_PARSER_LEVEL = 16
"""Deeper text is read as prose, since markdown-it drops what lies beyond its `maxNesting`."""


class MarkdownBlock(NamedTuple):
    """One block. It lies at `text[start:end]`, except for a heading, whose span is empty."""

    start: int
    end: int
    depth: float
    """This is 0 for a plain paragraph. A list is deeper than the paragraph or item above it."""
    plain_text: str = ""
    """A heading's title, or a table's row as "Column: cell. Column: cell.". Prose has none."""
    cells: Sequence[tuple[str, str]] = ()
    """For a table's row, the column's name and the text of each cell that is not empty."""


class _Line(NamedTuple):
    """The position of one line of prose."""

    number: int
    start: int
    end: int
    list_item: Token | None
    """The token that opens a list item, if this is the item's first line."""


class _Rule(NamedTuple):
    """One of markdown-it's block rules, and the limits within which it is used."""

    parse: Callable[[rules_block.StateBlock, int, int, bool], bool]
    max_lines: int | None
    guard: re.Pattern[str]
    """The rule is tried only where this matches, so "1987." begins no list and ">90%" no quote."""


_TITLE = r"[^\W\d_][^\d\n*.!?:]{0,59}"
"""Matches a few words without digits or punctuation. Anything more could be a statement."""

# The rules that hide text are left out: HTML, indented code and link definitions.
_RULES = (
    # This reads only a table's header, since the rule drops a row's cells beyond the header's.
    _Rule(rules_block.table, 2, re.compile(r".{,2000}+\n")),
    # This reads only the fence's own line, so the code is read as prose.
    _Rule(rules_block.fence, 1, re.compile(r"[`~]++ *+(?:[A-Za-z]\S*+)? *+\n")),
    _Rule(rules_block.blockquote, None, re.compile(r">(?![\d=])")),
    _Rule(rules_block.hr, 1, re.compile("[-*_]")),
    _Rule(rules_block.list_block, None, re.compile(r"(?:[-*+]|\d\d?[.)])[ \t]++\S")),
    _Rule(rules_block.heading, 1, re.compile("#")),
    _Rule(rules_block.lheading, 2, re.compile(rf"{_TITLE}\n[ \t>]*+[-=]{{3}}.*+[\s>]++\S")),
)
_INFORMAL_HEADING = re.compile(
    rf"\*\*(?P<title>{_TITLE})\*\*(?=[ \t]*+\n[\s>]*+\S)|\[\^?\w+\]:?[ \t]*+<?https?://"
)
"""Matches a line that is a title in bold, or a footnote's address, which has no title."""
_TYPOGRAPHIC_BULLET = re.compile(r"(?m)^([ \t>]*+)•(?=[ \t])")
_HEADING_NUMBER = re.compile(r"^\d\d?[.)] ")


def parse_blocks(text: str) -> list[MarkdownBlock]:
    """Return the text's blocks in order."""
    # These replacements keep every position.
    text = text.replace("\r\n", " \n").replace("\r", "\n")
    text = _TYPOGRAPHIC_BULLET.sub(r"\1-", f"{text}\n")
    collector = _BlockCollector(text)
    for token in _PARSER.block.parse(text, _PARSER, {}, []) or ():
        collector.add(token)
    return collector.blocks


class _BlockCollector:
    """Makes blocks from the parser's tokens, which it is given in order."""

    def __init__(self, text: str) -> None:
        self.blocks: list[MarkdownBlock] = []
        self._text = text
        self._list_level = 0
        self._column_names: list[str] = []
        """The header of the table that is being read. It is empty outside a table."""
        self._next_line_number = -1
        """The line that would continue the current paragraph or table."""
        self._previous_token_type = ""

    def add(self, token: Token) -> None:
        if token.tag == "li":
            self._list_level += token.nesting  # +1 where an item opens, and -1 where it closes
        if token.type == "table_open" and token.map:
            self._column_names = []
            self._next_line_number = token.map[1]
        elif self._previous_token_type == "th_open":
            self._column_names.append(_cell_text(token.content))
        elif token.type in ("inline", "hr", "fence"):
            title = _HEADING_NUMBER.sub("", to_plain_text(blank_markup(token.content)))
            self.blocks.append(MarkdownBlock(0, 0, HEADING_DEPTH, title.rstrip(":# ")))
        elif token.type == "line":
            self._add_line(token.meta["line"], token.content)
        self._previous_token_type = token.type

    def _add_line(self, line: _Line, content: str) -> None:
        """Begin a block with the line, or add it to the current paragraph or table."""
        in_table = bool(self._column_names)
        continues = line.list_item is None and line.number == self._next_line_number
        if not continues or (in_table and "|" not in content):
            self.blocks.append(MarkdownBlock(line.start, line.end, self._depth(line)))
            self._column_names = []
        elif in_table:
            self._add_table_row(line, content)
        else:
            self.blocks[-1] = self.blocks[-1]._replace(end=line.end)
        self._next_line_number = line.number + 1

    def _add_table_row(self, line: _Line, content: str) -> None:
        texts = list(map(_cell_text, escapedSplit(content.removeprefix("|"))))
        named = zip_longest(self._column_names[: len(texts)], texts, fillvalue="")
        cells = [(column, text) for column, text in named if text]
        if cells:
            row = " ".join(f"{column}: {text}.".removeprefix(": ") for column, text in cells)
            depth = _DEPTHS_PER_LIST_LEVEL * self._list_level + _TABLE_ROW_OFFSET
            self.blocks.append(MarkdownBlock(line.start, line.end, depth, row, cells))

    def _depth(self, line: _Line) -> float:
        """Return the depth of the paragraph or list item that this line begins."""
        depth = _DEPTHS_PER_LIST_LEVEL * self._list_level
        if line.list_item is None:
            return depth
        is_numbered = bool(line.list_item.info)
        depth += _NUMBERED_ITEM_OFFSET if is_numbered else _BULLET_ITEM_OFFSET
        # An item that is indented too little for Markdown to nest it is still meant to be deeper
        # than the one before. So its indent adds a fraction, which stays below 1.
        line_start = self._text.rfind("\n", 0, line.start) + 1
        marker = self._text[line_start : line.start]
        indent = len(marker) - len(marker.lstrip())
        return depth + indent / (indent + 1)


def _cell_text(cell: str) -> str:
    """Return a cell's plain text. It is read as the value of a label, so a lone ✅ is "yes"."""
    labelled = to_plain_text(f": {blank_markup(cell)}")
    return labelled[1:].lstrip().rstrip(".")


def _parse_line(state: rules_block.StateBlock, line: int, end_line: int, silent: bool) -> bool:
    """Parse the block that begins on this line. This is the only block rule that the parser has.

    Prose is taken one line at a time, so that a list of any number or indent can follow it.
    """
    if silent:
        # The parser asks whether this line ends the quote or list above it. It always does, since
        # a quote that ran on over unmarked lines would take quadratic time.
        return True
    start = state.bMarks[line] + state.tShift[line]
    list_item = None
    if state.tokens and state.tokens[-1].type == "list_item_open":
        list_item = state.tokens[-1]

    # What follows a bullet is always prose, as in "- > 5 years".
    if list_item is None:
        heading = _INFORMAL_HEADING.match(state.src, start)
        if heading:
            state.push("inline", "", 0).content = heading["title"] or ""
            state.line = line + 1
            return True
        if state.level <= _MAX_PARSER_LEVEL and _apply_rules(state, line, end_line, start):
            return True

    token = state.push("line", "", 0)
    token.content = state.src[start : state.eMarks[line]].rstrip()
    token.meta["line"] = _Line(line, start, start + len(token.content), list_item)
    state.line = line + 1
    return True


def _apply_rules(state: rules_block.StateBlock, line: int, end_line: int, start: int) -> bool:
    """Try markdown-it's rules on the line whose text begins at `start`, until one takes it."""
    for rule in _RULES:
        stop_line = end_line if rule.max_lines is None else min(line + rule.max_lines, end_line)
        if rule.guard.match(state.src, start) and rule.parse(state, line, stop_line, False):
            return True
    return False


def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("zero")
    parser.block.ruler.at("paragraph", _parse_line, {"alt": ["blockquote", "list"]})
    # markdown-it builds its lists of rules on first use, and another thread could see them half
    # built. Once they are built, parsing changes nothing in the parser.
    parser.block.ruler.getRules("")
    return parser


_PARSER = _make_parser()
