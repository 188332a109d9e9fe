"""One answer that is being checked against its sources, and the making of its verdict.

A `Case` cuts the answer into *statements*. Those that assert something are the *claims*, and the
others, such as greetings, are reported as unchecked. A *checker*, which wraps a model, reads the
claims from the case, and hands back a `Finding` for each. The case turns those into the `Grounding`
that the caller gets.

One rule holds whatever the model says: a link or an e-mail address that no source has is taken to
be invented, and scores 0.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import ANSWER_CHARACTERS, WORK, Claim, Evidence, Grounding
from wayra.protocol.schema import Span
from wayra_core.tasks.grounding.citations import blank_citations
from wayra_core.tasks.grounding.claims import Statement, split_statements
from wayra_core.tasks.grounding.lazy import lazy_property
from wayra_core.tasks.grounding.rules import addresses, asides
from wayra_core.tasks.grounding.sources import Sources, parse_json_list

_HYPOTHESIS_PART = re.compile(r"\S(?:.{0,698}\S)?(?!\S)|\S{1,700}", re.DOTALL)
"""Matches up to 700 characters, and ends between words if it can.

A longer claim, such as a wide table's row, would leave a model of 512 tokens no room for evidence.
"""


@dataclass(slots=True)
class Finding:
    """What a checker says of one claim."""

    score: float = 0.0
    """How well the sources support the claim, from 0 to 1."""
    evidence: list[Evidence] = field(default_factory=list)
    """The passages behind the score, with the main one first."""
    conflict: Evidence | None = None
    """A sentence of the sources that contradicts the claim."""
    unsupported_spans: Callable[[float], list[Span]] | None = None
    """Returns the parts of the claim that fall short of a threshold, if the checker can tell."""


class Case:
    """An answer, its sources and its question."""

    def __init__(
        self,
        answer: str,
        sources: Sources,
        question: str,
        claims_json: str,
        *,
        check_titles: bool = False,
    ) -> None:
        """Raise `InputError` if the item is malformed or too large.

        `claims_json` is empty, or a JSON list of *ready-made* claims, which take the answer's place
        and are checked as they are. With `check_titles`, lines that only introduce others are
        checked too, which suits a checker that reads whole answers.
        """
        self._ready_made_claims = parse_json_list("claims", claims_json) if claims_json else []
        if not all(isinstance(claim, str) and claim.strip() for claim in self._ready_made_claims):
            raise InputError("a ready-made claim is blank, or is no str")
        self.answer = "\n".join(self._ready_made_claims) if self._ready_made_claims else answer
        self.sources = sources
        self.question = question.strip()
        self._checked_roles = ("claim", "title") if check_titles else ("claim",)

        for name, text in (("answer", self.answer), ("question", question)):
            if len(text) > ANSWER_CHARACTERS:
                raise InputError(
                    f"the {name} has {len(text):,} characters; the limit is {ANSWER_CHARACTERS:,}"
                )
        # No answer has more claims than characters, so most answers need not be cut yet.
        may_be_too_much = len(self.answer) * sources.size > WORK
        if may_be_too_much and len(self.claims) * sources.size > WORK:
            raise InputError(
                f"{len(self.claims):,} claims against {sources.size:,} characters of sources is "
                f"too much work for one answer; the limit of their product is {WORK:,}"
            )

    @lazy_property
    def claims(self) -> list[Statement]:
        """The statements that are to be checked, in order. Findings refer to them by index."""
        return [
            statement for statement in self._statements if statement.role in self._checked_roles
        ]

    @lazy_property
    def _statements(self) -> list[Statement]:
        """All the answer's statements, whether they are checked or not.

        This must not raise. It may first run after the model has, when an error would fail the
        other items of the request too.
        """
        if self._ready_made_claims:
            return [Statement(claim, None, claim) for claim in self._ready_made_claims]
        without_ids = self.sources.blank_cited_ids(self.answer)
        statements = []
        for statement in split_statements(without_ids, self.sources.has_all_words, self.question):
            assert statement.span is not None
            start, end = statement.span
            statements.append(replace(statement, text=self.answer[start:end]))  # with its ids again
        if "title" in self._checked_roles:
            return statements
        return _drop_merged_titles(statements)

    def hypotheses(self) -> Iterator[tuple[int, str]]:
        """Yield the texts that a model is to judge, each after the index of its claim.

        A long claim is asked in several parts, all of which must be supported. A ready-made claim
        is never cut.
        """
        if not self.sources.texts:
            return
        for index, claim in enumerate(self.claims):
            if claim.span is None:
                yield index, claim.hypothesis
            else:
                for part in _HYPOTHESIS_PART.findall(claim.hypothesis):
                    yield index, part

    def verdict(
        self,
        findings: Iterable[tuple[int, Finding]],
        threshold: float,
        combine_scores: Callable[[list[float]], float] = min,
    ) -> Grounding:
        """Make the result from a checker's findings, each of which comes after its claim's index.

        A claim with several findings gets the weakest, and a claim with none scores 0.
        `combine_scores` turns the claims' scores into the answer's confidence. Scores are compared
        with the threshold in float32, since that is how they are reported.
        """
        threshold = _round_to_float32(threshold)
        weakest: dict[int, Finding] = {}
        for index, finding in findings:
            if index not in weakest or finding.score <= weakest[index].score:
                weakest[index] = finding

        reported = []
        scores: list[float] = []
        for statement in self._statements:
            if statement.role in self._checked_roles:
                claim_index = len(scores)
                claim = self._checked_claim(statement, weakest.get(claim_index), threshold)
                scores.append(claim.score)
            else:
                claim = _unchecked_claim(statement)
            reported.append(claim)

        invented = self._invented_citations(reported)
        if invented:
            reported += invented
            score, confidence = 0.0, 0.0
        elif scores:
            score, confidence = min(scores), _round_to_float32(combine_scores(scores))
        else:  # an answer that claims nothing, such as a refusal, is supported
            score, confidence = 0.0, 1.0
        return Grounding(score, reported, supported=confidence >= threshold, confidence=confidence)

    def _checked_claim(
        self, statement: Statement, finding: Finding | None, threshold: float
    ) -> Claim:
        if finding is None:
            finding = Finding()
        if self._states_invented_address(statement.text):
            finding = replace(finding, score=0.0, unsupported_spans=None)
        score = _round_to_float32(finding.score)
        claim = Claim(
            text=statement.text,
            span=statement.span,
            hypothesis=statement.hypothesis,
            score=score,
            evidence=finding.evidence[0] if finding.evidence else None,
            conflict=finding.conflict,
            more_evidence=finding.evidence[1:],
            supported=score >= threshold,
        )
        if not claim.supported and statement.span is not None:
            if finding.unsupported_spans is None:
                claim.unsupported_spans = [statement.span]
            else:
                claim.unsupported_spans = finding.unsupported_spans(threshold)
        return claim

    def _invented_addresses(self, text: str) -> list[Span]:
        """Return the spans of the text's links and e-mail addresses that no source has."""
        return [
            span
            for span, address in addresses.stated(text)
            if address not in self.sources.addresses
        ]

    def _states_invented_address(self, text: str) -> bool:
        """Return whether a claim has an invented address outside its citations."""
        if not self._invented_addresses(text):
            return False  # the usual case, which is spared the search for citations
        return bool(self._invented_addresses(blank_citations(text)))

    def _invented_citations(self, reported: list[Claim]) -> list[Claim]:
        """Return a failed claim for each invented address that no other claim has failed for.

        These are the addresses in citations and in lists of sources. They count only if the
        sources have some address, since otherwise the caller may just have left those out.
        Addresses in blocks of code don't count.
        """
        if self._ready_made_claims:
            return []
        spans = self._invented_addresses(self.answer)
        if not spans or not self.sources.has_any_address:
            return []

        failed_spans = [claim.span for claim in reported if claim.span and claim.score == 0]
        is_exempt = np.zeros(len(self.answer), bool)
        for start, end in (*asides.code(self.answer), *failed_spans):
            is_exempt[start:end] = True
        return [
            _invented_address_claim(self.answer[start:end], (start, end))
            for start, end in spans
            if not is_exempt[start]
        ]


def _unchecked_claim(statement: Statement) -> Claim:
    return Claim(
        text=statement.text,
        span=statement.span,
        hypothesis=statement.hypothesis,
        score=1.0,
        evidence=None,
        conflict=None,
        supported=True,
        checked=False,
    )


def _invented_address_claim(address: str, span: Span) -> Claim:
    return Claim(
        text=address,
        span=span,
        hypothesis=address,
        score=0.0,
        evidence=None,
        conflict=None,
        supported=False,
        unsupported_spans=[span],
    )


def _drop_merged_titles(statements: list[Statement]) -> list[Statement]:
    """Leave out each title that is judged with the claim below it, since it is not unchecked."""
    kept = [
        statement
        for statement, following in pairwise(statements)
        if statement.role != "title" or statement.hypothesis.rstrip(":") not in following.hypothesis
    ]
    return kept + statements[-1:]


def _round_to_float32(value: float) -> float:
    return float(np.float32(value))
