"""`nli` and `iter_nli`, and the command `wayra nli`."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Unpack, overload

import numpy as np

from wayra.protocol.nli import LABELS, SCHEMA, Entailment, entailments
from wayra.protocol.schema import Array, Tensors
from wayra.tasks.calls import Async, Command, Later, Named, Stream, Sync
from wayra.transport.batching import Job, ordered

_Pair = tuple[str, str]
_Pairs = Iterable[_Pair]


class _Options(Named, total=False):
    passages: bool


class NliCalls:
    @overload
    def nli(self: Sync, pairs: _Pair, **o: Unpack[_Options]) -> Entailment: ...
    @overload
    def nli(self: Sync, pairs: _Pairs, **o: Unpack[_Options]) -> list[Entailment]: ...
    @overload
    def nli(self: Async, pairs: _Pair, **o: Unpack[_Options]) -> Later[Entailment]: ...
    @overload
    def nli(self: Async, pairs: _Pairs, **o: Unpack[_Options]) -> Later[list[Entailment]]: ...
    def nli(self: Any, pairs: Any, *, passages: bool = False, model: str | None = None) -> Any:
        """Whether each premise entails its hypothesis.

        A premise that does not fit the model, or every premise if `passages` is set, is split into
        short passages, and the result's `span` says which one answered.
        """
        single = isinstance(pairs, tuple) and len(pairs) == 2 and isinstance(pairs[0], str)
        verdicts = _stream([pairs] if single else pairs, passages, model)
        return self._run(verdicts.whole(single=single))

    @overload
    def iter_nli(self: Sync, pairs: _Pairs, **o: Unpack[_Options]) -> Iterator[Entailment]: ...
    @overload
    def iter_nli(
        self: Async, pairs: _Pairs, **o: Unpack[_Options]
    ) -> AsyncIterator[Entailment]: ...
    def iter_nli(
        self: Any, pairs: _Pairs, *, passages: bool = False, model: str | None = None
    ) -> Any:
        """`nli`, lazily and in bounded memory. A bad pair raises once its turn comes."""
        return self._stream(_stream(pairs, passages, model))


def _stream(pairs: Any, passages: bool, model: str | None) -> Stream:
    outputs = ("probabilities", "span", "conflict", "conflict_span")
    job = Job(SCHEMA, ordered("pairs", pairs), {"passages": passages}, outputs=outputs, model=model)
    return Stream(job, lambda part: entailments(part.outputs))


def _columns(results: Tensors, labels: list[str]) -> dict[str, Any]:
    import pyarrow as pa

    def lists(spans: Array) -> Any:
        return pa.ListArray.from_arrays(np.arange(0, spans.size + 1, 2, np.int32), spans.flatten())

    probabilities, conflict = (results[n].astype(np.float64) for n in ("probabilities", "conflict"))
    return {
        "label": pa.array(LABELS).take(probabilities.argmax(axis=1)),
        **dict(zip(LABELS, map(pa.array, probabilities.T), strict=True)),
        "span": lists(results["span"]),
        "conflict": pa.StructArray.from_arrays(
            [lists(results["conflict_span"]), pa.array(conflict)],
            ["span", "contradiction"],
            mask=pa.array(conflict == 0),
        ),
    }


def _counts(results: Tensors, labels: list[str]) -> dict[str, float]:
    verdicts = np.bincount(results["probabilities"].argmax(axis=1), minlength=len(LABELS))
    return dict(zip(LABELS, verdicts.tolist(), strict=True))


COMMAND = Command(
    name="nli",
    about="add to each row whether its premise entails its hypothesis",
    schema=SCHEMA,
    flags=("passages",),
    prefix_example="predicted_",
    columns=_columns,
    counts=_counts,
    summary=lambda counts: ", ".join(f"{counts[label]:,} {label}" for label in LABELS),
)
