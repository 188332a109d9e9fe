"""The clients' methods for classifiers: `classify` and `iter_classify`.

Each is written once. Its overloads tell a type checker what it returns for one text or for many,
on the blocking client (`Sync`) and on the asyncio one (`Async`).
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import repeat
from typing import Any, Literal, Unpack, overload

import numpy as np

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.classify import SCHEMA, Classification, reported_labels
from wayra.protocol.errors import InputError
from wayra.protocol.validation import ordered
from wayra.tasks.calls import Async, Awaited, ItemJob, ModelOption, Sync, Texts, paired
from wayra.transport.batching import Job


class _Options(ModelOption, total=False):
    """The keyword options that these methods share."""

    max_tokens: int | None


class ClassifyMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def classify(  # type: ignore[overload-overlap]
        self: Sync, texts: str, pairs: str | None = ..., **options: Unpack[_Options]
    ) -> Classification: ...
    @overload
    def classify(
        self: Sync, texts: Texts, pairs: Texts | None = ..., **options: Unpack[_Options]
    ) -> list[Classification]: ...
    @overload
    def classify(  # type: ignore[overload-overlap]
        self: Async, texts: str, pairs: str | None = ..., **options: Unpack[_Options]
    ) -> Awaited[Classification]: ...
    @overload
    def classify(
        self: Async, texts: Texts, pairs: Texts | None = ..., **options: Unpack[_Options]
    ) -> Awaited[list[Classification]]: ...
    def classify(
        self: Any,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Give each text its best label and scores, from as much of its start as fits the model.

        Args:
            texts: One str, or any number of them.
            pairs: Each text's second text. Either side may be one str for all, such as a query.
            max_tokens: Read only this many tokens, special ones included.
            model: The NAME in `wayra serve --classify NAME=MODEL`. Default: the task's default.

        Returns:
            A `Classification` for each text or pair, or just one if no argument is a list.

        Raises:
            InputError: A text or an option is not valid. `index` says which text.
            ServerError: No classifier is served. Wayra has no default one, so one must be named.

        Example:
            >>> client.classify("A wonderful film.").label
            'POSITIVE'
        """
        single = isinstance(texts, str) and isinstance(pairs, str | None)
        return self._run(_item_job(texts, pairs, max_tokens, model).as_call(single=single))

    @overload
    def iter_classify(
        self: Sync,
        texts: Texts,
        pairs: Texts | None = ...,
        *,
        return_errors: Literal[True],
        **options: Unpack[_Options],
    ) -> Iterator[Classification | InputError]: ...
    @overload
    def iter_classify(
        self: Sync, texts: Texts, pairs: Texts | None = ..., **options: Unpack[_Options]
    ) -> Iterator[Classification]: ...
    @overload
    def iter_classify(
        self: Async,
        texts: Texts,
        pairs: Texts | None = ...,
        *,
        return_errors: Literal[True],
        **options: Unpack[_Options],
    ) -> AsyncIterator[Classification | InputError]: ...
    @overload
    def iter_classify(
        self: Async, texts: Texts, pairs: Texts | None = ..., **options: Unpack[_Options]
    ) -> AsyncIterator[Classification]: ...
    def iter_classify(
        self: Any,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        max_tokens: int | None = None,
        model: str | None = None,
        return_errors: bool = False,
    ) -> Any:
        """Do what `classify` does, but lazily and in bounded memory.

        Args:
            texts, pairs, max_tokens, model: As for `classify`.
            return_errors: Yield a bad text's `InputError` in its place, and go on.

        Returns:
            An iterator of `Classification`, in the texts' order.

        Raises:
            InputError: An option is not valid, or a bad text's turn has come.

        Example:
            >>> for result in client.iter_classify(open("corpus.txt")):
            ...     print(result.label, result.score)
        """
        job = _item_job(texts, pairs, max_tokens, model)
        return self._stream(job.as_stream(return_errors=return_errors))


def _item_job(texts: Any, pairs: Any, max_tokens: int | None, model: str | None) -> ItemJob:
    """Describe the work, which the client then runs whole (`_run`) or lazily (`_stream`)."""
    items: Iterable[Any] = [texts] if isinstance(texts, str) else ordered("texts", texts)
    if isinstance(texts, list) and texts and isinstance(texts[0], tuple):
        raise InputError("the text must be a str, not tuple; give second texts as pairs=", 0)
    if isinstance(texts, str) and not isinstance(pairs, str | None):
        items = zip(repeat(texts), ordered("pairs", pairs))
    elif pairs is not None:
        items = paired(items, pairs, "pairs")
    job = Job(
        SCHEMA,
        items,
        {"max_tokens": max_tokens},
        inputs=("text",) if pairs is None else ("text", "text_pair"),
        outputs=("scores", "truncated"),
        model=model,
    )
    return ItemJob(job, _read_classifications)


def _read_classifications(batch: BatchResult) -> list[Classification]:
    scores = batch.outputs["scores"]
    labels = batch.model.labels
    # A text to which a student gives no score has NaN for every label, and gets the last choice.
    choices = [*reported_labels(labels), None]
    best = np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))
    best_labels = map(choices.__getitem__, best.tolist())
    best_scores = scores.max(axis=1).tolist()
    scores_by_label = (dict(zip(labels, row, strict=True)) for row in scores.tolist())
    truncated = batch.outputs["truncated"].tolist()
    return list(map(Classification, best_labels, best_scores, scores_by_label, truncated))
