"""Chooses the pairs with which an NLI model checks an answer, and adds up their results.

Each claim, or each *part* of a long claim, is a hypothesis for three kinds of premise:

- Each whole source. The best of these gives the claim's score.
- Scattered sentences that together have the claim's words. They can rescue a low score.
- The sentence that is closest in its words. If that contradicts the claim, it vetoes a high score.

The answer's confidence is a product of the claims' scores, each raised to a weight from 0 to 1. A
claim weighs most in a short answer, if it is contradicted, or if it has figures that the sources
lack.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import THRESHOLD, Grounding
from wayra.protocol.nli import Entailment
from wayra.protocol.schema import Span
from wayra_core.tasks.grounding.case import Case, Finding
from wayra_core.tasks.grounding.sentence_index import SourceSpan
from wayra_core.text.words import stems

_TIME = re.compile(r"(?i)\b\d\d?(?::\d\d| ?(?=[ap]\.?m\b))(?: ?[ap]\.?m\b)?")
"""Answers rewrite these, so their figures are not looked for."""
_VETO, _CONTRADICTED = 0.7, 0.9
_LEAST_WEIGHT, _NEW_WORDS_WEIGHT, _SHORT_ANSWER = 0.01, 0.12, 15
"""Chosen so that a confidence of 0.5 suits real answers; docs/grounding.md has the data."""


@dataclass(frozen=True, slots=True)
class _Question:
    """One pair: a claim against a whole source, gathered sentences, or its closest sentence."""

    part: int
    kind: Literal["source", "gathered", "closest"]
    source_spans: list[SourceSpan]


_Answer = tuple[_Question, Entailment]


class Entailing:
    """Every premise must be read in passages."""

    def __init__(self, case: Case) -> None:
        self.case, self._parts = case, list(case.hypotheses())
        self.asked: list[_Question] = []
        """The question behind each pair, which is added as `pairs` yields that pair."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        sources, hypotheses = self.case.sources, list(enumerate(text for _, text in self._parts))
        # Source by source, so that a request holds few distinct ones to split and tokenize.
        for source, text in sources.prose.items() if hypotheses else ():
            for part, hypothesis in hypotheses:
                self.asked.append(_Question(part, "source", [SourceSpan(source, (0, len(text)))]))
                yield text, hypothesis
        for part, hypothesis in hypotheses:
            questions = [
                _Question(part, "closest", [p]) for p in sources.sentence_index.closest(hypothesis)
            ]
            if source_spans := sources.sentence_index.gather(hypothesis):
                questions.append(_Question(part, "gathered", source_spans))
            for question in questions:
                self.asked.append(question)
                yield (
                    " ".join(map(sources.sentence_index.text, sorted(question.source_spans))),
                    hypothesis,
                )

    def blame(self, error: InputError, pair: int) -> str:
        question = self.asked[pair]
        claim, source = self._parts[question.part][0], question.source_spans[0].source
        return f"claim {claim} against source {source}: {error.reason}"

    def verdict(self, verdicts: list[Entailment], threshold: float) -> Grounding:
        answers: list[list[_Answer]] = [[] for _ in self._parts]
        for question, verdict in zip(self.asked, verdicts, strict=True):
            answers[question.part].append((question, verdict))
        claims = [claim for claim, _ in self._parts]
        findings = zip(claims, map(self._finding, answers), strict=True)
        contradicted = {
            n for n, own in zip(claims, answers, strict=True) if _against(own, _CONTRADICTED)
        }
        weights = list(self._weights(contradicted))
        return self.case.verdict(findings, threshold, lambda s: math.prod(map(pow, s, weights)))

    def _weights(self, contradicted: set[int]) -> Iterator[float]:
        """The model misses a fifth of true claims, so in a long answer a low score says little."""
        claims = [stems(_TIME.sub("", each.hypothesis)) for each in self.case.claims]
        brevity = min(_SHORT_ANSWER / max(sum(map(len, claims)), 1), 1) ** 3
        for index, words in enumerate(claims):
            new = self.case.sources.missing_stems(words)
            if len(claims) == 1 or index in contradicted or any(map(str.isdigit, new)):
                yield 1
            else:
                yield max(
                    brevity, _LEAST_WEIGHT + _NEW_WORDS_WEIGHT * len(new) / max(len(words), 1)
                )

    def _finding(self, answers: list[_Answer]) -> Finding:
        whole = {q.source_spans[0].source: verdict for q, verdict in answers if q.kind == "source"}
        best = max(whole, key=lambda source: whole[source].entailment)
        score, source_spans, conflict = (
            whole[best].entailment,
            [SourceSpan(best, whole[best].span)],
            None,
        )
        if against := {s: verdict.conflict for s, verdict in whole.items() if verdict.conflict}:
            worst = max(against, key=lambda source: against[source].contradiction)
            conflict = SourceSpan(worst, against[worst].span)
        for question, verdict in answers if score <= THRESHOLD else ():
            read = (
                _under(question.source_spans, verdict.span) if question.kind == "gathered" else []
            )
            # A sentence that contradicts the claim by itself is likely about another subject.
            if len(read) > 1 and not verdict.conflict and verdict.entailment > score:
                score, source_spans = verdict.entailment, read
        # A passage on two subjects has all the words of a claim that mixes them up.
        for question, verdict in (
            _against(answers, _VETO) if score > THRESHOLD and not source_spans[1:] else ()
        ):
            score, conflict = min(score, 1 - verdict.contradiction), question.source_spans[0]
        evidence = self.case.sources.evidence
        return Finding(score, list(map(evidence, source_spans)), conflict and evidence(conflict))


def _against(answers: list[_Answer], least: float) -> list[_Answer]:
    return [(q, v) for q, v in answers if q.kind == "closest" and v.contradiction > least]


def _under(source_spans: list[SourceSpan], passage: Span) -> list[SourceSpan]:
    """Those that a passage of their joined sentences touches."""
    touched, offset = set(), 0
    for source_span in sorted(source_spans):
        start, end = source_span.span
        if offset < passage[1] and passage[0] < offset + end - start:
            touched.add(source_span)
        offset += end - start + 1
    return [source_span for source_span in source_spans if source_span in touched]
