"""`WayraClient` and `AsyncWayraClient`: how they are made, and how they run a call.

The scoring methods, such as `perplexity` and `nli`, are written once for both clients, in `tasks/`.
Each describes its work as a `Call` or a `Stream`, which the client then runs on its transport: gRPC
to a server, or the scoring core in this process.

A task is one of "perplexity", "nli", "classify" and "grounding". A checker is a model for
grounding, which tells whether sources support an answer. Wayra ships with one.
"""

import asyncio
import functools
import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from wayra import extras
from wayra.model_options import Location, ModelOptions, Models
from wayra.private_server import PrivateServer
from wayra.protocol import SCHEMAS
from wayra.protocol.grounding import SHIPPED_CHECKER
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.tasks import ScoringMethods
from wayra.tasks.calls import Call, Stream
from wayra.transport.base import AsyncTransport, Transport
from wayra.transport.endpoint import Endpoint
from wayra.transport.remote import AsyncGrpcTransport, GrpcTransport
from wayra.transport.session import Session

if TYPE_CHECKING:
    from wayra.transport.in_process import InProcessTransport

AnyTransport = TypeVar("AnyTransport", bound=Transport | AsyncTransport)


class _Client(ScoringMethods, Generic[AnyTransport]):
    """The three ways to make a client, which are the same for the blocking and the asyncio one."""

    _transport: AnyTransport
    _private_server: PrivateServer | None = None

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        tls: bool | str | os.PathLike[str] = False,
        timeout: float | None = None,
        concurrency: int | None = None,
        tls_name: str | None = None,
        fail_fast: bool = False,
    ) -> None:
        """Make a client of a running server. Nothing connects until the first call.

        Args:
            url: `host:port`, or several for replicas. Default: `$WAYRA_URL`, else localhost:8001.
            token: The server's token. Default: `$WAYRA_TOKEN`.
            tls: True to use TLS with the usual authorities, or the path of a certificate to trust.
            timeout: Seconds for each request of a call, retries included. Default: 300, and
                proportionally more for a text that is larger than a usual request.
            concurrency: Requests that one call keeps in flight. Default: enough for the GPUs that
                the server reports, on each replica that answers.
            tls_name: The name that the server's certificate has, if that is not the URL's host.
            fail_fast: Raise `OverloadedError` as soon as a queue is full, and wait only 2 s for a
                server that is away. This suits a service whose own callers retry.

        Raises:
            InputError: An address, the token, the certificate or a number is not valid.

        Example:
            >>> client = WayraClient(["a:8001", "b:8001"], tls="ca.pem")
        """
        endpoint = replace(Endpoint.parse(url, token, tls), certified_name=tls_name)
        session = Session(endpoint, timeout, concurrency, fail_fast)
        self._transport = self._remote_transport(session)

    @classmethod
    def in_process(
        cls,
        *,
        perplexity: Models = SCHEMAS["perplexity"].default_model,
        nli: Models = SCHEMAS["nli"].default_model,
        classify: Models = None,
        engine: str = "auto",
        repository: Location | None = None,
        grounding: Models = None,
        grounding_format: str | None = None,
    ) -> Self:
        """Make a client that runs its models in this process.

        It needs `wayra[models]`, or only `wayra[corpus]` for students, which always run on the CPU.
        It starts no server and opens no port. The models that you name are built and loaded now,
        which blocks, under asyncio too. A task's default model is loaded when it is first used.
        The client can be pickled, and then loads its models again in the new process.

        Args:
            perplexity, nli, classify, grounding: A hub name, a folder, or None to leave the task
                out. A dict of them serves each under its key, and the first by default. With no
                `grounding`, the shipped checker is used; "none" leaves that task out.
            engine: "cuda", "cpu", or "auto" for the first of those that works.
            repository: A folder made by `wayra build`, to use in place of any model.
            grounding_format: How the checker wants its input, if its checkpoint does not tell.

        Returns:
            A client with the same methods, results and errors as a server's.

        Raises:
            SetupError: The extra is not installed, or a model can't be found, built or loaded.

        Example:
            >>> with WayraClient.in_process(perplexity="student/") as client:
            ...     perplexities = client.perplexity(["El viento baja de la cordillera."])
        """
        from wayra.transport.in_process import InProcessTransport

        models = {
            "perplexity": perplexity,
            "nli": nli,
            "classify": classify,
            "grounding": grounding or SHIPPED_CHECKER,
        }
        options = ModelOptions.of(models, engine, repository, grounding_format)
        transport = InProcessTransport(options, first_seen={})
        transport.load_named_models()
        client = cls.__new__(cls)
        client._transport = cls._in_process_transport(transport)
        return client

    @classmethod
    def local(
        cls,
        *,
        perplexity: Models = SCHEMAS["perplexity"].default_model,
        nli: Models = SCHEMAS["nli"].default_model,
        classify: Models = None,
        engine: str = "auto",
        repository: Location | None = None,
        grounding: Models = None,
        grounding_format: str | None = None,
        timeout: float | None = None,
        concurrency: int | None = None,
    ) -> Self:
        """Start a private Triton server, and make a client of it. It needs `wayra[server]`.

        This blocks until the server is ready, under asyncio too. The server ends with the client.
        A pickled copy of the client calls the same server, so worker processes share one model.

        Args:
            perplexity, nli, classify, grounding, repository, grounding_format: As for `in_process`.
            engine: "tensorrt", "cuda", "cpu", or "auto" for the first of those that works.
            timeout, concurrency: As for a client of any server.

        Returns:
            A client of the new server.

        Raises:
            SetupError: A model can't be found or built, or the server can't start.

        Example:
            >>> with WayraClient.local(nli=None, grounding="none") as client:
            ...     perplexity = client.perplexity("The wind comes down from the mountains.")
        """
        models = {
            "perplexity": perplexity,
            "nli": nli,
            "classify": classify,
            "grounding": grounding or SHIPPED_CHECKER,
        }
        extras.require("server", "WayraClient.local()")
        server = PrivateServer(
            ModelOptions.of(models, engine, repository, grounding_format).flags()
        )
        client = cls(server.url, token=server.token, timeout=timeout, concurrency=concurrency)
        client._private_server = server
        return client

    @property
    def url(self) -> str:
        """The server's address, with those of replicas joined by commas; or "in process"."""
        return self._transport.url

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r})"

    def __getstate__(self) -> AnyTransport:
        """A copy of a client does not own its private server, so closing the copy stops nothing."""
        return self._transport

    def __setstate__(self, transport: AnyTransport) -> None:
        self._transport = copy(transport)

    @staticmethod
    def _remote_transport(session: Session) -> AnyTransport:
        """Make the blocking or the asyncio gRPC transport, whichever this client needs."""
        raise NotImplementedError

    @staticmethod
    def _in_process_transport(transport: "InProcessTransport") -> AnyTransport:
        """Return the blocking transport as it is, or wrapped for asyncio."""
        raise NotImplementedError


