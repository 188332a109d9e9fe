"""Checking each claim of an answer against the passages of its sources."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from wayra._batching import ordered, text_fault
from wayra._calls import Call, nli_stream, read_entailments
from wayra._claims import Statement, statements
from wayra._errors import InputError
from wayra._results import Claim, Entailment, Evidence, Grounding, Span


@dataclass(frozen=True, slots=True)
class _Case:
    claims: list[Statement]
    sources: dict[int, str]
    """By the caller's index, without the blank ones: nothing is no evidence."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        # Source by source, so that a request holds few distinct ones to split and tokenize.
        return (
            (source, claim.hypothesis) for source in self.sources.values() for claim in self.claims
        )

    def judge(self, verdicts: list[Entailment]) -> Grounding:
        claims = []
        for place, statement in enumerate(self.claims):
            found = dict(zip(self.sources, verdicts[place :: len(self.claims)], strict=True))
            claim = Claim(statement.text, statement.span, 0.0, None, None)
            if found:
                best = max(found, key=lambda source: found[source].entailment)
                claim.score = found[best].entailment
                claim.evidence = self._evidence(best, found[best].span)
            if against := {s: verdict.conflict for s, verdict in found.items() if verdict.conflict}:
                worst = max(against, key=lambda source: against[source].contradiction)
                claim.conflict = self._evidence(worst, against[worst].span)
            claims.append(claim)
        return Grounding(min((claim.score for claim in claims), default=0.0), claims)

    def _evidence(self, source: int, span: Span) -> Evidence:
        return Evidence(source, span, self.sources[source][span[0] : span[1]])


def grounding(items: Any, *, single: bool) -> Call[Any]:
    items = ordered("items", items)
    cases = [_case(item, None if single else index) for index, item in enumerate(items)]

    def collect(parts: list[list[Entailment]]) -> Any:
        verdicts = chain.from_iterable(parts)
        results = [
            case.judge(list(islice(verdicts, len(case.claims) * len(case.sources))))
            for case in cases
        ]
        return results[0] if single else results

    def blame(error: InputError, pair: int) -> InputError:
        places = (
            (index, source, claim)
            for index, case in enumerate(cases)
            for source in case.sources
            for claim in range(len(case.claims))
        )
        index, source, claim = next(islice(places, pair, None))
        reason = f"claim {claim} against source {source}: {error.reason}"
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
