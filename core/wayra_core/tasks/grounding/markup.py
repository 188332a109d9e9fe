"""Removes Markdown's inline markup from an answer, so that a model reads plain sentences.

Grounding does this in two steps. `blank_markup` replaces emphasis marks, backticks, link addresses,
quote marks and citations with spaces. Every other character keeps its position, so that sentences
which are found in the result have valid spans in the answer. `to_plain_text` then tidies one such
sentence for the model.
"""

import re

from markdown_it import MarkdownIt, rules_inline

from wayra_core.tasks.grounding.citations import (
    blank,
    blank_linked_citations,
    blank_plain_citations,
)

_MAX_PARSED_CHARACTERS = 20_001
"""A longer text is parsed in halves, since some releases of markdown-it take quadratic time."""

_QUOTE_MARKS = re.compile(r"(?<=\n)[ \t>]*>(?![\d=])")
"""Matches the ">" that begins a later line of a quote, but not the one of ">90%"."""
_LITERAL_CHARACTERS = re.compile(r"\n|\\[*_]|\*(?<=[^\W_].)(?=[^\W_])|\*\*(?<=\d..)(?=\d)")
"""Matches what the parser must not take for markup: breaks, escapes, and the stars of 2*3**4."""
_UNPAIRED_MARKS = re.compile(r"\*\*(?:(?<!\d..)\*?|\*?(?!\d))|`")
"""Matches the bold marks and backticks that the parser found no partner for."""

_STAR = re.compile("[★⭐]")
_STAR_RATING = re.compile("(?:[★⭐]\ufe0f?){2,}+☆*+|★☆++")
_CROSS = re.compile("[❌❎✗✘🚫⛔]")
_CHECK_MARK = re.compile("[✅✓✔☑]")
_EMOJI = re.compile("[\U0001f1e6-\U0001faff\u2600-\u2668\u2670-\u27bf\u2b50\ufe0f\u200d]")
_STRAY_SPACE = re.compile(r" (?=[.,:;!?)](?: |$))|(?<=\() ")
"""Matches a space that blanked markup has left before punctuation or after a parenthesis."""


def blank_markup(text: str) -> str:
    """Return a text of the same length, with spaces in place of the markup."""
    if len(text) > _MAX_PARSED_CHARACTERS:
        half = len(text) // 2
        return blank_markup(text[:half]) + blank_markup(text[half:])

    text = blank_linked_citations(_QUOTE_MARKS.sub(blank, text))
    parser_input = _LITERAL_CHARACTERS.sub(blank, text)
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
            content = _UNPAIRED_MARKS.sub(blank, blank_plain_citations(content))
        pieces.append(content.rjust(end - position))
        position = end
    return "".join(pieces).ljust(len(text))


def to_plain_text(text: str) -> str:
    """Tidy a text whose markup is blanked, so that it is what a model should read.

    A rating of ★★★ becomes "3 stars", a ❌ becomes "no", other emoji go, and spaces are collapsed.
    """
    text = _STAR_RATING.sub(lambda rating: f" {len(_STAR.findall(rating[0]))} stars ", text)
    without_emoji = _EMOJI.sub(" ", _CROSS.sub(" no ", text))
    plain = _STRAY_SPACE.sub("", " ".join(without_emoji.split()))
    if plain.endswith(":"):
        # Emoji that are a label's whole value say something, as in "Pool: ✅", so they stay.
        value = text.rpartition(":")[2].strip()
        if value:
            return f"{plain} {'yes' if _CHECK_MARK.search(value) else value}"
    return plain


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
