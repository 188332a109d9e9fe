"""The building blocks of the clients' scoring methods.

A method is written once for both clients. It describes its work as a `Call`, which it gives to
`self._run`, or as a `Stream`, which it gives to `self._stream`. The blocking client returns the
result or an iterator, and the asyncio client a coroutine or an async iterator. The overloads before
each method tell a type checker so, by the type of `self`: `Sync` or `Async`.

A `Job` holds one call's task, items and options. The client cuts it into batches, sends each as a
request, and gets a `BatchResult` for each.
"""

from collections.abc import Callable, Coroutine, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError
from wayra.protocol.validation import ordered
from wayra.transport.batching import Job

T = TypeVar("T")
Texts = str | Iterable[str]
Awaited: TypeAlias = Coroutine[Any, Any, T]

_EXHAUSTED = object()


class ModelOption(TypedDict, total=False):
    """The keyword argument that every method has: which of the task's models answers."""

    model: str | None


class Sync(Protocol):
    """Matches `WayraClient`, which this package can't import."""

    def __enter__(self) -> object: ...


class Async(Protocol):
    """Matches `AsyncWayraClient`."""

    async def __aenter__(self) -> object: ...


@dataclass(frozen=True, slots=True)
class Call:
    """A job with one return value: `read` takes each batch, and `combine` what it returns."""

    job: Job
    read: Callable[[BatchResult], Any]
    combine: Callable[[list[Any]], Any]


@dataclass(frozen=True, slots=True)
class Stream:
    """A job whose results are yielded lazily: `read` gives those of each batch."""

    job: Job
    read: Callable[[BatchResult], Iterable[Any]]


@dataclass(frozen=True, slots=True)
class ItemJob:
    """A job that has one result for each item. It can be run as a `Call` or as a `Stream`."""

    job: Job
    read_rows: Callable[[BatchResult], list[Any]]
    """Makes a result from each row of a batch's outputs."""

    def as_call(self, *, single: bool) -> Call:
        """Return all the results in a list, or the only one if `single`. A bad item raises."""

        def read(batch: BatchResult) -> list[Any]:
            batch.raise_first_error()
            return self.read_rows(batch)

        def combine(batches: list[list[Any]]) -> Any:
            results = list(chain.from_iterable(batches))
            return results[0] if single else results

        return Call(self.job, read, combine)

    def as_stream(self, *, return_errors: bool) -> Stream:
        """Yield each result. A bad item's error is yielded in its place, or raised in its turn."""
        return Stream(self.job, self.outcomes if return_errors else self._results_until_error)

    def outcomes(self, batch: BatchResult) -> list[Any]:
        """Return each item's result, or the `InputError` that it has instead."""
        results = self.read_rows(batch) if batch.row_count else []
        if not batch.errors:
            return results
        remaining = iter(results)
        indices = range(batch.start, batch.start + batch.size)
        return [batch.errors[i] if i in batch.errors else next(remaining) for i in indices]

    def _results_until_error(self, batch: BatchResult) -> Iterator[Any]:
        for outcome in self.outcomes(batch):
            if isinstance(outcome, InputError):
                raise outcome
            yield outcome


def paired(texts: Iterable[Any], others: Any, name: str) -> Iterator[tuple[Any, Any]]:
    """Pair each text with its own of `others`, the argument called `name`, or all with one str."""
    if isinstance(others, str):
        yield from ((text, others) for text in texts)
        return
    pairs = zip_longest(texts, ordered(name, others), fillvalue=_EXHAUSTED)
    for index, (text, other) in enumerate(pairs):
        if text is _EXHAUSTED or other is _EXHAUSTED:
            shorter = "texts" if text is _EXHAUSTED else name
            raise InputError(f"texts and {name} differ in number: {shorter} end after {index}")
        yield text, other
