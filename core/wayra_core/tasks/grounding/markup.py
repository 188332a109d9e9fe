"""Removes Markdown's inline markup from an answer, so that a model reads plain sentences.

Grounding does this in two steps. `blank_markup` replaces emphasis marks, backticks, link addresses,
quote marks and footnote marks with spaces. Every other character keeps its position, so that
sentences which are found in the result have valid spans in the answer. `to_plain_text` then tidies
one such sentence for the model.
"""

import re

from markdown_it import MarkdownIt, rules_inline

_MAX_PARSED_CHARACTERS = 20_001
"""A longer text is parsed in halves, since some releases of markdown-it take quadratic time."""

_QUOTE_MARKS = re.compile(r"(?<=\n)[ \t>]*>(?![\d=])")
"""Matches the ">" that begins a later line of a quote, but not the one of ">90%"."""
_LITERAL_CHARACTERS = re.compile(r"\n|\\[*_]|\*(?<=[^\W_].)(?=[^\W_])|\*\*(?<=\d..)(?=\d)")
"""Matches what the parser must not take for markup: breaks, escapes, and the stars of 2*3**4."""
_UNPAIRED_MARKS = re.compile(r"\*\*(?:(?<!\d..)\*?|\*?(?!\d))|`")
"""Matches the bold marks and backticks that the parser found no partner for."""

_FOOTNOTE_MARK = re.compile(r"\[\^?\d{1,2}\]|【[^【】\n]{1,80}】")
_LINK_TARGET = r"\((?:[^()\s]++|\([^()\s]*+\))*+\)"
_LINKED_CITATION = re.compile(
    rf"\[(?:\[\d{{1,3}}\]|\^?\d{{1,3}})\]{_LINK_TARGET}|\(\[[^][\n]*+\]{_LINK_TARGET}\)"
)
"""Matches a link that is a citation: "[1](url)", "[[1]](url)" or "([any text](url))"."""
_MARKUP_CHARACTER = re.compile(r"[*_`\[>【]")
_STRAY_SPACE = re.compile(r" (?=[.,:;!?)](?: |$))|(?<=\() ")
"""Matches a space that blanked markup has left before punctuation or after a parenthesis."""


def blank_markup(text: str) -> str:
    """Return a text of the same length, with spaces in place of the markup."""
    if not _MARKUP_CHARACTER.search(text):
        return text
    if len(text) > _MAX_PARSED_CHARACTERS:
        half = len(text) // 2
        return blank_markup(text[:half]) + blank_markup(text[half:])

    text = blank_linked_citations(_QUOTE_MARKS.sub(_blank, text))
    parser_input = _LITERAL_CHARACTERS.sub(_blank, text)
    pieces = []
    position = 0
    # markdown-it gives no positions, so each token's content is searched for. What lies between
    # the contents is markup. The contents are copied from `text`, which has the literal characters.
    for token in _PARSER.inline.parse(parser_input, _PARSER, {}, []):
        if "end" in token.meta:
            end = token.meta["end"]
        else:
            end = parser_input.index(token.content, position) + len(token.content)
        content = text[end - len(token.content) : end]
        if token.type == "text":  # so not code, in which `xs[2]` is no citation
            content = _UNPAIRED_MARKS.sub(_blank, _FOOTNOTE_MARK.sub(_blank, content))
        pieces.append(content.rjust(end - position))
        position = end
    return "".join(pieces).ljust(len(text))


def blank_linked_citations(text: str) -> str:
    """Put spaces in place of the citations that are Markdown links, and of their addresses."""
    return _LINKED_CITATION.sub(_blank, text)


def to_plain_text(text: str) -> str:
    """Take out of a text the spaces that `blank_markup` has left."""
    return _STRAY_SPACE.sub("", " ".join(text.split()))


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _link_with_end(state: rules_inline.StateInline, silent: bool) -> bool:
    """Parse a link as markdown-it does, and record in its closing token where its address ends."""
    is_link = rules_inline.link(state, silent)
    if is_link and not silent:
        state.tokens[-1].meta["end"] = state.pos
    return is_link


def _make_parser() -> MarkdownIt:
    parser = MarkdownIt("zero").enable(["backticks", "emphasis", "link"])
    parser.inline.ruler.at("link", _link_with_end)
    # markdown-it builds its lists of rules on first use, and another thread could see them half
    # built. Once they are built, parsing changes nothing in the parser.
    parser.inline.ruler.getRules("")
    parser.inline.ruler2.getRules("")
    return parser


_PARSER = _make_parser()
