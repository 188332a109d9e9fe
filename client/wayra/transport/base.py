"""The interface below the clients, which the gRPC and the in-process transports both implement.

A `Job` holds one call's task, items and options, and is cut into batches of one request each. A
NAME is the short name that a user gives to one of a task's models, such as "es" in `wayra serve
--nli es=MODEL`.
"""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Protocol, TypeVar

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.info import ModelInfo, ServerInfo
from wayra.transport.batching import Batch, Job

T = TypeVar("T")


class Transport(Protocol):
    """A way to run jobs. A copied or unpickled one has a connection, or models, of its own."""

    @property
    def url(self) -> str:
        """The server's address, or words that say that there is none."""

    def info(self) -> ServerInfo:
        """Describe the models, engine and limits."""

    def model_info(self, task: str, name: str | None) -> ModelInfo:
        """Describe the model that answers for this task and NAME, or raise `ServerError`."""

    def run(self, job: Job) -> Generator[BatchResult, None, None]:
        """Yield each batch's result in order. Closing the generator cancels the rest."""

    def verify(self, quick: bool) -> list[str]:
        """Check every model against its stored references, and return a line about each."""

    def close(self) -> None:
        """Release the connection or the models."""


class AsyncTransport(Protocol):
    """The same as `Transport`, for asyncio."""

    @property
    def url(self) -> str: ...
    async def info(self) -> ServerInfo: ...
    async def model_info(self, task: str, name: str | None) -> ModelInfo: ...
    def run(self, job: Job) -> AsyncGenerator[BatchResult, None]: ...
    async def verify(self, quick: bool) -> list[str]: ...
    async def close(self) -> None: ...


def start_in_order(
    batches: Iterator[Batch],
    start: Callable[[Batch], T],
    limit: Callable[[], int],
    in_flight: deque[T],
) -> Iterator[T]:
    """Keep up to `limit()` batches running, and yield the oldest when it is time to wait for it.

    `start` begins a batch and returns a handle for it, such as a future. The caller waits for each
    yielded handle before it asks for the next. If it stops early, it must cancel the handles that
    are left in `in_flight`.

    If reading the batches fails, those that were started are still yielded before the error is
    raised, so that a caller's failing iterable costs none of the earlier results.
    """
    failure = None
    while True:
        try:
            batch = next(batches)
        except StopIteration:
            break
        except Exception as error:
            failure = error
            break
        in_flight.append(start(batch))
        while len(in_flight) >= limit():
            yield in_flight[0]
            in_flight.popleft()
    while in_flight:
        yield in_flight[0]
        in_flight.popleft()
    if failure is not None:
        raise failure
