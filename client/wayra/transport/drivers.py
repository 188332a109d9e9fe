"""The I/O of exchanges, blocking or under asyncio. A channel can't cross processes or loops."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Generator
from typing import Any, TypeVar

import grpc

from wayra.transport import wire
from wayra.transport.batching import Job
from wayra.transport.retry import Attempt, Done, Exchange, advance
from wayra.transport.session import Part, Session

T = TypeVar("T")
_Flight = tuple[Exchange[Part], Attempt | Done[Part], Any]


class _Driver:
    def __init__(self, session: Session) -> None:
        self._session, self._metadata = session, session.endpoint.metadata
        self._channels: dict[Any, tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def _method(self, api: Any, owner: object) -> Any:
        if (found := self._channels.get(owner)) is None:
            with self._lock:
                if (found := self._channels.get(owner)) is None:
                    channel = self._session.endpoint.open(api)
                    found = self._channels[owner] = channel, wire.infer_method(channel)
        return found[1]


class BlockingDriver(_Driver):
    def parts(self, job: Job) -> Generator[Part, None, None]:
        if self._session.info is None:
            self.finish(self._session.meet())
        flights: deque[_Flight] = deque()
        try:
            for flight in self._session.in_flight(job, self._start, flights):
                yield self.finish(*flight)
        finally:
            for *_, future in flights:
                if future is not None:
                    future.cancel()

    def finish(
        self, exchange: Exchange[T], step: Attempt | Done[T] | None = None, future: Any = None
    ) -> T:
        """The exchange's `step` may already be under way as `future`."""
        method, step = self._method(grpc, os.getpid()), step or advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                time.sleep(step.pause)
            try:
                outcome = (
                    future.result()
                    if future
                    else method(step.request, step.timeout, self._metadata)
                )
            except grpc.RpcError as error:
                outcome = error
            step, future = advance(exchange, outcome), None
        return step.value

    def close(self) -> None:
        if found := self._channels.pop(os.getpid(), None):
            found[0].close()

    def _start(self, exchange: Exchange[Part], alone: bool) -> _Flight:
        step, method = advance(exchange), self._method(grpc, os.getpid())
        if alone or isinstance(step, Done):  # a lone request is spared the thread of a future
            return exchange, step, None
        return exchange, step, method.future(step.request, step.timeout, self._metadata)


class AsyncDriver(_Driver):
    async def parts(self, job: Job) -> AsyncGenerator[Part, None]:
        if self._session.info is None:
            await self.finish(self._session.meet())
        flights: deque[Awaitable[Part]] = deque()
        try:
            for flight in self._session.in_flight(job, self._start, flights):
                yield await flight
        finally:
            tasks = [flight for flight in flights if isinstance(flight, asyncio.Task)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def finish(self, exchange: Exchange[T]) -> T:
        if (loop := asyncio.get_running_loop()) not in self._channels:
            await self._close_for(None)
        method, step = self._method(grpc.aio, loop), advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                await asyncio.sleep(step.pause)
            try:
                outcome = await method(step.request, timeout=step.timeout, metadata=self._metadata)
            except grpc.RpcError as error:
                outcome = error
            step = advance(exchange, outcome)
        return step.value

    async def close(self) -> None:
        await self._close_for(asyncio.get_running_loop())

    async def _close_for(self, own: object) -> None:
        """Close this loop's channel, and those of loops that have ended or have nothing to do."""
        with self._lock:
            idle = (
                loop
                for loop in list(self._channels)
                if loop is own or loop.is_closed() or not asyncio.all_tasks(loop)
            )
            channels = [self._channels.pop(loop)[0] for loop in idle]
        for channel in channels:
            await channel.close()

    def _start(self, exchange: Exchange[Part], alone: bool) -> Awaitable[Part]:
        return self.finish(exchange) if alone else asyncio.create_task(self.finish(exchange))
