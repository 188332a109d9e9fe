"""The clients' `rerank` method, which orders documents by how well they answer a query.

A reranker is a classifier of (query, document) pairs that has one output, so it is served as the
`classify` task.
"""

from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any, Unpack, overload

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.classify import SCHEMA, Rank, require_reranker
from wayra.protocol.errors import InputError
from wayra.protocol.validation import ordered, positive_integer, text_fault
from wayra.tasks.calls import Async, Awaited, Call, ModelOption, Sync
from wayra.transport.batching import Job


class _Options(ModelOption, total=False):
    """The keyword options of `rerank`."""

    max_tokens: int | None


class RerankMethods:
    """A mixin of both clients. On `AsyncWayraClient`, the result is awaited."""

    @overload
    def rerank(
        self: Sync,
        query: str,
        documents: Iterable[str],
        top_n: int | None = ...,
        **options: Unpack[_Options],
    ) -> list[Rank]: ...
    @overload
    def rerank(
        self: Async,
        query: str,
        documents: Iterable[str],
        top_n: int | None = ...,
        **options: Unpack[_Options],
    ) -> Awaited[list[Rank]]: ...
    def rerank(
        self: Any,
        query: str,
        documents: Iterable[str],
        top_n: int | None = None,
        *,
        max_tokens: int | None = None,
        model: str | None = None,
    ) -> Any:
        """Order documents by how well each answers a query, with the `classify` task's model.

        Args:
            query: What is being looked for.
            documents: Any number of texts.
            top_n: Return only this many of the best. Default: all.
            max_tokens: Read only this many tokens of the query and a document together.
            model: The NAME in `wayra serve --classify NAME=MODEL`. Default: the task's default.

        Returns:
            A `Rank` for each document, best first. Documents with equal scores keep their order.

        Raises:
            InputError: The query, a document or an option is not valid. `index` says which
                document.
            ServerError: No classifier is served, or it has several outputs and so is no reranker.

        Example:
            >>> documents = ["Llamas eat grass.", "Lima is the capital of Peru."]
            >>> client.rerank("What is the capital of Peru?", documents, top_n=1)[0].index
            1
        """
        if fault := text_fault("query", query):
            raise InputError(fault)
        if top_n is not None:
            top_n = positive_integer("top_n", top_n)
        documents = list(ordered("documents", documents))
        for index, document in enumerate(documents):
            if fault := text_fault("document", document):
                raise InputError(fault, index)

        def best_first(batches: list[list[Rank]]) -> list[Rank]:
            return sorted(chain.from_iterable(batches), key=lambda rank: -rank.score)[:top_n]

        job = Job(
            SCHEMA,
            zip(repeat(query), documents),
            {"max_tokens": max_tokens},
            inputs=("text", "text_pair"),
            outputs=("scores", "truncated"),
            model=model,
        )
        return self._run(Call(job, _read_ranks, best_first))


def _read_ranks(batch: BatchResult) -> list[Rank]:
    require_reranker(batch.model)
    batch.raise_first_error()
    indices = range(batch.start, batch.start + batch.size)
    scores = batch.outputs["scores"][:, 0].tolist()
    return list(map(Rank, indices, scores, batch.outputs["truncated"].tolist()))
