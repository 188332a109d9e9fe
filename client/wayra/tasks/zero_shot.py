"""The clients' `zero_shot` method, which classifies texts into any labels with an NLI model.

Each label is written into a hypothesis, such as "This example is sport.", and scores higher the
more the text entails that. The arithmetic is in `protocol/zero_shot.py`.
"""

from collections.abc import Iterable
from typing import Any, Unpack, overload

import numpy as np

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError
from wayra.protocol.nli import LABELS, SCHEMA
from wayra.protocol.validation import ordered, text_fault
from wayra.protocol.zero_shot import TEMPLATE, label_scores, write_hypotheses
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
        template: str = TEMPLATE,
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
            model: The NAME in `wayra serve --nli NAME=MODEL`. Default: the task's default.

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
    """Describe the work: one NLI pair for each text and label, and how their scores are joined."""
    single = isinstance(texts, str)
    texts = [texts] if single else list(ordered("texts", texts))
    labels = list(ordered("labels", labels))
    for index, text in enumerate(texts):
        if fault := text_fault("text", text):
            raise InputError(fault, index)
    hypotheses = write_hypotheses(labels, template)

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
        logits = np.concatenate([batch.outputs["logits"] for batch in batches])
        logits = logits.reshape(len(texts), len(labels), len(LABELS))
        scores = label_scores(logits, multi_label, batches[0].model.labels)
        results = [
            dict(sorted(zip(labels, row, strict=True), key=lambda item: -item[1]))
            for row in scores.tolist()
        ]
        return results[0] if single else results

    pairs = ((text, hypothesis) for text in texts for hypothesis in hypotheses)
    return Call(Job(SCHEMA, pairs, {}, outputs=["logits"], model=model), read, combine)
