"""Cutting an answer into claims, each with the words that introduce it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from wayra.protocol.schema import Span
from wayra_core.tasks.grounding import markdown
from wayra_core.tasks.grounding.rules import asides, lead_ins, subjects
from wayra_core.text.sentences import sentence_spans

_BOLD_LABEL = re.compile(r"\*\*[^*:\n]+(?::\*\*|\*\*:)")
_BOLD = re.compile(r"\*\*[^*\n]+\*\*")
_LINE = re.compile(r"[^\s>#•+-](?:[^\r\n]*\S)?")
_LONGEST_LEAD_IN = 500  # characters in all; a longer one is a claim, as each item would repeat it


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    span: Span | None
    hypothesis: str  # what the model is asked
    role: Literal["claim", "title", "aside"] = "claim"
    """A title is any line that only introduces others. An aside is never checked."""


@dataclass(slots=True)
class _Above:
    lead_in: lead_ins.LeadIn
    depth: float
    unused: Statement | None = None  # a line that ends in a colon, until something follows it


class _Cutter:
    def __init__(self, answer: str, known: lead_ins.Known, question: str) -> None:
        self._answer, self._known, self._question = answer, known, question
        self._before = ""
        """The last claim's own sentence."""
        self._above: list[_Above] = []
        self.found: list[Statement] = []

    def read(self, block: markdown.Block, next_depth: float) -> None:
        if block.depth == markdown.HEADING:
            self._close(block.depth)
            if block.words:
                self._open(_Above(lead_ins.from_title(block.words), block.depth))
            return
        last = self._above[-1] if self._above else None
        waiting = last and last.unused and last.depth == block.depth == 0
        self._close(1 if waiting else block.depth)
        sentences = list(_sentences(self._answer, block))
        has_list = len(sentences) == 1 and 0 < block.depth < next_depth
        for span, said, opens_line in sentences:
            text, sentence = (
                self._answer[slice(*span)],
                said if block.words else asides.claimed(said),
            )
            is_reply = not (self._before or block.depth or self._above or said.endswith(":"))
            if is_reply:
                alone = self._answer.strip() == text
                sentence = subjects.as_reply(said, sentence, self._question, alone)
            if not sentence:
                self.found.append(Statement(text, span, said, "aside"))
                continue
            is_title = has_list and sentence[-1] not in ".!?:"
            words = f"{sentence}:" if is_title and _BOLD.fullmatch(text) else sentence
            if words.endswith(":"):
                self._close(block.depth)
                line = Statement(text, span, words)
                if self._open(_Above(lead_ins.from_line(words), block.depth, line)):
                    continue
            sentence = self._before = subjects.resolved(sentence, self._before)
            hypothesis = self._hypothesis(text, sentence, block, opens_line)
            self.found.append(Statement(text, span, hypothesis))
            if is_title:
                self._open(_Above(lead_ins.from_title(sentence), block.depth))

    def _hypothesis(self, text: str, sentence: str, block: markdown.Block, first: bool) -> str:
        above = []
        for each in self._above if first else ():
            if block.depth or each.depth != markdown.HEADING:
                above.append(each.lead_in)
                each.unused = None
        if _BOLD_LABEL.match(text) and ": " in sentence:
            label, _, sentence = sentence.partition(": ")
            above.append(lead_ins.from_line(f"{label}:"))
        words = [each.words for each in above if each.introduces(sentence, self._known)]
        return " ".join([*words, sentence])

    def _open(self, new: _Above) -> bool:
        if fits := sum(len(each.lead_in.words) for each in (*self._above, new)) <= _LONGEST_LEAD_IN:
            self._above.append(new)
        return fits

    def _close(self, depth: float) -> None:
        while self._above and self._above[-1].depth >= depth:
            last = self._above.pop()
            if last.unused and last.lead_in.always:
                self.found.append(last.unused)


def statements(answer: str, known: lead_ins.Known, question: str = "") -> list[Statement]:
    """In their order. Every word of the answer but its citations is in one."""
    found = [Statement(t := answer[slice(*s)], s, t, "aside") for s in asides.blocks(answer)]
    prose = _without(answer, found)
    cutter, end = _Cutter(prose, known, question), markdown.Block(0, 0, markdown.HEADING)
    for block, following in pairwise([*markdown.blocks(prose), end, end]):
        cutter.read(block, following.depth)
    for line in _LINE.finditer(_without(prose, cutter.found)):
        if any(map(str.isalpha, line[0])):
            words = markdown.plain(markdown.without_marks(line[0]))
            if any(map(str.isalpha, words)):
                found.append(Statement(line[0], line.span(), words, "title"))
    return sorted([*found, *cutter.found], key=lambda statement: statement.span or ())


def _without(answer: str, taken: list[Statement]) -> str:
    """Blank lines stand in their place, so that positions hold."""
    kept, done = [], 0
    for start, end in sorted(each.span for each in taken if each.span):
        kept += [answer[done:start], "\n\n"[: end - max(start, done)].ljust(end - max(start, done))]
        done = max(done, end)
    return "".join([*kept, answer[done:]])


def _sentences(answer: str, block: markdown.Block) -> Iterator[tuple[Span, str, bool]]:
    """Each one's span, its plain words, and whether it opens a line."""
    if block.words:
        yield (block.start, block.end), block.words, True
        return
    raw, done = answer[block.start : block.end], 0
    text = markdown.without_marks(raw)
    for start, end in sentence_spans(text):
        sentence = markdown.plain(text[start:end])
        if any(map(str.isalnum, sentence)):
            opens_line = not done or "\n" in text[done:start]
            start, done = done + len(raw[done:start].rstrip("*_`[")), end
            while raw.startswith(("*", "_", "`"), end):  # a claim's text keeps its marks
                end += 1
            yield (block.start + start, block.start + end), sentence, opens_line
