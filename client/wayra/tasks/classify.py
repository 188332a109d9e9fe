"""`classify` and `iter_classify`, and the command `wayra classify`."""

from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, Unpack, overload

import numpy as np

from wayra.protocol.classify import SCHEMA, Classification
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Tensors
from wayra.tasks.calls import Async, Command, Later, Named, Stream, Sync, Texts, paired
from wayra.terminal import printable
from wayra.transport.batching import Job, ordered
from wayra.transport.session import Part

_Many = list[Classification]
_COUNTED, _LISTED = "label ", 5


class _Options(Named, total=False):
    max_tokens: int | None


class ClassifyCalls:
    @overload
    def classify(  # type: ignore[overload-overlap]
        self: Sync, texts: str, pairs: str | None = ..., **o: Unpack[_Options]
    ) -> Classification: ...
    @overload
    def classify(
        self: Sync, texts: Texts, pairs: Texts | None = ..., **o: Unpack[_Options]
    ) -> _Many: ...
    @overload
    def classify(  # type: ignore[overload-overlap]
        self: Async, texts: str, pairs: str | None = ..., **o: Unpack[_Options]
    ) -> Later[Classification]: ...
    @overload
    def classify(
        self: Async, texts: Texts, pairs: Texts | None = ..., **o: Unpack[_Options]
    ) -> Later[_Many]: ...
    def classify(
        self: Any,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Each text's best label and scores, from as much of its start as fits the model.

        Args:
            pairs: Each text's second text. Either side may be one str for all, such as a query.
            max_tokens: Read only this many tokens, special ones included.
            model: The name of a served model. Default: the task's default.
        """
        single = isinstance(texts, str) and isinstance(pairs, str | None)
        return self._run(stream(texts, pairs, max_tokens, model).whole(single=single))

    @overload
    def iter_classify(
        self: Sync, texts: Texts, pairs: Texts | None = ..., **o: Unpack[_Options]
    ) -> Iterator[Classification]: ...
    @overload
    def iter_classify(
        self: Async, texts: Texts, pairs: Texts | None = ..., **o: Unpack[_Options]
    ) -> AsyncIterator[Classification]: ...
    def iter_classify(
        self: Any,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """`classify`, lazily and in bounded memory. A bad text raises once its turn comes."""
        return self._stream(stream(texts, pairs, max_tokens, model))


def stream(texts: Any, pairs: Any, max_tokens: int | None, model: str | None) -> Stream:
    items: Iterable[Any] = [texts] if isinstance(texts, str) else ordered("texts", texts)
    if isinstance(texts, list) and texts and isinstance(texts[0], tuple):
        raise InputError("the text must be a str, not tuple; give second texts as pairs=", 0)
    if isinstance(texts, str) and not isinstance(pairs, str | None):
        items = zip(repeat(texts), ordered("pairs", pairs))
    elif pairs is not None:
        items = paired(items, pairs, "pairs")
    inputs = ("text",) if pairs is None else ("text", "text_pair")
    job = Job(SCHEMA, items, {"max_tokens": max_tokens}, inputs, ("scores", "truncated"), model)
    return Stream(job, _read)


def _read(part: Part) -> _Many:
    scores, labels = part.outputs["scores"], part.model.labels
    best = map(_winners(labels).__getitem__, scores.argmax(axis=1).tolist())
    by_label = (dict(zip(labels, row, strict=True)) for row in scores.tolist())
    truncated = part.outputs["truncated"].tolist()
    return list(map(Classification, best, scores.max(axis=1).tolist(), by_label, truncated))


def _winners(labels: list[str]) -> list[str | None]:
    """What each output is reported as when it is the best."""
    return list(labels) if len(labels) > 1 else [None]


def _columns(results: Tensors, labels: list[str]) -> dict[str, Any]:
    import pyarrow as pa

    scores = results["scores"].astype(np.float64)
    return {
        "label": pa.array(_winners(labels), pa.string()).take(scores.argmax(axis=1)),
        "score": pa.array(scores.max(axis=1)),
        "truncated": pa.array(results["truncated"]),
        "scores": pa.StructArray.from_arrays(list(scores.T), labels),
    }


def _counts(results: Tensors, labels: list[str]) -> dict[str, float]:
    scores, counts = results["scores"], {"truncated": float(results["truncated"].sum())}
    if len(labels) == 1:
        return counts | {"total": float(scores.sum(dtype=np.float64))}
    best, times = np.unique(scores.argmax(axis=1), return_counts=True)
    return counts | {_COUNTED + labels[n]: int(t) for n, t in zip(best, times, strict=True)}


def _summary(counts: Mapping[str, float]) -> str:
    labels = sorted((key for key in counts if key.startswith(_COUNTED)), key=lambda k: -counts[k])
    facts = [f"{counts[key]:,} {printable(key.removeprefix(_COUNTED))}" for key in labels[:_LISTED]]
    if others := sum(counts[key] for key in labels[_LISTED:]):
        facts.append(f"{others:,} with other labels")
    if "total" in counts:
        facts.append(f"mean score {counts['total'] / counts['rows']:.4g}")
    return ", ".join([*facts, f"{counts['truncated']:,.0f} truncated"])


COMMAND = Command(
    name="classify",
    about="add a classifier's label and score to each row",
    schema=SCHEMA,
    flags=("max_tokens",),
    prefix_example="predicted_",
    field_flags={"text_pair": "pair"},
    columns=_columns,
    on_request={"scores": 'also add "scores", with a value for every label'},
    counts=_counts,
    summary=_summary,
)
