"""The prose in a Markdown answer, and where it lies.

Parsers give no character positions, so markup is blanked in place instead.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from wayra.text.words import FUNCTION_WORDS

HEADING = -1
"""The depth of a heading, and of a rule or the like, which is a heading without words."""

_QUOTED = re.compile(r"^[ \t]*+(?:>(?![\d=])[ \t]*)+", re.MULTILINE)
_TITLE = r"[^\W\d_][^\d\n*.!?:]{0,59}"  # anything more could be a statement
_ROW = r"[^\n|]*+\|.*+"
_BIBLIOGRAPHY = r"""[#*\ ]*+(?i:sources?|f(?:ue|o)ntes?|refer[eê]nc(?:e|ia)s)[:*]*+
    (?:\s*+(?:-\ )?\[\d+\].*+)++"""
_EDGE = re.compile(
    rf"""^(?P<indent>[ \t]*+)(?:
        (?=.{{,2000}}+\n)                       # each row repeats the header
        (?P<header>{_ROW})\n(?=[^\n|]*+\|)[-|: \t]{{3,}}+\r?$(?P<rows>(?:\n{_ROW})*+)
        | (?P<divider>
            {_BIBLIOGRAPHY}
            | \#{{1,6}}[ \t](?:\d{{1,2}}[.)]\ )?(?P<hashed>.*)
            | \*\*(?P<bold>{_TITLE})\*\*(?=[ \t\r]*+\n\s*+\S)
            | (?P<underlined>{_TITLE})\n(?:===++|---++)(?=[ \t\r]*+\n\s*+\S)
            | ```++[^`\n]*+$ | ~~~.*           # a fence's own line
            | [-*_=|: \t]{{3,}}+\r?$           # a rule
            | \[\^?\w+\]:?[ \t]*+<?https?://.* # a footnote's address
        )
        | (?:(?P<bullet>[-*+•])|(?P<number>\d{{1,2}}[.)]))(?=[ \t]++\S)
        | \r?$
    )""",
    re.MULTILINE | re.VERBOSE,
)
_TARGET = r"\((?:[^()\s]++|\([^()\s]*+\))*+\)"
_CITED = r"\^?\d{1,3}(?:(?:,\ ?|[-\u2013])\d{1,2})*+"
_NAMED = r"(?i:sources?|doc(?:ument)?o?|passage|fuente|fonte)[ _:]{0,2}\d{1,3}"
_NAMES = rf"{_NAMED}(?:[,;]\ ?(?:{_NAMED}|\d{{1,2}}))*+"
_INLINE = re.compile(
    rf"""`(?P<code>[^`\n]++)`
    | \[(?:\[{_CITED}\]|{_CITED})\]{_TARGET} | \(\[[^][\n]*+\]{_TARGET}\)   # linked citations
    | \[(?P<link>[^][\n]*+)\]{_TARGET}
    | \[{_NAMES}\] | \({_NAMES}\) | 【\d[\d:]*+†[^【】\n]*+】
    | (?P<citation>\[{_CITED}\])
    | (?<![\w*])(?P<mark>[*_])(?P<stressed>[^*_\s][^*_\n]*+)(?<!\s)(?P=mark)(?![\w*])
    | (?<!\d)\*\*\*? | \*\*\*?(?!\d) | __ | `""",
    re.VERBOSE,
)
_LAST_WORD = re.compile(r"(\w+|=) ?\Z")
_CELL_EDGE = re.compile(r"(?<!\\)\|")
_CROSS = re.compile("[❌❎✗✘🚫⛔]")
_TICK = re.compile("[✅✓✔☑]")
_PICTURE = re.compile("[\U0001f1e6-\U0001faff\u2600-\u2668\u2670-\u27bf\u2b50\ufe0f\u200d]")
_LOOSE = re.compile(r" (?=[.,:;!?)](?: |$))|(?<=\() ")  # left by markup that stood there


@dataclass(frozen=True, slots=True)
class Block:
    """A paragraph, list item, table row or heading."""

    start: int
    text: str
    """As long as its part of the answer, but for a heading's, which is plain."""
    depth: int
    """A list lies deeper than the paragraph or item that leads to it."""
    row: str = ""
    """A table row's cells, each after its column's name."""


def blocks(answer: str) -> Iterator[Block]:
    text = _QUOTED.sub(_blank, answer)
    start, depth, list_indent = 0, 0, None
    for edge in (*_EDGE.finditer(text), None):
        prose = text[start : edge.start() if edge else None]
        if prose.strip():
            if not depth:
                indent = len(prose[: -len(prose.lstrip())].rpartition("\n")[2])
                if list_indent is not None and indent > list_indent:
                    depth = 3 * indent  # a later paragraph of an item
                else:
                    list_indent = None
            yield Block(start, _without_marks(prose), depth)
        if edge is None:
            return
        start, depth = edge.end(), 0
        if edge["header"]:
            yield from _rows(edge)
        elif edge["divider"]:
            title = edge["hashed"] or edge["bold"] or edge["underlined"] or ""
            yield Block(edge.start(), plain(_without_marks(title)).rstrip(":# "), HEADING)
        elif edge["number"] or edge["bullet"]:  # bullets under a number are often not indented
            depth = 3 * len(edge["indent"]) + (1 if edge["number"] else 2)
            list_indent = len(edge["indent"]) if list_indent is None else list_indent


def plain(text: str) -> str:
    """Part of a block's text, as a model should read it."""
    words = _LOOSE.sub("", " ".join(_PICTURE.sub(" ", _CROSS.sub(" no ", text)).split()))
    if words.endswith(":") and (value := text.rpartition(":")[2].strip()):
        return f"{words} {_pictured(value)}"
    return words


def _pictured(value: str) -> str:
    """Pictures that are a whole value say something, so they stay."""
    return "yes" if _TICK.search(value) else value


def _rows(table: re.Match[str]) -> Iterator[Block]:
    names, start = _cells(table["header"]), table.start("rows")
    for line in table["rows"].split("\n"):
        pairs = zip_longest(names[: len(cells := _cells(line))], cells, fillvalue="")
        if row := " ".join(f"{name}: {cell}.".removeprefix(": ") for name, cell in pairs if cell):
            yield Block(start, line, 3 * len(table["indent"]) + 2, row)
        start += len(line) + 1


def _cells(line: str) -> list[str]:
    cells = _CELL_EDGE.split(_without_marks(line).strip().removeprefix("|"))
    return [(plain(cell) or _pictured(cell.strip())).rstrip(".") for cell in cells]


def _without_marks(text: str) -> str:
    return _INLINE.sub(_unmarked, text)


def _unmarked(markup: re.Match[str]) -> str:
    if markup["citation"]:
        before = _LAST_WORD.search(markup.string, max(markup.start() - 12, 0), markup.start())
        if before and (before[1] in FUNCTION_WORDS or before[1] in ("=", "é")):
            return markup[0]  # "is [1, 5]" needs it
    kept = markup["code"] or _without_marks(markup["link"] or markup["stressed"] or "")
    return f" {kept}".ljust(len(markup[0]))


def _blank(markup: re.Match[str]) -> str:
    return " " * len(markup[0])
