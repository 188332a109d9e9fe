"""The gRPC transports, blocking and asyncio, which do the I/O for a `Session`.

The session decides what to send, as exchanges: generators that yield each `Attempt` and are sent
its outcome. This module only makes those attempts, with several batches in flight at once. A gRPC
channel can't be used across processes or event loops, so each of those opens its own.

The session holds a client's settings and its catalog, which is the server's description of its
models. A `Job` is one call's items and options, and each batch of it is one request.
"""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import grpc

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.transport import self_check, wire
from wayra.transport.base import start_in_order
from wayra.transport.batching import Batch, Job
from wayra.transport.retry import Attempt, Done, Exchange, advance
from wayra.transport.session import Session

T = TypeVar("T")


class _Channels:
    """The part that both transports share: a session, and a channel for each process or loop."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._metadata = session.endpoint.metadata
        self._channels: dict[Any, Any] = {}
        self._methods: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same session, and no channel yet."""
        return type(self), (self.session,)

    @property
    def url(self) -> str:
        return str(self.session.endpoint)

    def _infer_method(self, api: Any, owner: object) -> Any:
        """Return `ModelInfer` on the owner's channel, opened with `grpc` or with `grpc.aio`."""
        if (method := self._methods.get(owner)) is not None:
            return method
        with self._lock:
            if owner not in self._methods:
                self._channels[owner] = self.session.endpoint.open(api)
                self._methods[owner] = wire.infer_method(self._channels[owner])
            return self._methods[owner]

    def _take_channel(self, owner: object) -> Any:
        """Forget the owner's channel, and return it for closing, or None if it has none."""
        with self._lock:
            self._methods.pop(owner, None)
            return self._channels.pop(owner, None)


@dataclass(slots=True)
class _StartedBatch:
    """A batch's exchange, its first step, and the future of that step if it has been sent."""

    exchange: Exchange[BatchResult]
    step: Attempt | Done[BatchResult]
    future: Any = None


class GrpcTransport(_Channels):
    """Runs jobs on a server, and blocks the calling thread while it waits."""

    def info(self) -> ServerInfo:
        return self.complete(self.session.fetch_catalog()).info

    def model_info(self, task: str, name: str | None) -> ModelInfo:
        return self.session.model_info(self.complete(self.session.handshake()), task, name)

    def run(self, job: Job) -> Generator[BatchResult, None, None]:
        """Yield each batch's result in order. Closing the generator cancels those in flight."""
        catalog = self.session.catalog or self.complete(self.session.handshake())
        model = self.session.model_info(catalog, job.schema.name, job.model)

        def start(batch: Batch) -> _StartedBatch:
            exchange = self.session.score(catalog, job, model, batch)
            step = advance(exchange)
            # A lone request is sent later, by a plain call, which spares it the thread of a future.
            if batch.is_whole_call or isinstance(step, Done):
                return _StartedBatch(exchange, step)
            infer = self._infer_method(grpc, os.getpid())
            future = infer.future(step.request, step.timeout, self._metadata)
            return _StartedBatch(exchange, step, future)

        batches = job.batches(model, catalog.info.limits.text_bytes)
        limit = self.session.concurrency(job, catalog.info.engine, model.student)
        in_flight: deque[_StartedBatch] = deque()
        try:
            for started in start_in_order(batches, start, limit, in_flight):
                yield self._resume(started.exchange, started.step, started.future)
        finally:
            for started in in_flight:
                if started.future is not None:
                    started.future.cancel()

    def verify(self, quick: bool) -> list[str]:
        """Score each model's stored test items (its probes), and return a line about each model."""
        catalog = self.complete(self.session.fetch_catalog())
        probes_by_model = self.complete(self.session.fetch_json("probes"))
        return [
            self_check.check_model(
                self.run,
                catalog.info,
                model,
                probes,
                quick=quick,
                has_direct_route=model in catalog.direct_bytes,
            )
            for model, probes in probes_by_model.items()
        ]

    def close(self) -> None:
        if channel := self._take_channel(os.getpid()):
            channel.close()

    def complete(self, exchange: Exchange[T]) -> T:
        """Make an exchange's attempts, and return its result."""
        return self._resume(exchange, advance(exchange), None)

    def _resume(self, exchange: Exchange[T], step: Attempt | Done[T], future: Any) -> T:
        """Carry an exchange on from `step`, which is already under way if there is a `future`."""
        infer = self._infer_method(grpc, os.getpid())
        while isinstance(step, Attempt):
            if step.pause:
                time.sleep(step.pause)
            try:
                if future is None:
                    outcome = infer(step.request, step.timeout, self._metadata)
                else:
                    outcome = future.result()
            except grpc.RpcError as error:
                outcome = error
            future = None
            step = advance(exchange, outcome)
        return step.value


class AsyncGrpcTransport(_Channels):
    """Runs jobs on a server under asyncio. It can outlive an event loop, and serve the next."""

    async def info(self) -> ServerInfo:
        catalog = await self._complete(self.session.fetch_catalog())
        return catalog.info

    async def model_info(self, task: str, name: str | None) -> ModelInfo:
        return self.session.model_info(await self._complete(self.session.handshake()), task, name)

    async def run(self, job: Job) -> AsyncGenerator[BatchResult, None]:
        """Yield each batch's result in order. Closing the generator cancels those in flight."""
        catalog = self.session.catalog or await self._complete(self.session.handshake())
        model = self.session.model_info(catalog, job.schema.name, job.model)

        def start(batch: Batch) -> Awaitable[BatchResult]:
            result = self._complete(self.session.score(catalog, job, model, batch))
            return result if batch.is_whole_call else asyncio.create_task(result)

        batches = job.batches(model, catalog.info.limits.text_bytes)
        limit = self.session.concurrency(job, catalog.info.engine, model.student)
        in_flight: deque[Awaitable[BatchResult]] = deque()
        try:
            for result in start_in_order(batches, start, limit, in_flight):
                yield await result
        finally:
            tasks = [result for result in in_flight if isinstance(result, asyncio.Task)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def verify(self, quick: bool) -> list[str]:
        """Run `GrpcTransport.verify` in a thread, since the self-check is written to block."""
        blocking = GrpcTransport(self.session)
        try:
            return await asyncio.to_thread(blocking.verify, quick)
        finally:
            blocking.close()

    async def close(self) -> None:
        if channel := self._take_channel(asyncio.get_running_loop()):
            await channel.close()
        await self._close_idle_channels()

    async def _complete(self, exchange: Exchange[T]) -> T:
        """Make an exchange's attempts, and return its result."""
        loop = asyncio.get_running_loop()
        if loop not in self._channels:
            await self._close_idle_channels()
        infer = self._infer_method(grpc.aio, loop)
        step = advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                await asyncio.sleep(step.pause)
            try:
                outcome = await infer(step.request, timeout=step.timeout, metadata=self._metadata)
            except grpc.RpcError as error:
                outcome = error
            step = advance(exchange, outcome)
        return step.value

    async def _close_idle_channels(self) -> None:
        """Close the channels of event loops that have ended, or have nothing left to do."""
        for loop in list(self._channels):
            is_idle = loop.is_closed() or not asyncio.all_tasks(loop)
            if is_idle and (channel := self._take_channel(loop)):
                await channel.close()
