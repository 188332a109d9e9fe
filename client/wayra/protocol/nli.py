"""The schema of the `nli` task (natural language inference), and its results.

The result classes are not frozen, since that would triple the time that making one takes.

The task tells whether a premise entails a hypothesis, contradicts it, or does neither. The schema
declares its inputs, options and outputs for the client and the server.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Array, Options, Row, Schema, Span, Tensor, Tensors, option, spans

LABELS = ("entailment", "neutral", "contradiction")
"""The columns of the `probabilities` and `logits` outputs, whatever the checkpoint's own order."""

_LONG_PREMISE_BYTES = 2000
"""A longer premise is unlikely to fit the model, and is then read in passages."""
_PASSAGE_COST_FACTOR = 12
"""Reading in passages costs this much more, since they overlap and each repeats the hypothesis."""


class NliSchema(Schema):
    """The tensors of the `nli` task, and the cost of a pair."""

    name = "nli"
    about = "Pairs in; entailment, neutral and contradiction out, in that order."
    default_model = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
    texts = (Tensor("premise"), Tensor("hypothesis"))
    options = (option("passages", "bool", "split every premise, not only those that don't fit"),)
    results = (
        Tensor("probabilities", "float32", (-1, 3)),
        Tensor("logits", "float32", (-1, 3)),
        Tensor("conflict", "float32", about="a conflicting passage's contradiction, or 0"),
        Tensor("span", "int64", (-1, 2), "the characters of the premise that answered"),
        Tensor("conflict_span", "int64", (-1, 2)),
    )

    def measure(self, results: Tensors) -> Array:
        """Return the numbers that a model's self-check compares with its stored references."""
        return results["probabilities"]

    def item_cost(self, row: Row, options: Options, model: ModelInfo) -> int:
        """Estimate one pair's work in bytes of text, by which a call is cut into requests."""
        premise, hypothesis = row
        if len(premise) > _LONG_PREMISE_BYTES or "passages" in options:
            return (len(premise) + len(hypothesis)) * _PASSAGE_COST_FACTOR
        return len(premise) + len(hypothesis)


SCHEMA = NliSchema()


@dataclass(slots=True)
class Conflict:
    """A passage of the premise that is on the hypothesis's own subject, and contradicts it."""

    span: Span
    """Where the passage stands in the premise."""
    contradiction: float
    """The probability that this passage contradicts the hypothesis."""


@dataclass(slots=True)
class Entailment:
    """The verdict on one pair, as given by the part of the premise at `span`."""

    label: Literal["entailment", "neutral", "contradiction"]
    """The most probable of the three classes."""
    entailment: float
    """The probability that the premise entails the hypothesis."""
    neutral: float
    """The probability that the premise neither entails nor contradicts it."""
    contradiction: float
    """The probability that the premise contradicts it."""
    span: Span
    """The characters of the premise that answered, as in `premise[start:end]`."""
    conflict: Conflict | None = None
    """A sentence of a split premise that plainly contradicts the hypothesis, if there is one."""


def entailments(outputs: Tensors) -> list[Entailment]:
    """Make a result of each row of the task's outputs, a column at a time for speed."""
    probabilities = outputs["probabilities"]
    labels = map(LABELS.__getitem__, probabilities.argmax(axis=1).tolist())
    results = list(map(Entailment, labels, *probabilities.T.tolist(), spans(outputs["span"])))
    for index in np.flatnonzero(outputs["conflict"]).tolist():
        span = tuple(outputs["conflict_span"][index].tolist())
        results[index].conflict = Conflict(span, float(outputs["conflict"][index]))
    return results