class WayraClient(_Client[Transport]):
    """Scores texts, on a Wayra server or in this process.

    A call takes any number of texts, and returns its results in their order. One client can be
    shared by threads, pickled, and forked while no call is under way.
    """

    def info(self) -> ServerInfo:
        """Describe the models, the engine and the limits. It also serves as a health check.

        Returns:
            What the server runs now. In process, it leaves out a default model that is not yet
            in use, unless no other model is.

        Raises:
            UnavailableError: The server does not answer, or one of its stages is down.

        Example:
            >>> client.info().models["perplexity"].name
            'HuggingFaceTB/SmolLM2-135M'
        """
        return self._transport.info()

    def model_info(self, task: str, model: str | None = None) -> ModelInfo:
        """Describe the model that this client's calls of a task will use.

        Unlike `info`, this waits for a server that is restarting, and loads a model in process.

        Args:
            task: "perplexity", "nli", "classify" or "grounding".
            model: Which model, such as "es" for `--nli es=MODEL`. Default: the task's default.

        Returns:
            The model's name, fingerprint, window and labels.

        Raises:
            ServerError: There is no such model. The message lists those that there are.

        Example:
            >>> client.model_info("nli").window
            512
        """
        return self._transport.model_info(task, model)

    def verify(self, *, quick: bool = False) -> list[str]:
        """Score each model's probe texts, and compare the results with their stored references.

        Args:
            quick: Score only one short text for each model.

        Returns:
            A line for each model, which says how close it came.

        Raises:
            ServerError: A score is not finite, or is too far from its reference.

        Example:
            >>> print(*client.verify(), sep="\\n")
        """
        return self._transport.verify(quick)

    def close(self) -> None:
        """Close the connection or free the models, and stop a server that `local()` started."""
        self._transport.close()
        if self._private_server:
            self._private_server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call) -> Any:
        """Run a scoring method's job to its end, and combine its batches into one result."""
        with closing(self._transport.run(call.job)) as batches:
            return call.combine([call.read(batch) for batch in batches])

    def _stream(self, stream: Stream) -> Iterator[Any]:
        """Run a scoring method's job lazily, and yield the results of each batch in turn."""
        with closing(self._transport.run(stream.job)) as batches:
            for batch in batches:
                yield from stream.read(batch)

    @staticmethod
    def _remote_transport(session: Session) -> Transport:
        return GrpcTransport(session)

    @staticmethod
    def _in_process_transport(transport: "InProcessTransport") -> Transport:
        return transport


