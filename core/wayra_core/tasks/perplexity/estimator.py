"""Perplexity by a model that predicts it directly, such as WayraPPL."""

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
from wayra_core.pipeline.template import Template
from wayra_core.pipeline.work import Task, Work


def variant(task: Task) -> Task:
    return replace(task, head="sequence", prepare=_Prepare, reduce=_reduce, expected=_expected)


class _Prepare:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._template = Template(tokenizer, texts=1, token_types=1)
        self._room = spec.window - self._template.length

    def __call__(self, request: Tensors) -> Work:
        asked = [name for name in ("context", "stride") if name in request]
        for option in asked + [
            n for n in ("tokens", "chat", "unrepeated") if checks.flag(request, n)
        ]:
            raise InputError(f"{option} needs a language model, and this server has an estimator")
        most = min(checks.number(request, "max_tokens", self._room), self._room)
        encoder = partial(tokens.encode, self._tokenizer)
        found = tokens.encode_heads(encoder, checks.columns(request, ["text"])[0], most)
        kept = np.minimum(found.lengths, most)
        some = kept > 0
        lengths, gather = self._template.fill(found.ids, [(found.starts[some], kept[some])])
        layout = np.zeros((len(kept), 4), np.int64)
        layout[some, 0] = lengths
        layout[:, 2] = kept < found.lengths
        counts, items = np.ones_like(lengths), np.flatnonzero(some)
        return Work(lengths, counts, items, gather, layout, {"token_spans": found.spans})


def _reduce(spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    n_tokens, _, truncated, _ = layout.T
    unknown = np.full(len(layout), np.nan)
    perplexity = unknown.copy()
    perplexity[n_tokens > 0] = values
    return {
        "perplexity": perplexity,
        "log_likelihood": unknown,
        "n_tokens": n_tokens,
        "bits_per_byte": unknown,
        "truncated": truncated.astype(bool),
        "token_log_probabilities": np.empty(0, np.float32),
        "unrepeated_perplexity": np.empty(0),
    }


def _expected(spec: ModelSpec, value: Array) -> float:
    if not 0 < value.item() < math.inf:
        raise SetupError(f"{spec.name} gives a perplexity of {value.item()} for an ordinary text")
    return math.log(value.item())
