"""The schema of the `perplexity` task, and the results that the client makes of its outputs.

The result classes are not frozen, since that would triple the time that making one takes.

A schema declares a task's inputs, options and outputs for the client and the server. Its `results`
are in every answer, and its `details` only when an option asks. Its methods estimate work, in bytes
of text, so that the client can cut a call into even requests. A window is the most tokens that the
model reads at once, and a longer text is scored in several.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Array, Options, Row, Schema, Span, Tensor, Tensors, option

NO_TEMPLATE = (
    "has no chat template, or was built before Wayra kept those; chats need an instruction-tuned "
    "model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
)
"""Why a model can't score a chat. The words follow its name."""

_MAX_BYTES_PER_TOKEN = 5
"""Prose seldom has more, so a context with more bytes than this times the window will not fit."""
_SHARED_CONTEXT_DISCOUNT = 4
"""A shared context costs this many times less, and not nothing: it is still tokenized each time."""


class PerplexitySchema(Schema):
    """The tensors of the `perplexity` task, and the cost of a text."""

    name = "perplexity"
    about = "Texts in, one perplexity a text out."
    default_model = "HuggingFaceTB/SmolLM2-135M"
    texts = (
        Tensor("text"),
        Tensor("context", about="read before the text, not scored", optional=True),
    )
    options = (
        option("stride", "int64", "tokens that each later window scores (default: the window)"),
        option("max_tokens", "int64", "score only the start of each text"),
        option("tokens", "bool", "fill the two token_ outputs, for all texts end to end"),
        option("chat", "bool", "each text is a JSON list of messages; score the assistant's"),
        option("unrepeated", "bool", "fill unrepeated_perplexity"),
        option("ifd", "bool", "fill ifd_score: the mean loss over that of the scored text alone"),
    )
    results = (
        Tensor("perplexity", "float64"),
        Tensor("log_likelihood", "float64"),
        Tensor("n_tokens", "int64"),
        Tensor("bits_per_byte", "float64"),
        Tensor("truncated", "bool"),
    )
    details = (
        Tensor("token_log_probabilities", "float32"),
        Tensor("token_spans", "int64", (-1, 2)),
        Tensor("unrepeated_perplexity", "float64"),
        Tensor("ifd_score", "float64"),  # in an ensemble, no output can have an input's name
    )
    tolerances: Mapping[str, float] = {
        "float32": 1e-4,
        "float16": 1e-2,
        "bfloat16": 1e-1,
        "float8": 0.5,
    }
    """For each dtype, how far the self-check lets a log perplexity be from its reference."""

    def measure(self, results: Tensors) -> Array:
        """Return the log perplexities, which a model's self-check compares with its references."""
        log_perplexity: Array = np.log(results["perplexity"])
        return log_perplexity

    def shared_cost(self, row: Row, previous_text: bytes, model: ModelInfo) -> int:
        """Return the cost that a row saves if `previous_text`, the last row's context, is its own.

        A context that fits the window is read once for neighbours that have the same one.
        """
        context = row[-1]
        if len(context) < _MAX_BYTES_PER_TOKEN * model.window and context == previous_text:
            return len(context) - len(context) // _SHARED_CONTEXT_DISCOUNT
        return 0

    def sharing_allowance(self, model: ModelInfo) -> int:
        """Return the extra bytes that a batch may hold, to keep a context's rows together."""
        return 2 * _MAX_BYTES_PER_TOKEN * model.window

    def max_tokens_read(self, options: Options, window: int) -> float:
        """Return the most tokens of a text that are read, which only `max_tokens` limits."""
        return options.get("max_tokens", math.inf)

    def passes_per_token(self, options: Options, window: int) -> float:
        """Return how many times each token goes through the model.

        A stride below the window makes the windows overlap, and `ifd` reads a text twice.
        """
        readings = 2 if "ifd" in options else 1
        return readings * window / options.get("stride", window)

    def fingerprint(self, options: Options, model: ModelInfo) -> str:
        """Return the hash by which the client knows that an answer came from the expected model.

        For chats it also covers the chat template, since their scores depend on that.
        """
        if "chat" in options and model.chat_fingerprint:
            return model.chat_fingerprint
        return model.fingerprint

    def requested_details(self, options: Options) -> list[str]:
        """Name the optional outputs that these options ask for."""
        details = []
        if "unrepeated" in options:
            details.append("unrepeated_perplexity")
        if "ifd" in options:
            details.append("ifd_score")
        if "tokens" in options:
            details += ["token_log_probabilities", "token_spans"]
        return details


SCHEMA = PerplexitySchema()
RESULT_FIELDS = [result.name for result in SCHEMA.results]
"""The fields that every `Score` has, in the order of its arguments."""


@dataclass(slots=True)
class Token:
    """One scored token. Tokens that make up one character, such as an emoji, share its span."""

    span: Span
    """Where the token stands in the text, as in `text[start:end]`."""
    log_probability: float
    """The natural logarithm of the probability that the model gave this token."""


@dataclass(slots=True)
class Score:
    """How predictable a text is.

    `log_likelihood` and `bits_per_byte` are None if the model is an estimator, which is a
    ready-made model that gives a whole text's perplexity without scoring its tokens.
    """

    perplexity: float
    """`exp(-log_likelihood / n_tokens)`. It is lower the more predictable the text is."""
    log_likelihood: float | None
    """The sum of the tokens' natural log-probabilities."""
    n_tokens: int
    """How many tokens were scored."""
    bits_per_byte: float | None
    """The loss in bits for each UTF-8 byte. Unlike perplexity, it compares across tokenizers."""
    truncated: bool
    """Whether the end of the text was left unscored."""
    tokens: list[Token] | None = None
    """Every scored token, if the call asked for them."""
    unrepeated_perplexity: float | None = None
    """The perplexity of the tokens that repeat no earlier passage, if the call asked for it."""
    ifd: float | None = None
    """The instruction-following difficulty, if the call asked for it.

    It is the mean loss of the text after its context, divided by the mean loss of the text alone.
    """
