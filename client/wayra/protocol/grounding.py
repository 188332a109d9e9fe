"""The schema of the `grounding` task, which checks an answer against sources, and its results.

An answer is cut into claims. A checker gives each claim a score, from 0 to 1, for how well the
sources support it, and the answer's verdict follows from those.

The checker is a model. Some checkers mark each token of the answer, while an NLI model or a *claim
judge* reads a passage of the sources with one claim, and scores that claim as a whole. The schema
declares the task's inputs, options and outputs for the client and the server.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from wayra.protocol.schema import Array, Schema, Span, Tensor, Tensors, option

ANSWER_CHARACTERS = 250_000
"""The most characters that an answer may have."""
WORK = 40_000_000
"""The most that the number of an answer's claims, times its sources' characters, may be."""
THRESHOLD = 0.5
"""By default, the least score of a supported claim, and confidence of a supported answer."""
SHIPPED_CHECKER = "wayra:checker"
"""The name of the checker that comes with Wayra. No hub name has a colon."""
FORMATS = ("marker", "lettucedetect", "minicheck", "factcg", "nli")
"""The ways in which a transformers checkpoint can want its input, when it serves as a checker."""


class _Checked(msgspec.Struct):
    """The one field of a claim that the metrics need. Skipping the others keeps them cheap."""

    checked: bool = True


_CHECKED_DECODER = msgspec.json.Decoder(list[_Checked])


class GroundingSchema(Schema):
    """The inputs, options and outputs of the `grounding` task."""

    name = "grounding"
    about = "Answers and their sources in; a verdict on each answer and on each of its claims out."
    default_model = SHIPPED_CHECKER
    texts = (
        Tensor("answer"),
        Tensor(
            "sources",
            about="a JSON list of texts, or of objects with id and text",
            smallest='["a"]',
        ),
        Tensor("question", about="what was asked; may be empty", optional=True),
        Tensor("claims", about="a JSON list, to check in place of the answer", optional=True),
    )
    options = (
        option("threshold", "float32", "the least confidence or score that is supported"),
        option("utf16", "bool", "count spans in UTF-16 units, as JavaScript does"),
    )
    results = (
        Tensor("score", "float32", about="the weakest checked claim's, or 0 with none"),
        Tensor("confidence", "float32"),
        Tensor("supported", "bool"),
        Tensor("supported_share", "float32", about="of the checked claims"),
        Tensor("detail", about="the claims, as a JSON list"),
        Tensor("error", about="why the item was not checked; empty if it was"),
    )
    # On a server, "forward" runs the model. A verdict needs the texts again after that, so one
    # stage, "sliced", does all the rest.
    stages = ("forward", "sliced")

    def measure(self, results: Tensors) -> Array:
        """Return the scores that a model's self-check compares with its stored references."""
        return results["score"]

    def verdicts(self, results: Tensors) -> Mapping[str, int]:
        """Count the supported, unsupported and unchecked answers, for the server's metrics.

        An answer is "unchecked" if none of its claims was checked. A bad item is not counted.
        """
        counts: Counter[str] = Counter()
        columns = (results["supported"], results["detail"], results["error"])
        for supported, detail, error in zip(*columns, strict=True):
            if error:
                continue
            if any(claim.checked for claim in _CHECKED_DECODER.decode(detail)):
                counts["supported" if supported else "unsupported"] += 1
            else:
                counts["unchecked"] += 1
        return counts

    def gpu_concurrency(self) -> int:
        """Return how many requests a client keeps in flight for each of a server's GPUs.

        It is more than for other tasks, since grounding spends longer on the host than on the GPU,
        in many processes.
        """
        return 64


SCHEMA = GroundingSchema()


@dataclass(slots=True)
class Evidence:
    """A passage of one of the sources."""

    source: int
    """The position of the source among those that were given."""
    span: Span
    """Where the passage stands in that source."""
    text: str
    """The passage's own words."""
    id: str | int | None = None
    """The source's own id, if the caller gave it one."""
    kind: Literal["judged", "closest"] = "judged"
    """Whether the model judged the claim by this passage, or it only shares the most words."""


@dataclass(slots=True)
class Claim:
    """One claim of an answer, with the verdict on it."""

    text: str
    """The claim's own words."""
    span: Span | None
    """Where the claim stands in the answer, or None if the caller gave it ready-made."""
    hypothesis: str
    """The text as it was put to an NLI model or a claim judge. For other checkers it is empty."""
    score: float
    """How well the sources support the claim, from 0 to 1."""
    evidence: Evidence | None
    """The main passage behind the score, if there is one."""
    conflict: Evidence | None
    """A sentence of the sources that plainly contradicts the claim. Only an NLI model gives one."""
    more_evidence: list[Evidence] = field(default_factory=list)
    """The passages of other sources that a claim judge read together with `evidence`."""
    supported: bool = field(kw_only=True)
    """Whether `score` reaches the threshold."""
    checked: bool = True
    """False for what was not judged, such as a greeting. Such a claim has a score of 1."""
    unsupported_spans: list[Span] = field(default_factory=list)
    """The parts of the answer, within this claim, that are not supported."""


@dataclass(slots=True)
class Grounding:
    """How well the sources support an answer."""

    score: float
    """The score of the weakest claim that was checked, or 0 if none was."""
    claims: list[Claim]
    """One for each of the answer's sentences, list items, table rows and headings."""
    supported: bool
    """Whether `confidence` reaches the threshold."""
    confidence: float
    """The score of the weakest claim that was checked, or 1 if none was."""

    @property
    def checked(self) -> bool:
        """Whether the answer claims anything. A refusal or a greeting does not."""
        return any(claim.checked for claim in self.claims)

    @property
    def supported_share(self) -> float:
        """The share of the checked claims that are supported, or 1 if none was checked."""
        verdicts = [claim.supported for claim in self.claims if claim.checked]
        return sum(verdicts) / len(verdicts) if verdicts else 1.0

    @property
    def unsupported_spans(self) -> list[Span]:
        """The parts of the answer that are not supported, from all its claims."""
        return [span for claim in self.claims for span in claim.unsupported_spans]
