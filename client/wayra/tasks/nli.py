"""The clients' methods for natural language inference: `nli` and `iter_nli`.

Each is written once. Its overloads tell a type checker what it returns for one pair or for many,
on the blocking client (`Sync`) and on the asyncio one (`Async`).
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Literal, Unpack, overload

from wayra.protocol.errors import InputError
from wayra.protocol.nli import SCHEMA, Entailment, entailments
from wayra.protocol.validation import ordered
from wayra.tasks.calls import Async, Awaited, ItemJob, ModelOption, Sync
from wayra.transport.batching import Job

_Pair = tuple[str, str]
_Pairs = Iterable[_Pair]


class _Options(ModelOption, total=False):
    """The keyword options that these methods share."""

    passages: bool


class NliMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def nli(self: Sync, pairs: _Pair, **options: Unpack[_Options]) -> Entailment: ...
    @overload
    def nli(self: Sync, pairs: _Pairs, **options: Unpack[_Options]) -> list[Entailment]: ...
    @overload
    def nli(self: Async, pairs: _Pair, **options: Unpack[_Options]) -> Awaited[Entailment]: ...
    @overload
    def nli(
        self: Async, pairs: _Pairs, **options: Unpack[_Options]
    ) -> Awaited[list[Entailment]]: ...
    def nli(self: Any, pairs: Any, *, passages: bool = False, model: str | None = None) -> Any:
        """Judge whether each premise entails its hypothesis, contradicts it, or does neither.

        A premise that does not fit the model is split into short passages, and the result's `span`
        says which of them answered.

        Args:
            pairs: One `(premise, hypothesis)` tuple, or any number of them.
            passages: Split every premise, and not only those that don't fit.
            model: The NAME in `wayra serve --nli NAME=MODEL`. Default: the task's default.

        Returns:
            An `Entailment` for each pair, or one `Entailment` for one tuple.

        Raises:
            InputError: A pair is not two texts, or its hypothesis is too long. `index` says which.

        Example:
            >>> client.nli(("A dog is asleep.", "An animal is resting.")).label
            'entailment'
        """
        single = isinstance(pairs, tuple) and len(pairs) == 2 and isinstance(pairs[0], str)
        job = _item_job([pairs] if single else pairs, passages, model)
        return self._run(job.as_call(single=single))

    @overload
    def iter_nli(
        self: Sync, pairs: _Pairs, *, return_errors: Literal[True], **options: Unpack[_Options]
    ) -> Iterator[Entailment | InputError]: ...
    @overload
    def iter_nli(
        self: Sync, pairs: _Pairs, **options: Unpack[_Options]
    ) -> Iterator[Entailment]: ...
    @overload
    def iter_nli(
        self: Async, pairs: _Pairs, *, return_errors: Literal[True], **options: Unpack[_Options]
    ) -> AsyncIterator[Entailment | InputError]: ...
    @overload
    def iter_nli(
        self: Async, pairs: _Pairs, **options: Unpack[_Options]
    ) -> AsyncIterator[Entailment]: ...
    def iter_nli(
        self: Any,
        pairs: _Pairs,
        *,
        passages: bool = False,
        model: str | None = None,
        return_errors: bool = False,
    ) -> Any:
        """Do what `nli` does, but lazily and in bounded memory.

        Args:
            pairs, passages, model: As for `nli`.
            return_errors: Yield a bad pair's `InputError` in its place, and go on.

        Returns:
            An iterator of `Entailment`, in the pairs' order.

        Raises:
            InputError: A bad pair's turn has come.

        Example:
            >>> labels = [result.label for result in client.iter_nli(zip(premises, hypotheses))]
        """
        return self._stream(
            _item_job(pairs, passages, model).as_stream(return_errors=return_errors)
        )


def _item_job(pairs: Any, passages: bool, model: str | None) -> ItemJob:
    """Describe the work, which the client then runs whole (`_run`) or lazily (`_stream`)."""
    outputs = ("probabilities", "span", "conflict", "conflict_span")
    job = Job(SCHEMA, ordered("pairs", pairs), {"passages": passages}, outputs=outputs, model=model)
    return ItemJob(job, lambda batch: entailments(batch.outputs))
