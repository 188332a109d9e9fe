"""Cutting an answer into claims, each with the words that introduce it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from wayra import _markdown
from wayra._results import Span
from wayra._sentences import sentence_spans

# No source supports an answer's talk about itself, so it would sink each claim read with it.
_ATTRIBUTION = re.compile(
    r"""(?:based\ on|according\ to|según|segundo|co[nm]\ base(?:\ en)?|de\ ac(?:ue|o)rdo\ co[nm])
    \ (?:the|el|l[oa]s?|n?[oa]s?)\ (?:provided\ |given\ )?
    (?:document|passage|pasaje|context|text|source|fuente|fonte|article|artículo|artigo|informa)\w*
    (?:\ (?:provided|given|proporcionad\w+|fornecid\w+))?[,:]\ ?""",
    re.IGNORECASE | re.VERBOSE,
)
_ANNOUNCEMENT = re.compile(
    r"""(?:\W?\w+[,!]\ )?(?:
        here(?:\ is|\ are|['\u2019]s) | below\ (?:is|are) | (?:the\ )?following\ table
        | aquí\ (?:están?|tienes?|hay) | a\ continuación | la\ siguiente\ tabla
        | aqui\ (?:está|estão) | seguem? | eis | a\ tabela\ abaixo
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_DENIAL = re.compile(
    r"""\b(?:not?|cannot|never|nunca|não|without|sin|sem|myths?|mitos?|wrong)\b | n['\u2019]t\b
    | \b(?:fals[eoa]|incorre|lack|falta|avoid|evit|exclu|unavail|prohib|proib)""",
    re.IGNORECASE | re.VERBOSE,
)
_BOLD_LABEL = re.compile(r"\*\*[^*:\n]+(?::\*\*|\*\*:)")
_FEW_WORDS = 3
_LONGEST_LEAD_IN = 500
"""In characters, with those above it. A longer one is a claim, since each item would repeat it."""


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    span: Span | None
    hypothesis: str
    """What the model is asked."""


@dataclass(slots=True)
class _LeadIn:
    """A line that ends in a colon."""

    statement: Statement
    depth: int
    used: bool = False


def statements(answer: str) -> list[Statement]:
    found: list[Statement] = []
    above: list[_LeadIn] = []

    def close(depth: int) -> None:
        while above and above[-1].depth >= depth:
            last = above.pop()
            if not last.used and not _is_label(last.statement.hypothesis):
                found.append(last.statement)

    for block in _markdown.blocks(answer):
        if block is None:
            close(0)
            continue
        waiting = above and not above[-1].used and above[-1].depth == block.depth
        close(block.depth + (1 if waiting and not block.depth else 0))
        for span, sentence, opens_line in _sentences(answer, block):
            text = answer[slice(*span)]
            if sentence.endswith(":"):
                if _ANNOUNCEMENT.match(sentence) and not _DENIAL.search(sentence):
                    continue
                close(block.depth)
                length = sum(len(each.statement.hypothesis) for each in above)
                if length + len(sentence) <= _LONGEST_LEAD_IN:
                    above.append(_LeadIn(Statement(text, span, sentence), block.depth))
                    continue
            words = [each.statement.hypothesis for each in above] if opens_line else []
            if _BOLD_LABEL.match(text) and ": " in sentence:
                label, _, sentence = sentence.partition(": ")
                words.append(f"{label}:")
            if _stands_alone(sentence):
                words = [each for each in words if not _is_label(each)]
            for each in above if opens_line else ():
                each.used = True
            found.append(Statement(text, span, " ".join([*words, sentence])))
    close(0)
    return sorted(found, key=lambda statement: statement.span or ())


def _sentences(answer: str, block: _markdown.Block) -> Iterator[tuple[Span, str, bool]]:
    """Each one's span, its plain words, and whether it opens a line."""
    if block.row:
        start = block.start + len(block.text) - len(block.text.lstrip())
        yield (start, start + len(block.text.strip())), block.row, True
        return
    done = None
    for start, end in sentence_spans(block.text):
        sentence = _markdown.plain(block.text[start:end])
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


def _is_label(lead_in: str) -> bool:
    """Such as "History:", which adds nothing to a whole sentence."""
    plain = not any(map(str.isdigit, lead_in)) and not _DENIAL.search(lead_in)
    return plain and len(lead_in.split()) <= _FEW_WORDS


def _stands_alone(sentence: str) -> bool:
    return sentence[0].isupper() and len(sentence.split()) > _FEW_WORDS and not sentence.istitle()
