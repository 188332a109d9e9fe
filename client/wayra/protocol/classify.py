"""The schema of `classify`. Results are not frozen, which would triple their cost."""

from dataclasses import dataclass

import numpy as np

from wayra.protocol.schema import Array, Schema, Tensor, option


def compressed(scores: Array) -> Array:
    """Unchanged up to 1, and logarithmic beyond, where a bound on the error must be relative."""
    size = np.abs(scores)
    measure: Array = np.sign(scores) * (np.minimum(size, 1) + np.log(np.maximum(size, 1)))
    return measure


SCHEMA = Schema(
    name="classify",
    about="Texts or pairs in; a score for each of the checkpoint's labels out, in its order.",
    texts=(
        Tensor("text"),
        Tensor("text_pair", about="a second text, such as a passage for a query", optional=True),
    ),
    options=(option("max_tokens", "int64", "read only this many tokens, special ones included"),),
    results=(
        Tensor("scores", "float32", (-1, -1)),
        Tensor("logits", "float32", (-1, -1)),
        Tensor("truncated", "bool"),
    ),
    measure=lambda results: compressed(results["scores"]),
    tolerances={"float32": 1e-4, "float16": 2e-2, "bfloat16": 1e-1},
    limit_option="max_tokens",
    truncates=True,
    labels_example="negative,positive",
)


@dataclass(slots=True)
class Classification:
    """The best label and its score. A model with one output has that as `score`, and no label."""

    label: str | None
    score: float
    scores: dict[str, float]
    """For every label, in the checkpoint's order."""
    truncated: bool
