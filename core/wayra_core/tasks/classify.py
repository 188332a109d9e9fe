"""The classification task: scores for a text, or a pair of texts, from a sequence classifier.

Each item becomes one token sequence, which is truncated to the model's window as transformers
would truncate it. The model gives a logit for each label, and the logits become scores. The
layout, which is the table that preparing passes to reducing, has a row for each item and one
column: whether the item was truncated.

`TASK` hands these steps to the runner and to the build. The *self-check* compares a built
model's scores for a few *probes* with those that transformers gave.
"""

from collections.abc import Iterator

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.classify import SCHEMA, compressed
from wayra.protocol.errors import InputError
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes, tokens, word_lookup
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.labels import resolve_labels
from wayra_core.pipeline.task import Task, Workload
from wayra_core.pipeline.template import Template


class ClassifyPreparer:
    """Turns a request's texts, or pairs of texts, into one sequence each."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._window = spec.window
        self._tokenizer = tokenizer
        self._encoder = word_lookup.fastest_encoder(tokenizer)
        self._templates = {
            n_texts: Template(tokenizer, n_texts, spec.token_types) for n_texts in (1, 2)
        }

    def __call__(self, request: Tensors) -> Workload:
        names = [name for name in ("text", "text_pair") if name in request]
        columns = checks.text_columns(request, names)
        n_texts = len(columns)
        template = self._templates[n_texts]
        max_tokens = min(checks.int_option(request, "max_tokens", self._window), self._window)
        budget = max_tokens - template.n_special_tokens
        if budget < n_texts:
            raise InputError(f"max_tokens must be at least {template.n_special_tokens + n_texts}")

        # `starts`, `lengths` and `kept` have the shape `[n_texts, items]`.
        if checks.bool_option(request, "truncate_left"):
            ids, starts, lengths = self._encode_whole(columns)
            kept = np.minimum(lengths, budget)
            if n_texts == 2:
                kept = _truncate_longest_first(lengths, budget)
            starts = starts + lengths - kept
        elif n_texts == 1:
            encoded = tokens.encode_prefixes(self._encoder, columns[0], budget)
            ids, starts, lengths = encoded.ids, encoded.starts[None], encoded.lengths[None]
            kept = np.minimum(lengths, budget)
        else:
            ids, starts, lengths = self._encode_pairs(columns[0], columns[1], budget)
            kept = _truncate_longest_first(lengths, budget)

        sequence_lengths, gather = template.fill(ids, list(zip(starts, kept, strict=True)))
        if not sequence_lengths.all():
            empty_item = int(sequence_lengths.argmin())
            raise InputError("the text has no tokens for the model to read", empty_item)
        truncated = (kept < lengths).any(axis=0).astype(np.int64)
        return Workload(
            lengths=sequence_lengths,
            output_counts=np.ones_like(sequence_lengths),
            item_indices=np.arange(len(sequence_lengths)),
            gather=gather,
            layout=truncated[:, None],
        )

    def _encode_whole(self, columns: list[list[str]]) -> tuple[Array, Array, Array]:
        """Return what `_encode_pairs` does, for one or two columns, with every token of each."""
        unique_texts, inverse = tokens.deduplicate([text for each in columns for text in each])
        inverse = inverse.reshape(len(columns), -1)
        encoded = tokens.encode(self._tokenizer, unique_texts)
        return encoded.ids, encoded.starts[inverse], encoded.lengths[inverse]

    def _encode_pairs(
        self, first_texts: list[str], second_texts: list[str], budget: int
    ) -> tuple[Array, Array, Array]:
        """Return a flat array of ids, and each text's start and length in it as `[2, pairs]`."""
        # In reranking, one query is paired with many passages.
        unique_texts, inverse = tokens.deduplicate(first_texts + second_texts)
        inverse = inverse.reshape(2, -1)
        encoded = tokens.encode_prefixes(self._encoder, unique_texts, budget)
        lengths = encoded.lengths[inverse]
        if budget % 2 == 1:
            # The odd token goes to the longer text. Where both exceed the budget, their prefixes
            # don't tell which that is, so those texts are tokenized whole.
            both_long = lengths.min(axis=0) > budget
            if both_long.any():
                long_texts, position = np.unique(inverse[:, both_long].ravel(), return_inverse=True)
                whole = tokens.encode(self._tokenizer, [unique_texts[i] for i in long_texts])
                lengths[:, both_long] = whole.lengths[position].reshape(2, -1)
        return encoded.ids, encoded.starts[inverse], lengths


def _truncate_longest_first(lengths: Array, budget: int) -> Array:
    """Return how many tokens of each text of each pair are kept, given lengths `[2, pairs]`.

    As in transformers, the longer text is cut first, and both only if that is not enough.
    """
    shorter = np.minimum(lengths.min(axis=0), budget // 2)
    longer = np.minimum(lengths.max(axis=0), budget - shorter)
    return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])


def _scores(spec: ModelSpec, logits: Array) -> Array:
    """Apply a softmax, a sigmoid for each label or nothing, as the kind of classifier requires."""
    if len(spec.labels) == 1 or spec.problem_type == "regression":
        return logits
    if spec.problem_type == "multi_label_classification":
        log_denominator = np.logaddexp(logits, 0)
    else:
        log_denominator = np.logaddexp.reduce(logits, axis=-1, keepdims=True, dtype=np.float64)
    scores: Array = np.exp(logits - log_denominator).astype(np.float32)
    return scores


def _reduce(spec: ModelSpec, layout: Array, logits: Array) -> Tensors:
    return {"scores": _scores(spec, logits), "logits": logits, "truncated": layout[:, 0] > 0}


def _probe_items(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    """Yield single texts and one pair for the self-check, shortened until the window holds them."""
    texts = probes.texts(spec, tokenizer)
    singles = [[text] for text in texts]
    for item in [*singles, texts[:2]]:
        while any(item) and _count_tokens(tokenizer, item) > spec.window:
            item = [text[:-4] for text in item]
        if all(item):
            yield item


def _count_tokens(tokenizer: Tokenizer, item: list[str]) -> int:
    second_text = item[1] if len(item) > 1 else None
    return len(tokenizer.encode(item[0], second_text))


def _expected_scores(spec: ModelSpec, logits: Array) -> object:
    """Turn the reference model's logits for one probe into what the self-check compares."""
    return compressed(_scores(spec, logits)).tolist()


TASK = Task(
    schema=SCHEMA,
    head="sequence",
    window=None,
    prepare=ClassifyPreparer,
    layout_columns=1,
    reduce=_reduce,
    probes=_probe_items,
    expected=_expected_scores,
    labels=resolve_labels,
)
