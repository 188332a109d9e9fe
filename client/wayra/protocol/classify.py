"""The schema of the `classify` task, and its results.

The result classes are not frozen, since that would triple the time that making one takes.

A schema declares a task's inputs, options and outputs for the client and the server. Its methods
tell the client how to cut a call into requests, and how to check a model. The window is the most
tokens that a model reads at once. A student is a small, fast model made by `wayra distill`.
"""

from dataclasses import dataclass

import numpy as np

from wayra.protocol.constants import BYTES_PER_TOKEN
from wayra.protocol.errors import WrongModelError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Array, Options, Row, Schema, Tensor, Tensors, option

_UNREAD_DISCOUNT = 8
"""Text past the window costs this many times less, and not nothing: it must still be sent."""


class ClassifySchema(Schema):
    """The tensors of the `classify` task, and the cost of a text or a pair."""

    name = "classify"
    about = "Texts or pairs in; a score for each of the checkpoint's labels out, in its order."
    texts = (
        Tensor("text"),
        Tensor("text_pair", about="a second text, such as a passage for a query", optional=True),
    )
    options = (
        option("max_tokens", "int64", "read only this many tokens, special ones included"),
        option("truncate_left", "bool", "read the end of a text that is too long, not its start"),
    )
    results = (
        Tensor("scores", "float32", (-1, -1)),
        Tensor("logits", "float32", (-1, -1)),
        Tensor("truncated", "bool"),
    )

    def measure(self, results: Tensors) -> Array:
        """Return the scores that a model's self-check compares with its stored references."""
        return compressed(results["scores"])

    def direct_inputs(self) -> dict[str, tuple[str, ...]]:
        """Let the server's quick route for small calls take pairs, as well as single texts.

        A query with a few passages is as small a call as one text. Each key is an input tensor of
        that route, and its value names the texts of one item in it.
        """
        return super().direct_inputs() | {"pairs": ("text", "text_pair")}

    def item_cost(self, row: Row, options: Options, model: ModelInfo) -> int:
        """Estimate one item's work in bytes of text, by which a call is cut into requests.

        A classifier reads only the start of a long text, so the rest is discounted. There is no
        discount for a student, which reads all of it, or with `truncate_left`.
        """
        size = len(row[0]) if len(row) == 1 else len(row[0]) + len(row[1])
        bytes_read = BYTES_PER_TOKEN * self.max_tokens_read(options, model.window)
        if size <= bytes_read or model.student or "truncate_left" in options:
            return size
        return max(bytes_read, size // _UNREAD_DISCOUNT)

    def max_tokens_read(self, options: Options, window: int) -> int:
        """Return the most tokens of an item that are read: the window, or `max_tokens` if less."""
        if "max_tokens" in options:
            return min(int(options["max_tokens"]), window)
        return window


SCHEMA = ClassifySchema()


def compressed(scores: Array) -> Array:
    """Keep scores up to 1 in size as they are, and put larger ones on a logarithmic scale.

    A reranker's scores have no bound, so the error allowed in a large one must be relative.
    """
    size = np.abs(scores)
    measure: Array = np.sign(scores) * (np.minimum(size, 1) + np.log(np.maximum(size, 1)))
    return measure


@dataclass(slots=True)
class Classification:
    """The best label and its score. A model with one output has that as `score`, and no label.

    A student gives a text in a script or language that it never saw no label, and NaN for scores.
    """

    label: str | None
    """The best label, or None for a model with one output."""
    score: float
    """The score of that label, or the model's one output."""
    scores: dict[str, float]
    """The score of every label, in the checkpoint's order."""
    truncated: bool
    """Whether the end of the text was left unread."""


@dataclass(slots=True)
class Rank:
    """One document's place in the result of `rerank`."""

    index: int
    """The position of the document among those that were given."""
    score: float
    """The model's output, unchanged. It is higher for a better match, and has no bounds."""
    truncated: bool
    """Whether the end of the document, or of the query, was left unread."""


def require_reranker(model: ModelInfo) -> None:
    """Refuse a classifier with several outputs, since nothing says which would be the relevance."""
    if len(model.labels) != 1:
        raise WrongModelError(
            f"{model.name} has {len(model.labels)} labels, and a reranker has one output; choose "
            "one with `model`, or serve one with --classify"
        )


def reported_labels(labels: list[str]) -> list[str | None]:
    """Return what to report as the label when each of a model's outputs is the highest."""
    return list(labels) if len(labels) > 1 else [None]
