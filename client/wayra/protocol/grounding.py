"""The results of grounding, which the client works out from NLI."""

from dataclasses import dataclass, field

from wayra.protocol.schema import Span


@dataclass(slots=True)
class Evidence:
    """A passage of the source at index `source`."""

    source: int
    span: Span
    text: str


@dataclass(slots=True)
class Claim:
    """One claim of an answer. `span` lies in the answer, and is None for a ready-made claim."""

    text: str
    span: Span | None
    hypothesis: str
    """What the model was asked: `text` without markup, after the words that introduce it."""
    score: float
    evidence: Evidence | None
    conflict: Evidence | None
    more_evidence: list[Evidence] = field(default_factory=list)
    """Sentences from elsewhere in its source that were read together with `evidence`."""


@dataclass(slots=True)
class Grounding:
    """How well sources support an answer: the weakest claim's score, or 0 with no claims."""

    score: float
    claims: list[Claim]
