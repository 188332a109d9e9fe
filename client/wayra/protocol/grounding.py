"""The schema of `grounding`, and its results."""

from dataclasses import dataclass, field
from typing import Any, Literal

from wayra.protocol.schema import Schema, Span, Tensor, option

ANSWER_CHARACTERS = 250_000
WORK = 40_000_000
"""The most that an answer's claims times its sources' characters may be."""
THRESHOLD = 0.5
FORMATS = ("marker", "lettucedetect", "minicheck", "factcg", "nli")
SCHEMA = Schema(
    name="grounding",
    about="Answers and their sources in; a verdict on each answer and on each of its claims out.",
    texts=(
        Tensor("answer"),
        Tensor(
            "sources",
            about="a JSON list of texts, or of objects with id and text",
            smallest='["a"]',
        ),
        Tensor("question", about="what was asked; may be empty", optional=True),
        Tensor("claims", about="a JSON list, to check in place of the answer", optional=True),
    ),
    options=(
        option("threshold", "float32", "the least confidence or score that is supported"),
        option("utf16", "bool", "count spans in UTF-16 units, as JavaScript does"),
    ),
    results=(
        Tensor("score", "float32", about="the weakest checked claim's, or 0 with none"),
        Tensor("confidence", "float32"),
        Tensor("supported", "bool"),
        Tensor("supported_share", "float32", about="of the checked claims"),
        Tensor("detail", about="the claims, as a JSON list"),
        Tensor("error", about="why the item was not checked; empty if it was"),
    ),
    measure=lambda results: results["score"],
    tolerances={"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1},
    formats=FORMATS,
    one_stage=True,
    borrows="nli",
)


class _Grown:
    """A pickle of release 1 lacks the later fields."""

    __slots__ = ()

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.__init__(**state[1])  # type: ignore[misc]


@dataclass(slots=True)
class Evidence(_Grown):
    """A passage of the source at index `source`."""

    source: int
    span: Span
    text: str
    id: str | int | None = None
    """The source's own, if the caller gave one."""
    kind: Literal["judged", "closest"] = "judged"
    """Whether the model judged the claim by it, or it only shares most words with the claim."""


@dataclass(slots=True)
class Claim(_Grown):
    """One claim of an answer. `span` lies in the answer, and is None for a ready-made claim."""

    text: str
    span: Span | None
    hypothesis: str
    """`text` without markup, after the words that introduce it."""
    score: float
    evidence: Evidence | None
    conflict: Evidence | None
    more_evidence: list[Evidence] = field(default_factory=list)
    """Sentences from elsewhere in the sources that were read together with `evidence`."""
    supported: bool = None  # type: ignore[assignment]
    checked: bool = True
    """False for what was not judged, such as a greeting. That has a score of 1."""
    unsupported_spans: list[Span] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.supported is None:
            self.supported = self.score >= THRESHOLD


@dataclass(slots=True)
class Grounding(_Grown):
    """How well sources support an answer."""

    score: float
    """The weakest checked claim's, or 0 with none."""
    claims: list[Claim]
    supported: bool = None  # type: ignore[assignment]
    """Whether `confidence` reaches the threshold."""
    confidence: float = None  # type: ignore[assignment]
    """From 0 to 1, and 1 with nothing to check."""

    def __post_init__(self) -> None:
        if self.confidence is None:
            self.confidence = self.score if self.claims else 1.0
        if self.supported is None:
            self.supported = self.confidence >= THRESHOLD

    @property
    def supported_share(self) -> float:
        """Of the checked claims; 1 with none."""
        verdicts = [claim.supported for claim in self.claims if claim.checked]
        return sum(verdicts) / len(verdicts) if verdicts else 1.0

    @property
    def unsupported_spans(self) -> list[Span]:
        return [span for claim in self.claims for span in claim.unsupported_spans]
