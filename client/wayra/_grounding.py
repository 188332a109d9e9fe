"""Checking each claim of an answer against the passages of its sources."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from wayra._batching import ordered, text_fault
from wayra._calls import Call, nli_stream, read_entailments
from wayra._claims import Statement, statements
from wayra._errors import InputError
from wayra._gathering import Gathered, Gatherer
from wayra._results import Claim, Entailment, Evidence, Grounding, Span


@dataclass(frozen=True, slots=True)
class _Question:
    """One pair: a claim against a whole source, or against sentences gathered from it."""

    source: int
    claim: int
    gathered: Gathered | None = None


@dataclass(frozen=True, slots=True)
class _Case:
    claims: list[Statement]
    sources: dict[int, str]
    """By the caller's index, without the blank ones: nothing is no evidence."""
    asked: list[_Question] = field(default_factory=list)
    """Filled as the pairs are sent, so that the server does not wait for all the gathering."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        hypotheses = list(enumerate(claim.hypothesis for claim in self.claims))
        # Source by source, so that a request holds few distinct ones to split and tokenize.
        for source, text in self.sources.items() if hypotheses else ():
            for claim, hypothesis in hypotheses:
                self.asked.append(_Question(source, claim))
                yield text, hypothesis
            gather = Gatherer(text)
            for claim, hypothesis in hypotheses:
                if gathered := gather(hypothesis):
                    self.asked.append(_Question(source, claim, gathered))
                    yield gathered.premise, hypothesis

    def judge(self, verdicts: Iterator[Entailment]) -> Grounding:
        claims = [Claim(each.text, each.span, 0.0, None, None) for each in self.claims]
        contradictions = [0.0] * len(claims)
        for question, verdict in zip(self.asked, verdicts, strict=False):
            source, claim, spans = question.source, claims[question.claim], [verdict.span]
            if question.gathered:
                spans = question.gathered.under(verdict.span)
                if len(spans) < 2:  # each sentence alone was judged with the whole source
                    continue
            elif (
                verdict.conflict and verdict.conflict.contradiction > contradictions[question.claim]
            ):
                contradictions[question.claim] = verdict.conflict.contradiction
                claim.conflict = self._evidence(source, verdict.conflict.span)
            if claim.evidence is None or verdict.entailment > claim.score:
                claim.score = verdict.entailment
                claim.evidence, *claim.more_evidence = (self._evidence(source, s) for s in spans)
        return Grounding(min((claim.score for claim in claims), default=0.0), claims)

    def _evidence(self, source: int, span: Span) -> Evidence:
        return Evidence(source, span, self.sources[source][span[0] : span[1]])


def grounding(items: Any, *, single: bool) -> Call[Any]:
    items = ordered("items", items)
    cases = [_case(item, None if single else index) for index, item in enumerate(items)]

    def collect(parts: list[list[Entailment]]) -> Any:
        verdicts = chain.from_iterable(parts)
        results = [case.judge(verdicts) for case in cases]
        return results[0] if single else results

    def blame(error: InputError, pair: int) -> InputError:
        places = ((index, question) for index, case in enumerate(cases) for question in case.asked)
        index, question = next(islice(places, pair, None))
        reason = f"claim {question.claim} against source {question.source}: {error.reason}"
        return InputError(reason, None if single else index)

    pairs = chain.from_iterable(case.pairs() for case in cases)
    return Call(nli_stream(pairs, passages=True).job, read_entailments, collect, blame)


def _case(item: Any, index: int | None) -> _Case:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"expected an (answer, sources) pair, got {type(item).__name__}", index)
    answer, sources = item
    answers = _texts("answer" if isinstance(answer, str) else "claim", answer, index)
    if isinstance(answer, str):
        claims = statements(answer)
    else:
        claims = [Statement(claim, None, claim) for claim in answers]
        if not all(map(str.strip, answers)):
            raise InputError("a ready-made claim is blank", index)
    sources = _texts("source", sources, index)
    return _Case(claims, {place: text for place, text in enumerate(sources) if text.strip()})


def _texts(name: str, given: Any, index: int | None) -> list[str]:
    several = hasattr(given, "__iter__") and not isinstance(given, str | bytes)
    texts = list(ordered(f"{name}s", given)) if several else [given]
    for place, text in enumerate(texts):
        if fault := text_fault(f"{name} at {place}" if several else name, text):
            raise InputError(fault, index)
    return texts
