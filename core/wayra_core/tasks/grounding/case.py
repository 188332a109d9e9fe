"""One answer that is being checked against its sources, and the making of its verdict.

A `Case` cuts the answer into *statements*, and offers them as *claims* to a *checker*, which wraps
a model. The checker hands back a `Finding` for each. The case turns those into the `Grounding` that
the caller gets, in which an answer is supported only if each of its claims is.

One rule holds whatever the model says: a link or an e-mail address that no source has is taken to
be invented, and scores 0.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from wayra.protocol.errors import InputError
from wayra.protocol.grounding import ANSWER_CHARACTERS, WORK, Claim, Evidence, Grounding
from wayra.protocol.schema import Span
from wayra_core.tasks.grounding import addresses
from wayra_core.tasks.grounding.answers import read_answer
from wayra_core.tasks.grounding.claims import Statement, split_statements
from wayra_core.tasks.grounding.edited import EditedText
from wayra_core.tasks.grounding.lazy import lazy_property
from wayra_core.tasks.grounding.markup import blank_linked_citations
from wayra_core.tasks.grounding.sources import Sources, parse_json_list

_HYPOTHESIS_PART = re.compile(r"\S(?:.{0,698}\S)?(?!\S)|\S{1,700}", re.DOTALL)
"""Matches up to 700 characters, and ends between words if it can.

A longer claim, such as a wide table's row, would leave a model of 512 tokens no room for evidence.
"""
_REFERENCE_LABEL = re.compile(r"[\W\d]*+|(?:\S++ ){0,7}\S*:")
"""Matches what stands before a reference's link: no word at all, or a few words and a colon."""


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
    claims_nothing: bool = False
    """Whether the checker found nothing to check, as in a greeting or a refusal."""


