"""The asyncio client."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Self, TypeVar, overload

import grpc
import numpy as np
from numpy.typing import NDArray

from wayra import _calls, _grounding, _local, _zero_shot
from wayra._base import BaseClient
from wayra._client import Texts
from wayra.protocol.results import Entailment, Grounding, Score, ServerInfo
from wayra.transport.batching import until_failure
from wayra.transport.retry import Attempt, Exchange, advance
from wayra.transport.session import Job, Part

T = TypeVar("T")


class AsyncWayraClient(BaseClient):
    """`WayraClient` for asyncio: the same methods, awaited, and documented there."""

    @classmethod
    def local(
        cls,
        *,
        perplexity: _local.Model = _local.DEFAULT_MODELS["perplexity"],
        nli: _local.Model = _local.DEFAULT_MODELS["nli"],
        engine: str = "auto",
        repository: str | os.PathLike[str] | None = None,
    ) -> Self:
        """For `async with AsyncWayraClient.local() as client`. Blocks until the server is ready."""
        return cls._owning(_local.start(perplexity, nli, engine, repository))

    @overload
    async def perplexity(  # type: ignore[overload-overlap]
        self,
        texts: str,
        *,
        contexts: str | None = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> float: ...
    @overload
    async def perplexity(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> NDArray[np.float64]: ...
    async def perplexity(
        self,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        return await self._run(_calls.perplexity(texts, contexts, stride, max_tokens))

    @overload
    async def score(  # type: ignore[overload-overlap]
        self,
        texts: str,
        *,
        contexts: str | None = ...,
        tokens: bool = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> Score: ...
    @overload
    async def score(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = ...,
        tokens: bool = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> list[Score]: ...
    async def score(
        self,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        return await self._run(_calls.score(texts, contexts, tokens, stride, max_tokens))

    def iter_score(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> AsyncIterator[Score]:
        return self._stream(_calls.score_stream(texts, contexts, tokens, stride, max_tokens))

    @overload
    async def nli(self, pairs: tuple[str, str], *, passages: bool = ...) -> Entailment: ...
    @overload
    async def nli(
        self, pairs: Iterable[tuple[str, str]], *, passages: bool = ...
    ) -> list[Entailment]: ...
    async def nli(self, pairs: Any, *, passages: bool = False) -> Any:
        return await self._run(_calls.nli(pairs, passages))

    def iter_nli(
        self, pairs: Iterable[tuple[str, str]], *, passages: bool = False
    ) -> AsyncIterator[Entailment]:
        return self._stream(_calls.nli_stream(pairs, passages))

    @overload
    async def zero_shot(  # type: ignore[overload-overlap]
        self, texts: str, labels: Iterable[str], template: str = ..., multi_label: bool = ...
    ) -> dict[str, float]: ...
    @overload
    async def zero_shot(
        self,
        texts: Iterable[str],
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
    ) -> list[dict[str, float]]: ...
    async def zero_shot(
        self,
        texts: Texts,
        labels: Iterable[str],
        template: str = "This example is {}.",
        multi_label: bool = False,
    ) -> Any:
        return await self._run(_zero_shot.zero_shot(texts, labels, template, multi_label))

    async def grounding(self, answer: Texts, sources: Texts) -> Grounding:
        result: Grounding = await self._ground([(answer, sources)], single=True)
        return result

    async def grounding_many(self, items: Iterable[tuple[Texts, Texts]]) -> list[Grounding]:
        results: list[Grounding] = await self._ground(items, single=False)
        return results

    async def info(self) -> ServerInfo:
        return await self._drive(self._session.fetch_info())

    async def close(self) -> None:
        if found := self._channels.pop(asyncio.get_running_loop(), None):
            await found[0].close()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _ground(self, items: Any, *, single: bool) -> Any:
        call = _grounding.grounding(items, single=single)
        # Making the pairs reads every source, which would hold up the event loop.
        pairs = await asyncio.to_thread(list, call.job.items)
        return await self._run(replace(call, job=replace(call.job, items=pairs)))

    async def _run(self, call: _calls.Call[T]) -> T:
        async with aclosing(self._parts(call.job)) as parts:
            return call.collect([call.absorb(part) async for part in parts])

    async def _stream(self, stream: _calls.Stream[T]) -> AsyncIterator[T]:
        async with aclosing(self._parts(stream.job)) as parts:
            async for part in parts:
                for result in stream.results(part):
                    yield result

    async def _parts(self, job: Job) -> AsyncGenerator[Part, None]:
        if self._session.info is None:
            await self.info()
        flights: deque[asyncio.Task[Part]] = deque()
        failures: list[Exception] = []
        try:
            for exchange, alone in until_failure(self._session.exchanges(job), failures):
                if alone:
                    yield await self._drive(exchange)
                    continue
                flights.append(asyncio.create_task(self._drive(exchange)))
                if len(flights) >= self._session.concurrency:
                    yield await flights.popleft()
            while flights:
                yield await flights.popleft()
            if failures:
                raise failures[0]
        finally:
            for flight in flights:
                flight.cancel()
            await asyncio.gather(*flights, return_exceptions=True)

    async def _drive(self, exchange: Exchange[T]) -> T:
        method = self._method(grpc.aio, asyncio.get_running_loop())
        metadata = self._session.endpoint.metadata
        step = advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                await asyncio.sleep(step.pause)
            try:
                outcome = await method(step.request, timeout=step.timeout, metadata=metadata)
            except grpc.RpcError as error:
                outcome = error
            step = advance(exchange, outcome)
        return step.value
