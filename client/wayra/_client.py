"""The two clients. Their methods for scoring are in `tasks/`."""

import asyncio
import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Self

from wayra._local import LocalServer
from wayra.protocol.errors import ServerError
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.tasks import Calls
from wayra.tasks.calls import Call, Planned, Stream
from wayra.transport.drivers import AsyncDriver, BlockingDriver
from wayra.transport.session import Session


class _Client(Calls):
    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout: float | None = None,
        concurrency: int | None = None,
    ) -> None:
        """Nothing connects until the first call.

        Args:
            url: `host:port`, or several for replicas. Default: `$WAYRA_URL`, else localhost:8001.
            token: The server's token. Default: `$WAYRA_TOKEN`.
            tls: True to use TLS with the usual authorities, or the path of a certificate to trust.
            timeout: Seconds for each request of a call, retries included. Default: 300, and
                proportionally more for a text that is larger than a usual request.
            concurrency: Requests that one call keeps in flight. Default: by the server's engine.
        """
        self.__setstate__(Session(url, token, tls, timeout, concurrency))

    def __getstate__(self) -> Session:
        return self._session

    def __setstate__(self, session: Session) -> None:
        self._session = session
        self._server: LocalServer | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    @property
    def url(self) -> str:
        """The server's address; those of replicas are joined by commas."""
        return str(self._session.endpoint)

    @classmethod
    def _owning(cls, server: LocalServer, timeout: float | None = None) -> Self:
        client = cls(server.url, token=server.token, timeout=timeout)
        client._server = server
        return client


class WayraClient(_Client):
    """Scores texts on a Wayra server.

    A call takes any number of texts, and returns its results in their order. One client can be
    shared by threads, pickled, and forked while no call is under way.
    """

    def __setstate__(self, session: Session) -> None:
        super().__setstate__(session)
        self._driver = BlockingDriver(session)

    def info(self) -> ServerInfo:
        """The server's models, engine and limits. Fails while one of its stages is down."""
        return self._driver.finish(self._session.fetch_info())

    def close(self) -> None:
        """Close the connection, and stop the server if it is this client's own."""
        self._driver.close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _model(self, task: str, name: str | None) -> ModelInfo:
        self._driver.finish(self._session.meet())
        return self._session.model(task, name)

    def _run(self, call: Planned) -> Any:
        if not isinstance(call, Call):
            self._driver.finish(self._session.meet())
            call = call(self._session.served)
        try:
            with closing(self._driver.parts(call.job)) as parts:
                return call.collect([call.absorb(part) for part in parts])
        except ServerError as refusal:
            return self._run(call.after(refusal))

    def _stream(self, stream: Stream, *, with_errors: bool = False) -> Iterator[Any]:
        with closing(self._driver.parts(stream.job)) as parts:
            for part in parts:
                yield from stream.outcomes(part) if with_errors else stream.results(part)


class AsyncWayraClient(_Client):
    """`WayraClient` for asyncio: the same methods, awaited."""

    def __setstate__(self, session: Session) -> None:
        super().__setstate__(session)
        self._driver = AsyncDriver(session)

    async def info(self) -> ServerInfo:
        return await self._driver.finish(self._session.fetch_info())

    async def close(self) -> None:
        await self._driver.close()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Planned) -> Any:
        if not isinstance(call, Call):
            await self._driver.finish(self._session.meet())
            call = call(self._session.served)
        if call.slow_items:
            call.job.items = await asyncio.to_thread(list, call.job.items)
        try:
            async with aclosing(self._driver.parts(call.job)) as parts:
                return call.collect([call.absorb(part) async for part in parts])
        except ServerError as refusal:
            return await self._run(call.after(refusal))

    async def _stream(self, stream: Stream) -> AsyncIterator[Any]:
        async with aclosing(self._driver.parts(stream.job)) as parts:
            async for part in parts:
                for result in stream.results(part):
                    yield result


def _coroutine_function(method: Callable[..., Any]) -> Callable[..., Any]:
    """So that it checks its arguments when it is awaited, and mocks and frameworks know it."""

    @functools.wraps(method)
    async def awaited(*args: Any, **options: Any) -> Any:
        return await method(*args, **options)

    return awaited


for _name, _method in inspect.getmembers(Calls, inspect.isfunction):
    if not _name.startswith(("_", "iter_")):
        setattr(AsyncWayraClient, _name, _coroutine_function(_method))
