"""The schema of `perplexity`. Results are not frozen, which would triple their cost."""

from dataclasses import dataclass

import numpy as np

from wayra.protocol.schema import Schema, Span, Tensor, option

SCHEMA = Schema(
    name="perplexity",
    about="Texts in, one perplexity a text out.",
    default_model="HuggingFaceTB/SmolLM2-135M",
    texts=(
        Tensor("text"),
        Tensor("context", about="read before the text, not scored", optional=True),
    ),
    options=(
        option("stride", "int64", "tokens that each later window scores (default: the window)"),
        option("max_tokens", "int64", "score only the start of each text"),
        option("tokens", "bool", "fill the two token_ outputs, for all texts end to end"),
        option("chat", "bool", "each text is a JSON list of messages; score the assistant's"),
        option("unrepeated", "bool", "fill unrepeated_perplexity"),
    ),
    results=(
        Tensor("perplexity", "float64"),
        Tensor("log_likelihood", "float64"),
        Tensor("n_tokens", "int64"),
        Tensor("bits_per_byte", "float64"),
        Tensor("truncated", "bool"),
    ),
    details=(
        Tensor("token_log_probabilities", "float32"),
        Tensor("token_spans", "int64", (-1, 2)),
        Tensor("unrepeated_perplexity", "float64"),
    ),
    details_by_option={"unrepeated": "unrepeated_perplexity"},
    measure=lambda results: np.log(results["perplexity"]),
    tolerances={"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1},
    shared="context",
    limit_option="max_tokens",
    rereads=lambda options, window: window / options.get("stride", window),
)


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
    unrepeated_perplexity: float | None = None

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        """A pickle of release 1 lacks the last field."""
        for name, value in ({"unrepeated_perplexity": None} | state[1]).items():
            setattr(self, name, value)
