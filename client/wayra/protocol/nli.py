"""The schema of `nli`. Results are not frozen, which would triple their cost."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from wayra.protocol.schema import Schema, Span, Tensor, Tensors, option, spans

LABELS = ("entailment", "neutral", "contradiction")
"""The columns of `probabilities` and `logits`."""
SCHEMA = Schema(
    name="nli",
    about="Pairs in; entailment, neutral and contradiction out, in that order.",
    default_model="cross-encoder/nli-MiniLM2-L6-H768",
    texts=(Tensor("premise"), Tensor("hypothesis")),
    options=(option("passages", "bool", "split every premise, not only those that don't fit"),),
    results=(
        Tensor("probabilities", "float32", (-1, 3)),
        Tensor("logits", "float32", (-1, 3)),
        Tensor("conflict", "float32", about="a conflicting passage's contradiction, or 0"),
        Tensor("span", "int64", (-1, 2), "the characters of the premise that answered"),
        Tensor("conflict_span", "int64", (-1, 2)),
    ),
    measure=lambda results: results["probabilities"],
    tolerances={"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1},
    labels_example="contradiction,entailment,neutral",
    split_above=lambda options: -1 if options.get("passages") else 2000,
)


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


def entailments(outputs: Tensors) -> list[Entailment]:
    probabilities = outputs["probabilities"]
    labels = map(LABELS.__getitem__, probabilities.argmax(axis=1).tolist())
    results = list(map(Entailment, labels, *probabilities.T.tolist(), spans(outputs["span"])))
    for index in np.flatnonzero(outputs["conflict"]).tolist():
        span = tuple(outputs["conflict_span"][index].tolist())
        results[index].conflict = Conflict(span, float(outputs["conflict"][index]))
    return results
