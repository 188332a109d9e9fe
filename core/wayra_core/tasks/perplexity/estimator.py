"""The perplexity task for an *estimator*: a model, such as WayraPPL, that predicts it directly.

An estimator reads the start of each text as one sequence, and outputs one number. It gives no
log-probabilities, so the options that need those are refused, and such results are NaN or empty.

The layout, which is the table that preparing passes to reducing, has a row for each text. It has
as many columns as a language model's, but only two are used.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.errors import InputError, SetupError
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import request as checks
from wayra_core.pipeline import tokens
from wayra_core.pipeline.task import Task, Workload
from wayra_core.pipeline.template import Template
from wayra_core.tasks.perplexity.reduce import LAYOUT_COLUMNS

_N_TOKENS_COLUMN = 0
_TRUNCATED_COLUMN = 2


def variant(task: Task) -> Task:
    """Adapt the language model's task to an estimator."""
    return replace(
        task, head="sequence", prepare=_EstimatorPreparer, reduce=_reduce, expected=_expected_loss
    )


class _EstimatorPreparer:
    """Makes one truncated sequence of each text that has any tokens."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._encoder = partial(tokens.encode, tokenizer)
        self._template = Template(tokenizer, n_texts=1, token_types=1)
        self._budget = spec.window - self._template.n_special_tokens

    def __call__(self, request: Tensors) -> Workload:
        _refuse_language_model_options(request)
        max_tokens = min(checks.int_option(request, "max_tokens", self._budget), self._budget)
        (texts,) = checks.text_columns(request, ["text"])
        encoded = tokens.encode_prefixes(self._encoder, texts, max_tokens)
        kept = np.minimum(encoded.lengths, max_tokens)
        has_tokens = kept > 0
        runs = [(encoded.starts[has_tokens], kept[has_tokens])]
        lengths, gather = self._template.fill(encoded.ids, runs)

        layout = np.zeros((len(texts), LAYOUT_COLUMNS), np.int64)
        layout[has_tokens, _N_TOKENS_COLUMN] = lengths
        layout[:, _TRUNCATED_COLUMN] = kept < encoded.lengths
        return Workload(
            lengths=lengths,
            output_counts=np.ones_like(lengths),
            item_indices=np.flatnonzero(has_tokens),
            gather=gather,
            layout=layout,
            ready_outputs={"token_spans": encoded.spans},
        )


def _refuse_language_model_options(request: Tensors) -> None:
    refused: list[str] = [name for name in ("context", "stride") if name in request]
    for name in ("tokens", "chat", "unrepeated", "ifd"):
        if checks.bool_option(request, name):
            refused.append(name)
    if refused:
        raise InputError(f"{refused[0]} needs a language model, and this server has an estimator")


def _reduce(spec: ModelSpec, layout: Array, estimates: Array) -> Tensors:
    n_tokens = layout[:, _N_TOKENS_COLUMN]
    unknown = np.full(len(layout), np.nan)
    perplexity = unknown.copy()
    perplexity[n_tokens > 0] = estimates
    return {
        "perplexity": perplexity,
        "log_likelihood": unknown,
        "n_tokens": n_tokens,
        "bits_per_byte": unknown,
        "truncated": layout[:, _TRUNCATED_COLUMN].astype(bool),
        "token_log_probabilities": np.empty(0, np.float32),
        "unrepeated_perplexity": np.empty(0),
        "ifd_score": np.empty(0),
    }


def _expected_loss(spec: ModelSpec, estimate: Array) -> float:
    """Turn the estimate for one text of the self-check into the loss that the check compares."""
    perplexity = estimate.item()
    if not 0 < perplexity < math.inf:
        raise SetupError(f"{spec.name} gives a perplexity of {perplexity} for an ordinary text")
    return math.log(perplexity)
