"""What calls return. Fields may be added, so read them by name.

Spans are `(start, end)` in characters: `text[start:end]`. The classes that are made by the
hundred thousand a second are not frozen, which would triple their cost.
"""

from dataclasses import dataclass, field
from typing import Literal

Span = tuple[int, int]


@dataclass(slots=True)
class Token:
    """One scored token. Tokens that make up one character, such as an emoji, share its span."""

    span: Span
    log_probability: float


@dataclass(slots=True)
class Score:
    """How predictable a text is. An estimator gives no `log_likelihood` or `bits_per_byte`."""

    perplexity: float
    log_likelihood: float | None
    n_tokens: int
    bits_per_byte: float | None
    truncated: bool
    tokens: list[Token] | None = None


@dataclass(slots=True)
class Conflict:
    """A passage on the hypothesis's own subject that contradicts it."""

    span: Span
    contradiction: float


@dataclass(slots=True)
class Entailment:
    """The verdict on one pair, given by the part of the premise at `span`."""

    label: Literal["entailment", "neutral", "contradiction"]
    entailment: float
    neutral: float
    contradiction: float
    span: Span
    conflict: Conflict | None = None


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


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """One served model. Scores with equal fingerprints are comparable."""

    name: str
    revision: str
    fingerprint: str
    architecture: str
    estimator: bool
    window: int
    labels: list[str]
    """The checkpoint's classes in its own order, which is not that of the public tensors."""
    batch_bytes: int
    """How much text to put in one request, for speed."""


@dataclass(frozen=True, slots=True)
class Limits:
    """What the server refuses beyond."""

    text_bytes: int
    request_texts: int
    request_bytes: int
    request_tokens: int
    queue_length: int


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """What a server runs. `models` has the keys `perplexity`, `nli` or both."""

    version: str
    engine: str
    dtype: str
    models: dict[str, ModelInfo]
    limits: Limits
