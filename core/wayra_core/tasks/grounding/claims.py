"""Cuts an answer into statements, and words each claim so that a model can judge it alone.

A *statement* is a sentence, a list item or a table's row. Most are *claims*, which the sources must
support. An *aside*, such as a greeting, a refusal or a block of code, claims nothing. A *title* is
a line that only introduces others.

A claim's *hypothesis* is what the model is asked. It has no markup, its opening pronoun is
resolved, and it comes after the *lead-ins* that it needs, which are the lines above it that
introduce it. Under the line "It does not offer:", the item "a pool" has the hypothesis
"It does not offer: a pool". This module follows the answer's structure, and leaves the decisions
about phrases to the package `rules`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding.markdown import HEADING_DEPTH, MarkdownBlock, parse_blocks
from wayra_core.tasks.grounding.markup import blank_markup, to_plain_text
from wayra_core.tasks.grounding.rules import asides, lead_ins, subjects
from wayra_core.text.sentences import sentence_spans

_BOLD_LABEL = re.compile(r"\*\*[^*:\n]+(?::\*\*|\*\*:)")
_BOLD = re.compile(r"\*\*[^*\n]+\*\*")
_LINE_CONTENT = re.compile(r"[^\s>#•+-](?:[^\r\n]*\S)?")
_MAX_LEAD_IN_CHARACTERS = 500
"""The limit on all the open lead-ins together, since each item under them may repeat them.

A line that would pass it is taken as a claim.
"""


@dataclass(frozen=True, slots=True)
class Statement:
    """One unit of an answer."""

    text: str
    """The statement as it is written, with its markup."""
    span: Span | None
    """Its position in the answer, or None for a claim that the caller gave ready-made."""
    hypothesis: str
    role: Literal["claim", "title", "aside"] = "claim"


class _Sentence(NamedTuple):
    span: Span
    plain_text: str
    opens_line: bool


@dataclass(slots=True)
class _OpenLeadIn:
    """A lead-in that still applies, since no block of its depth or less has followed it."""

    lead_in: lead_ins.LeadIn
    depth: float
    unused_line: Statement | None = None
    """A line that ends in a colon is kept here until it has introduced some claim."""


def split_statements(
    answer: str, sources_use: lead_ins.Known, question: str = ""
) -> list[Statement]:
    """Return the answer's statements in order. Every word but those of citations is in one.

    `sources_use` tells whether the sources have all the words of a phrase, in which case a title
    is likely the subject of what follows it. A short first sentence, such as "In 1952.", is read
    together with `question`.
    """
    # Blocks of code and lists of sources are set aside whole.
    statements = [
        Statement(answer[start:end], (start, end), answer[start:end], "aside")
        for start, end in asides.blocks(answer)
    ]
    prose = _blank_statements(answer, statements)
    from_blocks = _Splitter(prose, sources_use, question).split()
    # The words that are still left belong to headings, lead-ins and the headers of tables.
    statements += _titles(_blank_statements(prose, from_blocks))
    statements += from_blocks
    return sorted(statements, key=lambda statement: statement.span or ())


class _Splitter:
    """Walks once through an answer's Markdown blocks, with a stack of the lead-ins that apply."""

    def __init__(self, answer: str, sources_use: lead_ins.Known, question: str) -> None:
        self._answer = answer
        self._sources_use = sources_use
        self._question = question
        self._statements: list[Statement] = []
        self._lead_ins: list[_OpenLeadIn] = []
        self._previous_claim = ""
        """The last claim's own sentence, to which the next one's pronoun may refer."""

    def split(self) -> list[Statement]:
        """Return the claims and the asides, in no particular order."""
        blocks = parse_blocks(self._answer)
        for index, block in enumerate(blocks):
            if block.depth == HEADING_DEPTH:
                self._close_lead_ins(HEADING_DEPTH)
                if block.plain_text:
                    self._open_lead_in(lead_ins.from_title(block.plain_text), HEADING_DEPTH)
            else:
                next_is_deeper = index + 1 < len(blocks) and blocks[index + 1].depth > block.depth
                self._read_block(block, next_is_deeper)
        self._close_lead_ins(HEADING_DEPTH)
        return self._statements

    def _read_block(self, block: MarkdownBlock, next_is_deeper: bool) -> None:
        """Read a paragraph, a list item or a table's row."""
        # A paragraph that ended in a colon, and has introduced nothing yet, applies to the next
        # paragraph too.
        innermost = self._lead_ins[-1] if self._lead_ins else None
        if innermost and innermost.unused_line and innermost.depth == block.depth == 0:
            self._close_lead_ins(1)
        else:
            self._close_lead_ins(block.depth)

        sentences = list(_sentences(self._answer, block))
        heads_sublist = len(sentences) == 1 and block.depth > 0 and next_is_deeper
        for sentence in sentences:
            self._read_sentence(sentence, block, heads_sublist)

    def _read_sentence(
        self, sentence: _Sentence, block: MarkdownBlock, heads_sublist: bool
    ) -> None:
        """Record a sentence as an aside, a lead-in or a claim."""
        start, end = sentence.span
        text = self._answer[start:end]
        claim = self._claimed_part(sentence, text, block)
        if not claim:
            self._statements.append(Statement(text, sentence.span, sentence.plain_text, "aside"))
            return

        # An unpunctuated item above a sublist is that list's title. If it is all in bold, it is
        # read as if it ended in a colon.
        is_title = heads_sublist and claim[-1] not in ".!?:"
        line = f"{claim}:" if is_title and _BOLD.fullmatch(text) else claim
        if line.endswith(":"):
            self._close_lead_ins(block.depth)
            as_claim = Statement(text, sentence.span, line)
            if self._open_lead_in(lead_ins.from_line(line), block.depth, as_claim):
                return

        claim = subjects.resolved(claim, self._previous_claim)
        self._previous_claim = claim
        # Lead-ins apply only to the first sentence of each line.
        applicable = self._use_lead_ins(block) if sentence.opens_line else []
        hypothesis = self._hypothesis(text, claim, applicable)
        self._statements.append(Statement(text, sentence.span, hypothesis))
        if is_title:
            self._open_lead_in(lead_ins.from_title(claim), block.depth)

    def _claimed_part(self, sentence: _Sentence, text: str, block: MarkdownBlock) -> str:
        """Return what a sentence claims, without its courtesies and refusals. It may be empty."""
        plain_text = sentence.plain_text
        claim = plain_text if block.plain_text else asides.claimed(plain_text)
        opens_answer = not self._previous_claim and not self._lead_ins and block.depth == 0
        if opens_answer and not plain_text.endswith(":"):
            is_whole_answer = self._answer.strip() == text
            return subjects.as_reply(plain_text, claim, self._question, is_whole_answer)
        return claim

    def _use_lead_ins(self, block: MarkdownBlock) -> list[lead_ins.LeadIn]:
        """Return the open lead-ins that apply to a claim of this block, and mark them as used."""
        applicable = []
        for opened in self._lead_ins:
            if opened.depth == HEADING_DEPTH and block.depth == 0:
                continue  # a heading introduces lists and tables, but not paragraphs
            applicable.append(opened.lead_in)
            opened.unused_line = None
        return applicable

    def _hypothesis(self, text: str, claim: str, applicable: list[lead_ins.LeadIn]) -> str:
        """Put before the claim those of the lead-ins that it needs."""
        if _BOLD_LABEL.match(text) and ": " in claim:  # as in "**Director:** Ana Ruiz"
            label, _, claim = claim.partition(": ")
            applicable = [*applicable, lead_ins.from_line(f"{label}:")]
        needed = [
            lead_in.words for lead_in in applicable if lead_in.introduces(claim, self._sources_use)
        ]
        return " ".join([*needed, claim])

    def _open_lead_in(
        self, lead_in: lead_ins.LeadIn, depth: float, line: Statement | None = None
    ) -> bool:
        """Push a lead-in onto the stack unless that would grow too long, and say if it was."""
        open_characters = sum(len(opened.lead_in.words) for opened in self._lead_ins)
        if open_characters + len(lead_in.words) > _MAX_LEAD_IN_CHARACTERS:
            return False
        self._lead_ins.append(_OpenLeadIn(lead_in, depth, line))
        return True

    def _close_lead_ins(self, depth: float) -> None:
        """Close the lead-ins of this depth or more.

        A line that introduced nothing becomes a claim, if it says something by itself.
        """
        while self._lead_ins and self._lead_ins[-1].depth >= depth:
            closed = self._lead_ins.pop()
            if closed.unused_line and closed.lead_in.always:
                self._statements.append(closed.unused_line)


