"""One answer to check: its claims, and how a checker's findings become the verdict."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import ANSWER_CHARACTERS, WORK, Claim, Evidence, Grounding
from wayra.protocol.schema import Span
from wayra_core.tasks.grounding import markdown
from wayra_core.tasks.grounding.claims import Statement, statements
from wayra_core.tasks.grounding.lazy import lazy
from wayra_core.tasks.grounding.rules import addresses, asides
from wayra_core.tasks.grounding.sources import Sources, json_list

_PART = re.compile(r"\S(?:.{0,698}\S)?(?!\S)|\S{1,700}", re.DOTALL)
"""Such as a wide table's row, which would leave a model of 512 tokens no room for evidence."""


@dataclass(slots=True)
class Finding:
    """What a checker says of one claim."""

    score: float = 0.0
    evidence: list[Evidence] = field(default_factory=list)
    conflict: Evidence | None = None
    marks: Callable[[float], list[Span]] | None = None
    """The spans that fall short of a threshold, if it can be more exact than the whole claim."""


class Case:
    def __init__(
        self, answer: str, sources: Sources, question: str, claims: str, *, titles: bool = False
    ) -> None:
        """`claims` is empty or a JSON list. `titles` is for a checker that reads whole answers."""
        ready_made = json_list("claims", claims) if claims else []
        if not all(isinstance(each, str) and each.strip() for each in ready_made):
            raise InputError("a ready-made claim is blank, or is no str")
        self.sources, self.question = sources, question.strip()
        self.answer = "\n".join(ready_made) or answer
        for name, text in (("answer", self.answer), ("question", question)):
            if len(text) > ANSWER_CHARACTERS:
                raise InputError(
                    f"the {name} has {len(text):,} characters; the limit is {ANSWER_CHARACTERS:,}"
                )
        self._ready_made = ready_made
        self._roles = ("claim", "title") if titles else ("claim",)
        # No answer has more claims than characters, so most can be cut later.
        if len(self.answer) * sources.size > WORK and len(self.checked) * sources.size > WORK:
            raise InputError(
                f"{len(self.checked):,} claims against {sources.size:,} characters of sources is "
                f"too much work for one answer; the limit of their product is {WORK:,}"
            )

    @lazy
    def checked(self) -> list[Statement]:
        return [each for each in self._statements if each.role in self._roles]

    @lazy
    def _statements(self) -> list[Statement]:
        """This may run once the model has, when an error would fail the other items too."""
        answer, sources = self.answer, self.sources
        found = [Statement(claim, None, claim) for claim in self._ready_made] or [
            replace(each, text=answer[slice(*each.span or ())])
            for each in statements(sources.without_their_ids(answer), sources.use, self.question)
        ]
        return found if "title" in self._roles else list(_without_lead_ins(found))

    def hypotheses(self) -> Iterator[tuple[int, str]]:
        """What to ask for each of `checked`, by its index. Every part must be supported."""
        for index, each in enumerate(self.checked if self.sources.texts else ()):
            parts = _PART.findall(each.hypothesis) if each.span else [each.hypothesis]
            yield from ((index, part) for part in parts)

    def verdict(
        self,
        findings: Iterable[tuple[int, Finding]],
        threshold: float,
        weigh: Callable[[list[float]], float] = min,  # the checked claims' scores
    ) -> Grounding:
        """Scores are compared in float32, as they are reported."""
        weakest: dict[int, Finding] = {}
        for index, finding in findings:
            if finding.score <= weakest.get(index, finding).score:
                weakest[index] = finding
        found = (weakest.get(index) or Finding() for index in range(len(self.checked)))
        threshold = _float32(threshold)
        claims = [
            self._claim(each, next(found), threshold)
            if each.role in self._roles
            else Claim(each.text, each.span, each.hypothesis, 1.0, None, None, checked=False)
            for each in self._statements
        ]
        scores = [claim.score for claim in claims if claim.checked]
        confidence = _float32(weigh(scores)) if scores else 1.0
        if invented := list(self._invented_citations(claims)):
            claims, scores, confidence = [*claims, *invented], [0.0], 0.0
        return Grounding(min(scores, default=0.0), claims, confidence >= threshold, confidence)

    def _claim(self, statement: Statement, finding: Finding, threshold: float) -> Claim:
        text, span, score, marks = statement.text, statement.span, finding.score, finding.marks
        if self._invented(text) and self._invented(markdown.without_citations(text)):
            score, marks = 0.0, None
        first, more = next(iter(finding.evidence), None), finding.evidence[1:]
        claim = Claim(text, span, statement.hypothesis, _float32(score), first, finding.conflict)
        claim.more_evidence, claim.supported = more, claim.score >= threshold
        if span and not claim.supported:
            claim.unsupported_spans = marks(threshold) if marks else [span]
        return claim

    def _invented(self, text: str) -> list[Span]:
        return [at for at, each in addresses.stated(text) if each not in self.sources.addresses]

    def _invented_citations(self, claims: list[Claim]) -> Iterator[Claim]:
        """Only where the sources have addresses: else the caller may have left those out."""
        spans = [] if self._ready_made else self._invented(self.answer)
        if not (spans and self.sources.have_addresses):
            return
        settled = np.zeros(len(self.answer), bool)
        for span in (*asides.code(self.answer), *(c.span for c in claims if not c.score)):
            settled[slice(*span or ())] = True
        for start, end in (each for each in spans if not settled[each[0]]):
            text = self.answer[start:end]
            yield Claim(text, (start, end), text, 0.0, None, None, unsupported_spans=[(start, end)])

    def in_utf16(self, result: Grounding) -> Grounding:
        """Counts the result's spans again, in place."""
        counters: dict[int | None, Callable[[Span], Span]] = {None: _utf16(self.answer)}
        for claim in result.claims:
            claim.span = claim.span and counters[None](claim.span)
            claim.unsupported_spans = list(map(counters[None], claim.unsupported_spans))
            for each in filter(None, [claim.evidence, claim.conflict, *claim.more_evidence]):
                if each.source not in counters:
                    counters[each.source] = _utf16(self.sources.texts[each.source])
                each.span = counters[each.source](each.span)
        return result


def _without_lead_ins(found: list[Statement]) -> Iterator[Statement]:
    """A title that is judged together with the claim below it is not reported as unchecked."""
    for each, following in pairwise(found):
        if each.role != "title" or each.hypothesis.rstrip(":") not in following.hypothesis:
            yield each
    yield from found[-1:]


def _utf16(text: str) -> Callable[[Span], Span]:
    doubled = np.flatnonzero(np.frombuffer(text.encode("utf-32-le"), np.uint32) > 0xFFFF)
    return lambda span: tuple((span + doubled.searchsorted(span)).tolist())


def _float32(value: float) -> float:
    return float(np.float32(value))
