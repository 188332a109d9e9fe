"""Checking each claim of an answer against the passages of its sources."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import chain, islice
from typing import Any, Unpack, overload

from wayra.protocol.constants import TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra.protocol.grounding import Claim, Evidence, Grounding
from wayra.protocol.nli import SCHEMA, Entailment
from wayra.protocol.schema import Span
from wayra.tasks.calls import Async, Call, Later, Named, Sync, Texts
from wayra.tasks.nli import read_entailments
from wayra.text.claims import Statement, statements
from wayra.text.gathering import Gathered, Gatherer
from wayra.text.lead_ins import Known
from wayra.text.words import stems
from wayra.transport.batching import Job, ordered, text_fault

_SUPPORTED = 0.5
_Items = Iterable[tuple[Texts, Texts]]


class GroundingCalls:
    @overload
    def grounding(self: Sync, answer: Texts, sources: Texts, **o: Unpack[Named]) -> Grounding: ...
    @overload
    def grounding(
        self: Async, answer: Texts, sources: Texts, **o: Unpack[Named]
    ) -> Later[Grounding]: ...
    def grounding(self: Any, answer: Texts, sources: Texts, *, model: str | None = None) -> Any:
        """How well the sources support each sentence of an answer, or each claim in a list."""
        return self._run(_call([(answer, sources)], model, single=True))

    @overload
    def grounding_many(self: Sync, items: _Items, **o: Unpack[Named]) -> list[Grounding]: ...
    @overload
    def grounding_many(
        self: Async, items: _Items, **o: Unpack[Named]
    ) -> Later[list[Grounding]]: ...
    def grounding_many(self: Any, items: _Items, *, model: str | None = None) -> Any:
        """`grounding` for many `(answer, sources)` pairs at once."""
        return self._run(_call(items, model, single=False))


@dataclass(frozen=True, slots=True)
class _Question:
    """One pair: a claim against a whole source, or against sentences gathered from it."""

    source: int
    claim: int
    gathered: Gathered | None = None


_Answer = tuple[_Question, Entailment]


@dataclass(frozen=True, slots=True)
class _Case:
    claims: list[Statement]
    sources: dict[int, str]
    """By the caller's index, without those that have no word: nothing is no evidence."""
    asked: list[_Question] = field(default_factory=list)
    """Filled as the pairs are sent, so that the server does not wait for all the gathering."""

    def pairs(self, gatherer: Callable[[str], Gatherer]) -> Iterator[tuple[str, str]]:
        hypotheses = list(enumerate(claim.hypothesis for claim in self.claims))
        # Source by source, so that a request holds few distinct ones to split and tokenize.
        for source, text in self.sources.items() if hypotheses else ():
            for claim, hypothesis in hypotheses:
                self.asked.append(_Question(source, claim))
                yield text, hypothesis
            gather = gatherer(text)
            for claim, hypothesis in hypotheses:
                if gathered := gather(hypothesis):
                    self.asked.append(_Question(source, claim, gathered))
                    yield gathered.premise, hypothesis

    def judge(self, verdicts: Iterator[Entailment]) -> Grounding:
        answers: list[list[_Answer]] = [[] for _ in self.claims]
        for question, verdict in zip(self.asked, verdicts, strict=False):
            answers[question.claim].append((question, verdict))
        claims = list(map(self._claim, self.claims, answers))
        return Grounding(min((claim.score for claim in claims), default=0.0), claims)

    def _claim(self, statement: Statement, answers: list[_Answer]) -> Claim:
        claim = Claim(statement.text, statement.span, statement.hypothesis, 0.0, None, None)
        found = {each.source: verdict for each, verdict in answers if not each.gathered}
        if found:
            best = max(found, key=lambda source: found[source].entailment)
            claim.score = found[best].entailment
            claim.evidence = self._evidence(best, found[best].span)
        if against := {s: verdict.conflict for s, verdict in found.items() if verdict.conflict}:
            worst = max(against, key=lambda source: against[source].contradiction)
            claim.conflict = self._evidence(worst, against[worst].span)
        if claim.score <= _SUPPORTED:
            for question, verdict in answers:
                spans = question.gathered.under(verdict.span) if question.gathered else []
                # A sentence that contradicts the claim by itself is likely about another subject.
                if len(spans) > 1 and not verdict.conflict and verdict.entailment > claim.score:
                    claim.score = verdict.entailment
                    claim.evidence, *claim.more_evidence = (
                        self._evidence(question.source, span) for span in spans
                    )
        return claim

    def _evidence(self, source: int, span: Span) -> Evidence:
        return Evidence(source, span, self.sources[source][span[0] : span[1]])


def _call(items: Any, model: str | None, *, single: bool) -> Call:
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
        return type(error)(reason, None if single else index)

    gatherer = lru_cache(maxsize=32)(Gatherer)  # answers often share their sources
    pairs = chain.from_iterable(case.pairs(gatherer) for case in cases)
    job = Job(SCHEMA, pairs, {"passages": True}, model=model)
    return Call(job, read_entailments, collect, blame, slow_items=True)


def _case(item: Any, index: int | None) -> _Case:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(f"expected an (answer, sources) pair, got {type(item).__name__}", index)
    answer, sources = item
    answers = _texts("claim" if _several(answer) else "answer", answer, index)
    sources = _texts("source", sources, index)
    if isinstance(answer, str):
        claims = statements(answer, _known_to(sources))
    else:
        claims = [Statement(claim, None, claim) for claim in answers]
        if not all(map(str.strip, answers)):
            raise InputError("a ready-made claim is blank", index)
    worded = {place: text for place, text in enumerate(sources) if any(map(str.isalnum, text))}
    return _Case(claims, worded)


def _known_to(sources: list[str]) -> Known:
    @cache
    def vocabulary() -> set[str]:
        # A longer one is about to be refused, and that should not have to wait.
        return stems(" ".join(source for source in sources if len(source) <= TEXT_BYTES))

    return lambda phrase: bool(words := stems(phrase)) and words <= vocabulary()


def _several(given: Any) -> bool:
    return hasattr(given, "__iter__") and not isinstance(given, str | bytes)


def _texts(name: str, given: Any, index: int | None) -> list[str]:
    several = _several(given)
    texts = list(ordered(f"{name}s", given)) if several else [given]
    for place, text in enumerate(texts):
        if fault := text_fault(f"{name} at {place}" if several else name, text):
            raise InputError(fault, index)
    return texts
