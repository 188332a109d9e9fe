"""The clients' methods for checking answers against sources: `grounding` and `grounding_many`.

Each is written once. Its overloads tell a type checker what it returns on the blocking client
(`Sync`) and on the asyncio one (`Async`).
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, Literal, Unpack, overload

import msgspec

from wayra.protocol import grounding_items
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError
from wayra.protocol.grounding import SCHEMA, Claim, Grounding
from wayra.protocol.validation import ordered
from wayra.tasks.calls import Async, Awaited, Call, ItemJob, ModelOption, Sync, Texts
from wayra.transport.batching import Job

_Source = str | Mapping[str, Any]
_Sources = _Source | Iterable[_Source]
_Items = Iterable[tuple[Texts, _Sources] | tuple[Texts, _Sources, str | None]]
_Outcomes = list[Grounding | InputError]

_CLAIMS_DECODER = msgspec.json.Decoder(list[Claim])


class _Options(ModelOption, total=False):
    """The keyword options that these methods share."""

    threshold: float | None
    utf16: bool


class GroundingMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the results are awaited or iterated."""

    @overload
    def grounding(
        self: Sync,
        answer: Texts,
        sources: _Sources,
        question: str | None = ...,
        **options: Unpack[_Options],
    ) -> Grounding: ...
    @overload
    def grounding(
        self: Async,
        answer: Texts,
        sources: _Sources,
        question: str | None = ...,
        **options: Unpack[_Options],
    ) -> Awaited[Grounding]: ...
    def grounding(
        self: Any,
        answer: Texts,
        sources: _Sources,
        question: str | None = None,
        *,
        threshold: float | None = None,
        utf16: bool = False,
        model: str | None = None,
    ) -> Any:
        """Check whether the sources support an answer, claim by claim.

        Args:
            answer: A text, which is cut into claims; or a list of ready-made claims.
            sources: Each is a text, a dict with `text` and `id`, or any other dict as a record.
            question: What the answer replies to.
            threshold: The least confidence, or claim's score, that is supported. Default: 0.5.
            utf16: Count spans in UTF-16 units, as JavaScript does, and not in code points.
            model: The NAME in `wayra serve --grounding NAME=MODEL`, or in `--nli NAME=MODEL` to
                check with an NLI model. Default: the task's default.

        Returns:
            A `Grounding`, with the verdict on the answer and on each of its claims.

        Raises:
            InputError: The answer, a source or an option is not valid, or is too large.

        Example:
            >>> client.grounding("It opened in 1952.", ["The library opened in 1952."]).supported
            True
        """

        def only_result(batches: list[_Outcomes]) -> Grounding:
            [[outcome]] = batches
            if isinstance(outcome, InputError):
                raise type(outcome)(outcome.reason)  # without an index, as the caller gave no list
            return outcome

        job = _item_job([(answer, sources, question)], threshold, utf16, model)
        return self._run(Call(job.job, job.outcomes, only_result))

    @overload
    def grounding_many(
        self: Sync, items: _Items, *, return_errors: Literal[True], **options: Unpack[_Options]
    ) -> _Outcomes: ...
    @overload
    def grounding_many(
        self: Sync, items: _Items, **options: Unpack[_Options]
    ) -> list[Grounding]: ...
    @overload
    def grounding_many(
        self: Async, items: _Items, *, return_errors: Literal[True], **options: Unpack[_Options]
    ) -> Awaited[_Outcomes]: ...
    @overload
    def grounding_many(
        self: Async, items: _Items, **options: Unpack[_Options]
    ) -> Awaited[list[Grounding]]: ...
    def grounding_many(
        self: Any,
        items: _Items,
        *,
        return_errors: bool = False,
        threshold: float | None = None,
        utf16: bool = False,
        model: str | None = None,
    ) -> Any:
        """Check many answers at once, which is much faster than one call for each.

        Args:
            items: Each is `(answer, sources)` or `(answer, sources, question)`, as for `grounding`.
            return_errors: Put a bad item's `InputError` in its place, and answer the others.
            threshold, utf16, model: As for `grounding`.

        Returns:
            A `Grounding` for each item, in order.

        Raises:
            InputError: An option is not valid, or an item is not. `index` says which item.

        Example:
            >>> results = client.grounding_many(zip(answers, sources_of_each_answer))
            >>> flagged = [result for result in results if not result.supported]
        """
        job = _item_job(ordered("items", items), threshold, utf16, model)
        if not return_errors:
            return self._run(job.as_call(single=False))
        return self._run(
            Call(job.job, job.outcomes, lambda batches: list(chain.from_iterable(batches)))
        )


def _item_job(
    items: Iterable[Any], threshold: float | None, utf16: bool, model: str | None
) -> ItemJob:
    """Describe the work of checking these items, which the client's `_run` then carries out."""
    job = Job(
        SCHEMA,
        map(grounding_items.encode_item, items),
        {"threshold": threshold, "utf16": utf16},
        inputs=grounding_items.INPUTS,
        outputs=("score", "confidence", "supported", "detail", "error"),
        model=model,
    )
    return ItemJob(job, _read_groundings)


def _read_groundings(batch: BatchResult) -> list[Grounding]:
    scores = batch.outputs["score"].tolist()
    claims = map(_CLAIMS_DECODER.decode, batch.outputs["detail"])
    supported = batch.outputs["supported"].tolist()
    confidences = batch.outputs["confidence"].tolist()
    return list(map(Grounding, scores, claims, supported, confidences))
