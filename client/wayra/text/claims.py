"""Cutting an answer into claims, each with the words that introduce it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from wayra.protocol.schema import Span
from wayra.text import lead_ins, markdown
from wayra.text.sentences import sentence_spans

# No source supports an answer's talk about itself, so it would sink each claim read with it.
_ATTRIBUTION = re.compile(
    r"""(?:based\ on|according\ to|según|segundo|co[nm]\ base(?:\ en)?|de\ ac(?:ue|o)rdo\ co[nm])
    \ (?:the|el|l[oa]s?|n?[oa]s?)\ (?:provided\ |given\ )?
    (?:document|passage|pasaje|context|text|source|fuente|fonte|article|artículo|artigo|informa)\w*
    (?:\ (?:provided|given|proporcionad\w+|fornecid\w+))?[,:]\ ?""",
    re.IGNORECASE | re.VERBOSE,
)
_BOLD_LABEL = re.compile(r"\*\*[^*:\n]+(?::\*\*|\*\*:)")
_BOLD = re.compile(r"\*\*[^*\n]+\*\*")
_LONGEST_LEAD_IN = 500
"""In characters, with those above it. A longer one is a claim, since each item would repeat it."""


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    span: Span | None
    hypothesis: str
    """What the model is asked."""


@dataclass(slots=True)
class _Above:
    lead_in: lead_ins.LeadIn
    depth: int
    unused: Statement | None = None
    """A line that ends in a colon, until something follows it."""


class _Cutter:
    def __init__(self, answer: str, known: lead_ins.Known) -> None:
        self._answer, self._known = answer, known
        self._above: list[_Above] = []
        self.found: list[Statement] = []

    def read(self, block: markdown.Block, next_depth: int) -> None:
        if block.depth == markdown.HEADING:
            self._close(block.depth)
            if block.text:
                self._open(_Above(lead_ins.from_title(block.text), block.depth))
            return
        last = self._above[-1] if self._above else None
        waiting = last and last.unused and last.depth == block.depth == 0
        self._close(1 if waiting else block.depth)
        sentences = list(_sentences(self._answer, block))
        has_list = len(sentences) == 1 and 0 < block.depth < next_depth
        for span, sentence, opens_line in sentences:
            text = self._answer[slice(*span)]
            is_title = has_list and sentence[-1] not in ".!?:"
            words = f"{sentence}:" if is_title and _BOLD.fullmatch(text) else sentence
            if words.endswith(":"):
                self._close(block.depth)
                line = Statement(text, span, words)
                if self._open(_Above(lead_ins.from_line(words), block.depth, line)):
                    continue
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
        fits = sum(len(each.lead_in.words) for each in (*self._above, new)) <= _LONGEST_LEAD_IN
        if fits:
            self._above.append(new)
        return fits

    def _close(self, depth: int) -> None:
        while self._above and self._above[-1].depth >= depth:
            last = self._above.pop()
            if last.unused and last.lead_in.always:
                self.found.append(last.unused)


def statements(answer: str, known: lead_ins.Known) -> list[Statement]:
    cutter, end = _Cutter(answer, known), markdown.Block(len(answer), "", markdown.HEADING)
    for block, following in pairwise([*markdown.blocks(answer), end, end]):
        cutter.read(block, following.depth)
    return sorted(cutter.found, key=lambda statement: statement.span or ())


def _sentences(answer: str, block: markdown.Block) -> Iterator[tuple[Span, str, bool]]:
    """Each one's span, its plain words, and whether it opens a line."""
    if block.row:
        start = block.start + len(block.text) - len(block.text.lstrip())
        yield (start, start + len(block.text.strip())), block.row, True
        return
    done = None
    for start, end in sentence_spans(block.text):
        sentence = markdown.plain(block.text[start:end])
        if attribution := _ATTRIBUTION.match(sentence):
            sentence = sentence[attribution.end() :]
        if any(map(str.isalnum, sentence)):
            opens_line = done is None or "\n" in block.text[done:start]
            yield _with_marks(answer, block.start + start, block.start + end), sentence, opens_line
            done = end


def _with_marks(answer: str, start: int, end: int) -> Span:
    while start and answer[start - 1] in "*_`[":
        start -= 1
    while end < len(answer) and answer[end] in "*_`":
        end += 1
    return start, end