class Case:
    """An answer, its sources and its question.

    Attributes:
        answer: The text that the checker reads. The spans of statements and findings lie in it.
    """

    def __init__(
        self,
        answer: str,
        sources: Sources,
        question: str,
        claims_json: str = "",
        *,
        reads_whole_answer: bool,
    ) -> None:
        """Raise `InputError` if the item is malformed or too large.

        `claims_json` is empty, or a JSON list of *ready-made* claims, which take the answer's place
        and are checked as they are. A checker that `reads_whole_answer` is offered the titles too.
        Any other would take "Opening hours" for a claim.
        """
        self._ready_made_claims = parse_json_list("claims", claims_json) if claims_json else []
        if not all(isinstance(claim, str) and claim.strip() for claim in self._ready_made_claims):
            raise InputError("a ready-made claim is blank, or is no str")
        if self._ready_made_claims:
            answer = "\n".join(self._ready_made_claims)
        for name, text in (("answer", answer), ("question", question)):
            if len(text) > ANSWER_CHARACTERS:
                raise InputError(
                    f"the {name} has {len(text):,} characters; the limit is {ANSWER_CHARACTERS:,}"
                )
        self.sources = sources
        self.question = question.strip()
        self._reads_whole_answer = reads_whole_answer
        self._code_spans: list[Span] = []
        if self._ready_made_claims:
            self.answer = EditedText(answer, [])
        else:
            self.answer, self._code_spans = read_answer(answer, sources.names)

        # No answer has more claims than characters, so most answers need not be cut yet.
        may_be_too_much = len(self.answer.text) * sources.size > WORK
        if may_be_too_much and len(self.claims) * sources.size > WORK:
            raise InputError(
                f"{len(self.claims):,} claims against {sources.size:,} characters of sources is "
                f"too much work for one answer; the limit of their product is {WORK:,}"
            )

    @lazy_property
    def claims(self) -> list[Statement]:
        """The statements that the checker judges, in order. Findings refer to them by index."""
        return list(filter(self._is_offered, self._statements))

    @lazy_property
    def _statements(self) -> list[Statement]:
        """All the answer's statements.

        This must not raise. It may first run after the model has, when an error would fail the
        other items of the request too.
        """
        if not self._ready_made_claims:
            return split_statements(self.answer.text)
        statements = []
        start = 0
        for claim in self._ready_made_claims:
            statements.append(Statement((start, start + len(claim)), claim))
            start += len(claim) + 1
        return statements

    def _is_offered(self, statement: Statement) -> bool:
        return self._reads_whole_answer or not statement.is_title

    def hypotheses(self) -> Iterator[tuple[int, str]]:
        """Yield the texts for a model that judges one at a time, each after its claim's index.

        A long claim is asked in several parts, all of which must be supported. A ready-made claim
        is never cut.
        """
        for index, claim in enumerate(self.claims):
            if self._ready_made_claims:
                yield index, claim.plain_text
            else:
                for part in _HYPOTHESIS_PART.findall(claim.plain_text):
                    yield index, part

    def verdict(self, findings: Iterable[tuple[int, Finding]], threshold: float) -> Grounding:
        """Make the result from a checker's findings, each of which comes after its claim's index.

        A claim with several findings gets the weakest, and a claim with none scores 0. Scores are
        compared with the threshold in float32, since that is how they are reported.
        """
        threshold = _round_to_float32(threshold)
        weakest: dict[Statement, Finding] = {}
        for index, finding in findings:
            statement = self.claims[index]
            if statement not in weakest or finding.score <= weakest[statement].score:
                weakest[statement] = finding

        claims = []
        for statement in self._statements:
            finding = weakest.get(
                statement, Finding(claims_nothing=not self._is_offered(statement))
            )
            claims.append(self._report(statement, finding, threshold))
        claims += [_unchecked_claim(self.answer.original, span) for span in self._code_spans]
        claims.sort(key=lambda claim: claim.span or ())
        claims += self._invented_citations(claims)
        if self._ready_made_claims:  # They lie in no text of the caller's.
            for claim in claims:
                claim.span = None
                claim.unsupported_spans = []

        scores = [claim.score for claim in claims if claim.checked]
        confidence = min(scores, default=1.0)  # An answer that claims nothing is supported.
        return Grounding(
            score=min(scores, default=0.0),
            claims=claims,
            supported=confidence >= threshold,
            confidence=confidence,
        )

    def _report(self, statement: Statement, finding: Finding, threshold: float) -> Claim:
        """Make the caller's `Claim`, whose spans lie in the answer as it was given."""
        span = self.answer.original_span(statement.span)
        has_invented_address = self._states_invented_address(statement)
        # A model takes "Visit ADDRESS" for a courtesy, but that sends the reader there.
        must_be_checked = has_invented_address and not _is_reference(statement)
        if finding.claims_nothing and not (must_be_checked or self._ready_made_claims):
            return _unchecked_claim(self.answer.original, span)
        text = self.answer.original[slice(*span)]
        fails_outright = not self.sources.texts or has_invented_address
        score = 0.0 if fails_outright else _round_to_float32(finding.score)
        claim = Claim(
            text=text,
            span=span,
            hypothesis="" if self._reads_whole_answer else statement.plain_text,
            score=score,
            evidence=finding.evidence[0] if finding.evidence else None,
            conflict=finding.conflict,
            more_evidence=finding.evidence[1:],
            supported=score >= threshold,
        )
        if not claim.supported:
            claim.unsupported_spans = [span]
            if finding.unsupported_spans and not fails_outright:
                marked = finding.unsupported_spans(threshold)
                claim.unsupported_spans = list(map(self.answer.original_span, marked))
        return claim

    def _invented_addresses(self, text: str) -> list[Span]:
        """Return the spans of the text's links and e-mail addresses that no source has."""
        return [
            span
            for span, address in addresses.stated(text)
            if address not in self.sources.addresses
        ]

    def _states_invented_address(self, statement: Statement) -> bool:
        """Return whether a statement has an invented address outside its citations."""
        text = self.answer.text[slice(*statement.span)]
        if not self._invented_addresses(text):
            return False  # the usual case, which is spared the search for citations
        return bool(self._invented_addresses(blank_linked_citations(text)))

    def _invented_citations(self, reported: list[Claim]) -> list[Claim]:
        """Return a failed claim for each invented address that no other claim has failed for.

        These are the addresses in citations, and in what is otherwise unchecked, such as a list of
        references. They count only if the sources have some address, since otherwise the caller may
        just have left those out.
        """
        spans = self._invented_addresses(self.answer.text)
        if self._ready_made_claims or not spans or not self.sources.has_any_address:
            return []
        failed = [claim.span for claim in reported if claim.span and claim.score == 0]
        claims = []
        for span in map(self.answer.original_span, spans):
            before = bisect_right(failed, span[0], key=lambda failed_span: failed_span[0])
            if before == 0 or failed[before - 1][1] <= span[0]:
                text = self.answer.original[slice(*span)]
                claims.append(
                    Claim(
                        text, span, "", 0.0, None, None, supported=False, unsupported_spans=[span]
                    )
                )
        return claims


def _is_reference(statement: Statement) -> bool:
    """Return whether a statement is only a link and its label, as in a list of sources."""
    text = statement.plain_text
    first_address = next(addresses.stated(text), None)
    if first_address is None:  # It is the target of a Markdown link, whose title is all the text.
        return not text.endswith((".", "!"))
    (start, _), _ = first_address
    return _REFERENCE_LABEL.fullmatch(text[:start].strip()) is not None


def _unchecked_claim(answer: str, span: Span) -> Claim:
    return Claim(
        text=answer[slice(*span)],
        span=span,
        hypothesis="",
        score=1.0,
        evidence=None,
        conflict=None,
        supported=True,
        checked=False,
    )


def _round_to_float32(value: float) -> float:
    return float(np.float32(value))
