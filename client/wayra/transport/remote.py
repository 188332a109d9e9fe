"""The gRPC transports, blocking and asyncio, which do the I/O for a `Session`.

The session decides what to send, as exchanges: generators that yield each `Attempt` and are sent
its outcome. This module only makes those attempts, with several batches in flight at once. A gRPC
channel can't be used across processes or event loops, so each of those opens its own, and
`connections.py` chooses among them.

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
from functools import partial
from typing import Any, TypeVar

import grpc

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.transport import self_check
from wayra.transport.base import start_in_order
from wayra.transport.batching import Batch, Job
from wayra.transport.connections import Connections
from wayra.transport.retry import Attempt, Done, Exchange, advance
from wayra.transport.session import Catalog, Session

T = TypeVar("T")


class _Channels:
    """The part that both transports share: a session, and connections for each process or loop."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._metadata = session.endpoint.metadata
        self._connections: dict[Any, Connections] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same session, and no channel yet."""
        return type(self), (self.session,)

    @property
    def url(self) -> str:
        return str(self.session.endpoint)

    def _connections_of(self, api: Any, owner: object) -> Connections:
        """Return the owner's connections, which are opened with `grpc` or with `grpc.aio`."""
        if (connections := self._connections.get(owner)) is not None:
            return connections
        with self._lock:
            if owner not in self._connections:
                self._connections[owner] = Connections(self.session.endpoint, api)
            return self._connections[owner]

    def _take_channels(self, owner: object) -> list[Any]:
        """Forget the owner's connections, and return their channels for closing."""
        with self._lock:
            connections = self._connections.pop(owner, None)
        return connections.channels() if connections else []

    def _limit(self, catalog: Catalog, job: Job, owner: object) -> int:
        """Return how many batches may be in flight, which changes as replicas come and go."""
        connections = self._connections.get(owner)
        replica_count = (
            connections.replica_count() if connections else len(self.session.endpoint.addresses)
        )
        return self.session.concurrency(catalog, job, replica_count)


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
            return _StartedBatch(exchange, step, self._send(step))

        batches = job.batches(model, catalog.info.limits.text_bytes)
        limit = partial(self._limit, catalog, job, os.getpid())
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
        for channel in self._take_channels(os.getpid()):
            channel.close()

    def complete(self, exchange: Exchange[T]) -> T:
        """Make an exchange's attempts, and return its result."""
        return self._resume(exchange, advance(exchange), None)

    def _resume(self, exchange: Exchange[T], step: Attempt | Done[T], future: Any) -> T:
        """Carry an exchange on from `step`, which is already under way if there is a `future`."""
        connections = self._connections_of(grpc, os.getpid())
        while isinstance(step, Attempt):
            if step.pause:
                time.sleep(step.pause)
            outcome = self._call(connections, step) if future is None else _outcome_of(future)
            future = None
            step = advance(exchange, outcome)
        return step.value

    def _call(self, connections: Connections, attempt: Attempt) -> Any:
        """Make an attempt, and return its outcome."""
        connection = connections.take(attempt)
        outcome = None
        try:
            outcome = connection.infer(attempt.request, attempt.timeout, self._metadata)
        except grpc.RpcError as error:
            outcome = error
        finally:
            connections.give_back(connection, attempt, outcome)
        return outcome

    def _send(self, attempt: Attempt) -> Any:
        """Begin an attempt, and return its future."""
        connections = self._connections_of(grpc, os.getpid())
        connection = connections.take(attempt)

        def give_back(future: Any) -> None:
            outcome = None if future.cancelled() else _outcome_of(future)
            connections.give_back(connection, attempt, outcome)

        future = connection.infer.future(attempt.request, attempt.timeout, self._metadata)
        future.add_done_callback(give_back)
        return future


def _outcome_of(future: Any) -> Any:
    """Wait for a call, and return its response or its `grpc.RpcError`."""
    return future.exception() or future.result()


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
        limit = partial(self._limit, catalog, job, asyncio.get_running_loop())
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
        for channel in self._take_channels(asyncio.get_running_loop()):
            await channel.close()
        await self._close_idle_channels()

    async def _complete(self, exchange: Exchange[T]) -> T:
        """Make an exchange's attempts, and return its result."""
        loop = asyncio.get_running_loop()
        if loop not in self._connections:
            await self._close_idle_channels()
        connections = self._connections_of(grpc.aio, loop)
        step = advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                await asyncio.sleep(step.pause)
            step = advance(exchange, await self._call(connections, step))
        return step.value

    async def _call(self, connections: Connections, attempt: Attempt) -> Any:
        """Make an attempt, and return its outcome."""
        connection = connections.take(attempt)
        outcome = None
        try:
            outcome = await connection.infer(
                attempt.request, timeout=attempt.timeout, metadata=self._metadata
            )
        except grpc.RpcError as error:
            outcome = error
        finally:
            connections.give_back(connection, attempt, outcome)
        return outcome

    async def _close_idle_channels(self) -> None:
        """Close the channels of event loops that have ended, or have nothing left to do."""
        for loop in list(self._connections):
            if loop.is_closed() or not asyncio.all_tasks(loop):
                for channel in self._take_channels(loop):
                    await channel.close()
