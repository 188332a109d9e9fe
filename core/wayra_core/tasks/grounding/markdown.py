"""The prose in a Markdown answer. markdown-it gives no positions, so its rules are wrapped."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block.table import escapedSplit

from wayra_core.text.words import FUNCTION_WORDS

HEADING = -1  # the depth of a heading, and of a rule or the like, which is one without words
_TITLE = r"[^\W\d_][^\d\n*.!?:]{0,59}"  # anything more could be a statement
# Each rule, the lines it may take (0: any), and where it applies: not to "1987." or ">90%".
# Those that hide text are left out: HTML, indented code and link definitions.
_RULES = (
    (rules_block.table, 2, re.compile(r".{,2000}+\n")),  # only the header: it drops extra cells
    (rules_block.fence, 1, re.compile(r"[`~]++ *+(?:[A-Za-z]\S*+)? *+\n")),  # code is read as prose
    (rules_block.blockquote, 0, re.compile(r">(?![\d=])")),
    (rules_block.hr, 1, re.compile("[-*_]")),
    (rules_block.list_block, 0, re.compile(r"(?:[-*+]|\d\d?[.)])[ \t]++\S")),
    (rules_block.heading, 1, re.compile("#")),
    (rules_block.lheading, 2, re.compile(rf"{_TITLE}\n[ \t>]*+[-=]{{3}}.*+[\s>]++\S")),
)
_OWN_HEADING = re.compile(  # a title in bold, or a footnote's address
    rf"\*\*({_TITLE})\*\*(?=[ \t]*+\n[\s>]*+\S)|\[\^?\w+\]:?[ \t]*+<?https?://"
)
_TARGET = r"\((?:[^()\s]++|\([^()\s]*+\))*+\)"
_CITED = r"\^?\d{1,3}(?:(?:, ?|[-\u2013])\d{1,2})*+"
_SOURCE = r"(?i:(?:source|doc(?:ument)?o?|passage|pasaje|trecho|fuente|fonte|ref)s?|passagem)"
_NAMED = rf"(?i:see |ver )?{_SOURCE}[ _:.]{{0,2}}\d{{1,3}}"
_NUMBERED = rf"{_NAMED}(?:(?:[,;] ?|,? (?:and|[ye&]) )(?:{_NAMED}|\d{{1,2}}))*+"
_DOCUMENT = r"[\w-]{1,80}+\.(?:pdf|html?|docx?|pptx?|xlsx?|md|txt|csv|json)"
_PAGE = r"(?i:p|pp|pg|page|pág|página)\.? ?\d++(?:[-\u2013]\d++)?"
_LABELLED = rf"{_SOURCE}: (?![a-z]++ [a-z]++ )[^][()\n]{{1,200}}+"  # a name, and no sentence
_NAMES = rf"(?:{_NUMBERED}|{_LABELLED}|{_DOCUMENT})(?:[,:] ?{_PAGE})?"
_MOST_SOURCES = 30
_FILE = r"【\d[\d:]*+†[^【】\n]*+】"
_VALUE = rf"(?:\b(?=\w++ ?\[)(?:{'|'.join(FUNCTION_WORDS)}|é)|=) ?\[{_CITED}\]"  # "is [1, 5]"
_CITATION = re.compile(rf"({_VALUE})|\[(?:({_CITED})|{_NAMES})\]|\({_NAMES}\)|{_FILE}")
_LINKED_CITATION = re.compile(rf"\[(?:\[{_CITED}\]|{_CITED})\]{_TARGET}|\(\[[^][\n]*+\]{_TARGET}\)")
_QUOTED = re.compile(r"(?<=\n)[ \t>]*>(?![\d=])")
_NO_MARK = re.compile(r"\n|\\[*_]|\*(?<=[^\W_].)(?=[^\W_])|\*\*(?<=\d..)(?=\d)")  # as in 2*3*4
_UNPAIRED = re.compile(r"\*\*(?:(?<!\d..)\*?|\*?(?!\d))|`")
_STARS = re.compile("(?:[★⭐]\ufe0f?){2,}+☆*+|★☆++")
_PICTURE = re.compile("[\U0001f1e6-\U0001faff\u2600-\u2668\u2670-\u27bf\u2b50\ufe0f\u200d]")
_LOOSE = re.compile(r" (?=[.,:;!?)](?: |$))|(?<=\() ")  # left by markup that stood there


class Block(NamedTuple):
    start: int
    end: int
    depth: float  # a list lies deeper than the paragraph or item that leads to it
    words: str = ""  # a heading's, or a table row's cells, each after its column's name
    cells: Sequence[tuple[str, str]] = ()


def blocks(answer: str) -> list[Block]:
    text = answer.replace("\r\n", " \n").replace("\r", "\n")
    text = re.sub(r"(?m)^([ \t>]*+)•(?=[ \t])", r"\1-", f"{text}\n")
    found: list[Block] = []
    names: list[str] = []
    nesting, next_line, before = 0, -1, ""
    for token in _PARSER.block.parse(text, _PARSER, {}, []) or ():
        nesting += token.nesting * (token.tag == "li")
        if token.type == "table_open" and token.map:
            names, next_line = [], token.map[1]
        elif before == "th_open":
            names.append(_cell(token.content))
        elif token.type in ("inline", "hr", "fence"):
            title = re.sub(r"^\d\d?[.)] ", "", plain(without_marks(token.content)))
            found.append(Block(0, 0, HEADING, title.rstrip(":# ")))
        elif token.type == "line":
            line, start, end, item = token.meta["place"]
            if item or line != next_line or (names and "|" not in token.content):
                # Bullets under a number are often not indented, so they count as deeper.
                depth = 3 * nesting - (0 if not item else 2 if item.info else 1)
                # And an item that is indented too little to be nested, deeper than the one before.
                before_it = text[text.rfind("\n", 0, start) + 1 : start] if item else ""
                indent = len(before_it) - len(before_it.lstrip())
                found.append(Block(start, end, depth + indent / (indent + 1)))
                names = []
            elif not names:
                found[-1] = found[-1]._replace(end=end)
            elif cells := _row(names, token.content):
                row = " ".join(f"{name}: {cell}.".removeprefix(": ") for name, cell in cells)
                found.append(Block(start, end, 3 * nesting + 2, row, cells))
            next_line = line + 1
        before = token.type
    return found


def without_marks(text: str) -> str:
    """Markup is blanked in place, so that positions hold."""
    if (half := len(text) // 2) > 10_000:  # some releases of the parser take quadratic time
        return without_marks(text[:half]) + without_marks(text[half:])
    text = _LINKED_CITATION.sub(_blank, _QUOTED.sub(_blank, text))
    parsed, kept, done = _NO_MARK.sub(_blank, text), [], 0
    for token in _PARSER.inline.parse(parsed, _PARSER, {}, []):
        end = token.meta.get("end") or parsed.index(token.content, done) + len(token.content)
        words = text[end - len(token.content) : end]
        if token.type == "text":
            words = _UNPAIRED.sub(_blank, _CITATION.sub(_blank_citation, words))
        kept.append(words.rjust(end - done))
        done = end
    return "".join(kept).ljust(len(text))


def without_citations(text: str) -> str:
    return _CITATION.sub(_blank_citation, _LINKED_CITATION.sub(_blank, text))


def plain(text: str) -> str:
    """Text without marks, as a model should read it."""
    text = _STARS.sub(lambda at: f" {len(re.findall('[★⭐]', at[0]))} stars ", text)
    words = _PICTURE.sub(" ", re.sub("[❌❎✗✘🚫⛔]", " no ", text))
    words = _LOOSE.sub("", " ".join(words.split()))
    if words.endswith(":") and (value := text.rpartition(":")[2].strip()):
        # Pictures that are a whole value say something, so they stay.
        return f"{words} {'yes' if re.search('[✅✓✔☑]', value) else value}"
    return words


def _row(names: list[str], line: str) -> list[tuple[str, str]]:
    cells = list(map(_cell, escapedSplit(line.removeprefix("|"))))
    pairs = zip_longest(names[: len(cells)], cells, fillvalue="")
    return [(name, cell) for name, cell in pairs if cell]


def _cell(text: str) -> str:
    return plain(f": {without_marks(text)}")[1:].lstrip().rstrip(".")  # read as a label's value


def _blank(markup: re.Match[str]) -> str:
    return " " * len(markup[0])


def _blank_citation(found: re.Match[str]) -> str:
    """Citations count up from a small number, unlike a vote of [52-48] or a score of [3-1]."""
    numbers = [int(each) for each in re.findall(r"\d+", found[2] or "")]
    figures = numbers != sorted(set(numbers)) or max(numbers, default=0) > _MOST_SOURCES
    return found[0] if found[1] or figures else _blank(found)


def _block(state: rules_block.StateBlock, line: int, last: int, ends_other: bool) -> bool:
    """Prose is taken a line at a time, so that a list of any number or indent can follow it."""
    if ends_other:  # a quote that ran on over unmarked lines would take quadratic time
        return True
    start, end = state.bMarks[line] + state.tShift[line], state.eMarks[line]
    item = next((each for each in state.tokens[-1:] if each.type == "list_item_open"), None)
    own = None if item else _OWN_HEADING.match(state.src, start)
    # What follows a bullet is prose, as in "- > 5 years". So is what maxNesting would drop.
    if not (item or own or state.level > 16):
        for rule, lines, where in _RULES:
            stop = min(line + lines, last) if lines else last
            if where.match(state.src, start) and rule(state, line, stop, False):
                return True
    token = state.push("inline" if own else "line", "", 0)
    token.content = own[1] or "" if own else state.src[start:end].rstrip()
    token.meta["place"] = line, start, start + len(token.content), item
    state.line = line + 1
    return True


def _link(state: rules_inline.StateInline, silent: bool) -> bool:
    if (found := rules_inline.link(state, silent)) and not silent:
        state.tokens[-1].meta["end"] = state.pos
    return found


_PARSER = MarkdownIt("zero").enable(["backticks", "emphasis", "link"])
_PARSER.block.ruler.at("paragraph", _block, {"alt": ["blockquote", "list"]})
_PARSER.inline.ruler.at("link", _link)
