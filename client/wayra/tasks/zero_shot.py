"""The clients' `zero_shot` method, which classifies texts into any labels with an NLI model.

Each label is written into a hypothesis, such as "This example is sport.", and is scored by how much
the text entails that. The arithmetic is that of transformers' zero-shot pipeline.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Unpack, overload

import numpy as np

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError
from wayra.protocol.nli import LABELS, SCHEMA
from wayra.protocol.schema import Array
from wayra.protocol.validation import ordered, text_fault
from wayra.tasks.calls import Async, Awaited, Call, ModelOption, Sync, Texts
from wayra.transport.batching import Job

_Scores = dict[str, float]


class ZeroShotMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def zero_shot(  # type: ignore[overload-overlap]
        self: Sync,
        texts: str,
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
        **options: Unpack[ModelOption],
    ) -> _Scores: ...
    @overload
    def zero_shot(
        self: Sync,
        texts: Iterable[str],
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
        **options: Unpack[ModelOption],
    ) -> list[_Scores]: ...
    @overload
    def zero_shot(  # type: ignore[overload-overlap]
        self: Async,
        texts: str,
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
        **options: Unpack[ModelOption],
    ) -> Awaited[_Scores]: ...
    @overload
    def zero_shot(
        self: Async,
        texts: Iterable[str],
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
        **options: Unpack[ModelOption],
    ) -> Awaited[list[_Scores]]: ...
    def zero_shot(
        self: Any,
        texts: Texts,
        labels: Iterable[str],
        template: str = "This example is {}.",
        multi_label: bool = False,
        *,
        model: str | None = None,
    ) -> Any:
        """Score each text for each label, with no training.

        Args:
            texts: One str, or any number of them.
            labels: The classes, in words that the NLI model understands.
            template: The hypothesis, with `{}` where the label goes.
            multi_label: Score each label by itself. Otherwise a text's scores sum to 1.
            model: The NAME of a served NLI model. Default: the task's default.

        Returns:
            A dict of scores by label, best first, for each text; or one dict for one str.

        Raises:
            InputError: A text, a label or the template is not valid. `index` says which text.

        Example:
            >>> list(client.zero_shot("The striker scored twice.", ["cooking", "sport"]))
            ['sport', 'cooking']
        """
        return self._run(_call(texts, labels, template, multi_label, model))


def _call(texts: Any, labels: Any, template: str, multi_label: bool, model: str | None) -> Call:
    single = isinstance(texts, str)
    texts = [texts] if single else list(ordered("texts", texts))
    labels = list(ordered("labels", labels))
    for index, text in enumerate(texts):
        if fault := text_fault("text", text):
            raise InputError(fault, index)
    hypotheses = _hypotheses(labels, template)

    def read(batch: BatchResult) -> BatchResult:
        """Restate a pair's error in the caller's terms, as a text and a label."""
        if batch.errors:
            error = batch.errors[min(batch.errors)]
            text_index, label_index = divmod(min(batch.errors), len(labels))
            raise type(error)(f"with label {label_index}, {error.reason}", text_index)
        return batch

    def combine(batches: list[BatchResult]) -> Any:
        if not batches:
            return []
        logits = np.concatenate([batch.outputs["logits"] for batch in batches]).astype(np.float64)
        logits = logits.reshape(len(texts), len(labels), len(LABELS))
        scores = _label_scores(logits, multi_label, batches[0].model.labels)
        results = [
            dict(sorted(zip(labels, row, strict=True), key=lambda item: -item[1]))
            for row in scores.tolist()
        ]
        return results[0] if single else results

    pairs = ((text, hypothesis) for text in texts for hypothesis in hypotheses)
    return Call(Job(SCHEMA, pairs, {}, outputs=["logits"], model=model), read, combine)


def _label_scores(logits: Array, multi_label: bool, model_labels: list[str]) -> Array:
    """Turn `[texts, labels, 3]` NLI logits into `[texts, labels]` probabilities, by a softmax."""
    entailment = logits[..., LABELS.index("entailment")]
    if multi_label or logits.shape[1] == 1:
        # A model with two classes reports its "not entailment" as neutral.
        opposite = "contradiction" if "contradiction" in model_labels else "neutral"
        log_total = np.logaddexp(entailment, logits[..., LABELS.index(opposite)])
    else:
        log_total = np.logaddexp.reduce(entailment, axis=1, keepdims=True)
    scores: Array = np.exp(entailment - log_total)
    return scores


def _hypotheses(labels: list[Any], template: str) -> list[str]:
    """Write each label into the template, after checking both."""
    if not labels:
        raise InputError("labels is empty; give at least one")
    for label in labels:
        if fault := text_fault("label", label):
            raise InputError(fault)
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"the label {label!r} is given {count} times")
    try:
        if template.format("a") != template.format("b"):
            return [template.format(label) for label in labels]
    except (AttributeError, LookupError, TypeError, ValueError):
        pass
    raise InputError(
        f"template needs one {{}} for the label, and {{{{ }}}} for braces: {template!r}"
    )