class AsyncWayraClient(_Client[AsyncTransport]):
    """`WayraClient` for asyncio. It has the same methods, which are awaited."""

    async def info(self) -> ServerInfo:
        """Describe the models, the engine and the limits, as `WayraClient.info` does."""
        return await self._transport.info()

    async def model_info(self, task: str, model: str | None = None) -> ModelInfo:
        """Describe the model that a task's calls will use, as `WayraClient.model_info` does."""
        return await self._transport.model_info(task, model)

    async def verify(self, *, quick: bool = False) -> list[str]:
        """Check each model against its stored references, as `WayraClient.verify` does."""
        return await self._transport.verify(quick)

    async def close(self) -> None:
        """Close the connection or free the models, and stop a server that `local()` started."""
        await self._transport.close()
        if self._private_server:
            await asyncio.to_thread(self._private_server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call) -> Any:
        """Run a scoring method's job to its end, and combine its batches into one result."""
        async with aclosing(self._transport.run(call.job)) as batches:
            return call.combine([call.read(batch) async for batch in batches])

    async def _stream(self, stream: Stream) -> AsyncIterator[Any]:
        """Run a scoring method's job lazily, and yield the results of each batch in turn."""
        async with aclosing(self._transport.run(stream.job)) as batches:
            async for batch in batches:
                for result in stream.read(batch):
                    yield result

    @staticmethod
    def _remote_transport(session: Session) -> AsyncTransport:
        return AsyncGrpcTransport(session)

    @staticmethod
    def _in_process_transport(transport: "InProcessTransport") -> AsyncTransport:
        from wayra.transport.in_process import AsyncInProcessTransport

        return AsyncInProcessTransport(transport)


def _as_coroutine_function(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    async def awaited(*args: Any, **options: Any) -> Any:
        return await method(*args, **options)

    return awaited


# On the asyncio client, a scoring method is a plain function that returns a coroutine. Making it a
# real coroutine function lets mocks and frameworks recognise it, and delays its checks until it is
# awaited. The `iter_` methods return async iterators, which are not awaited.
for _name, _method in inspect.getmembers(ScoringMethods, inspect.isfunction):
    if not _name.startswith(("_", "iter_")):
        setattr(AsyncWayraClient, _name, _as_coroutine_function(_method))