def _sentences(answer: str, block: MarkdownBlock) -> Iterator[_Sentence]:
    """Yield the sentences of a block that have a letter or a digit. A table's row is just one."""
    if block.plain_text:
        yield _Sentence((block.start, block.end), block.plain_text, opens_line=True)
        return
    raw = answer[block.start : block.end]
    blanked = blank_markup(raw)
    previous_end = 0
    for start, end in sentence_spans(blanked):
        plain_text = to_plain_text(blanked[start:end])
        if not any(map(str.isalnum, plain_text)):
            continue
        opens_line = previous_end == 0 or "\n" in blanked[previous_end:start]
        # A claim's text keeps its marks, so the span grows over those on both sides.
        marked_start = previous_end + len(raw[previous_end:start].rstrip("*_`["))
        marked_end = end
        while raw.startswith(("*", "_", "`"), marked_end):
            marked_end += 1
        span = (block.start + marked_start, block.start + marked_end)
        yield _Sentence(span, plain_text, opens_line)
        previous_end = end


def _titles(text: str) -> Iterator[Statement]:
    """Yield a title for each line of the text that has a letter outside its markup."""
    for line in _LINE_CONTENT.finditer(text):
        if not any(map(str.isalpha, line[0])):
            continue  # which spares most such lines the parser
        plain_text = to_plain_text(blank_markup(line[0]))
        if any(map(str.isalpha, plain_text)):
            yield Statement(line[0], line.span(), plain_text, "title")


def _blank_statements(text: str, statements: list[Statement]) -> str:
    """Replace each statement with a blank line of the same length, so that positions stay valid."""
    pieces = []
    position = 0
    for start, end in sorted(statement.span for statement in statements if statement.span):
        length = end - max(start, position)  # spans may overlap in their marks
        pieces += [text[position:start], "\n\n"[:length].ljust(length)]
        position = max(position, end)
    return "".join([*pieces, text[position:]])
