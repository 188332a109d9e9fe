"""Classification: the start of each text or pair as one sequence, and its logits into scores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from tokenizers import Tokenizer

from wayra.protocol.classify import SCHEMA, compressed
from wayra.protocol.errors import InputError, SetupError
from wayra_core.arrays import Array, Tensors
from wayra_core.manifest import ModelSpec
from wayra_core.pipeline import probes, tokens, words
from wayra_core.pipeline import request as checks
from wayra_core.pipeline.template import Template
from wayra_core.pipeline.work import Task, Work
from wayra_core.students import task as student
from wayra_core.students.format import MEAN


class _Prepare:
    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer) -> None:
        self._window, self._tokenizer = spec.window, tokenizer
        self._encoder = words.encoder(tokenizer)
        self._templates = {n: Template(tokenizer, n, spec.token_types) for n in (1, 2)}

    def __call__(self, request: Tensors) -> Work:
        columns = checks.columns(request, [n for n in ("text", "text_pair") if n in request])
        template = self._templates[len(columns)]
        room = min(checks.number(request, "max_tokens", self._window), self._window)
        if (room := room - template.length) < len(columns):
            raise InputError(f"max_tokens must be at least {template.length + len(columns)}")
        if len(columns) == 1:
            found = tokens.encode_heads(self._encoder, columns[0], room)
            starts, lengths = found.starts[None], found.lengths[None]
            kept = np.minimum(lengths, room)
        else:
            different, which = tokens.distinct(columns[0] + columns[1])  # a query has many passages
            found = tokens.encode_heads(self._encoder, different, room)
            which = which.reshape(2, -1)
            starts, lengths = found.starts[which], found.lengths[which]
            if room % 2 and (both_long := lengths.min(axis=0) > room).any():
                # The odd token goes to the longer text, and their heads don't tell which that is.
                whole, places = np.unique(which[:, both_long], return_inverse=True)
                exact = tokens.encode(self._tokenizer, [different[n] for n in whole])
                lengths[:, both_long] = exact.lengths[places].reshape(2, -1)
            kept = _longest_first(lengths, room)
        sizes, gather = template.fill(found.ids, list(zip(starts, kept, strict=True)))
        if not sizes.all():
            raise InputError("the text has no tokens for the model to read", int(sizes.argmin()))
        truncated = (kept < lengths).any(axis=0).astype(np.int64)
        return Work(sizes, np.ones_like(sizes), np.arange(len(sizes)), gather, truncated[:, None])


def _longest_first(lengths: Array, room: int) -> Array:
    """What transformers keeps of each pair: the longer text is cut, until both must be."""
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])


def _scores(spec: ModelSpec, logits: Array) -> Array:
    if len(spec.labels) == 1 or spec.problem_type == "regression":
        return logits
    if spec.problem_type == "multi_label_classification":
        total = np.logaddexp(logits, 0)
    else:
        total = np.logaddexp.reduce(logits, axis=-1, keepdims=True, dtype=np.float64)
    scores: Array = np.exp(logits - total).astype(np.float32)
    return scores


def _reduce(spec: ModelSpec, layout: Array, values: Array) -> Tensors:
    return {"scores": _scores(spec, values), "logits": values, "truncated": layout[:, 0] > 0}


def _probes(spec: ModelSpec, tokenizer: Tokenizer) -> Iterator[list[str]]:
    texts = probes.texts(spec, tokenizer)
    for item in (*([text] for text in texts), texts[:2]):
        while (
            any(item)
            and len(tokenizer.encode(item[0], item[1] if item[1:] else None)) > spec.window
        ):  # to be scored whole
            item = [text[:-4] for text in item]
        if all(item):
            yield item


def _labels(model: str, own: list[str], given: Sequence[str] | None) -> list[str]:
    if given is not None and len(given) != len(own):
        raise SetupError(
            f"--classify-labels names {len(given)} classes, and {model} has {len(own)}"
        )
    labels = [str(label).strip() if given else str(label) for label in given or own]
    if given and not all(labels):
        raise SetupError("--classify-labels has an empty name")
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise SetupError(
            f"{count} classes of {model} are called {label!r}; name them in the checkpoint's "
            "order with --classify-labels"
        )
    return labels


def _of_student(spec: ModelSpec, sizes: Array, sums: Array, _: bool) -> Tensors:
    """It gives a number, or the log-odds of `true`."""
    value = (sums[:, :1] / sums[:, 1:]).astype(np.float32)
    logits = np.hstack([np.zeros_like(value), value]) if spec.labels[1:] else value
    return _reduce(spec, np.zeros((len(sizes), 1)), logits)


_BY_CLASSIFIER = Task(
    schema=SCHEMA,
    head="sequence",
    window=None,
    prepare=_Prepare,
    layout_columns=1,
    reduce=_reduce,
    probes=_probes,
    expected=lambda spec, logits: compressed(_scores(spec, logits)).tolist(),
    labels=_labels,
)
TASK = replace(_BY_CLASSIFIER, student=student.variant(_BY_CLASSIFIER, MEAN, _of_student))
