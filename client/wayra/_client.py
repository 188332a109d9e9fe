"""The blocking client."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, Self, TypeVar, overload

import grpc
import numpy as np
from numpy.typing import NDArray

from wayra import _calls, _grounding, _local, _zero_shot
from wayra._base import BaseClient
from wayra.protocol.errors import InputError
from wayra.protocol.results import Entailment, Grounding, Score, ServerInfo
from wayra.transport.batching import until_failure
from wayra.transport.retry import Attempt, Done, Exchange, advance
from wayra.transport.session import Job, Part

T = TypeVar("T")
Texts = str | Iterable[str]


class WayraClient(BaseClient):
    """Scores texts on a Wayra server.

    A call takes any number of texts, and returns its results in their order. One client can be
    shared by threads, pickled, and forked while no call is under way.
    """

    @classmethod
    def local(
        cls,
        *,
        perplexity: _local.Model = _local.DEFAULT_MODELS["perplexity"],
        nli: _local.Model = _local.DEFAULT_MODELS["nli"],
        engine: str = "auto",
        repository: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Build and start a private server, which ends with the client. Needs `wayra[server]`.

        A model is a hub name, a folder, or None to leave it out. `repository` serves a folder
        made by `wayra build` instead.
        """
        return cls._owning(_local.start(perplexity, nli, engine, repository))

    @overload
    def perplexity(  # type: ignore[overload-overlap]
        self,
        texts: str,
        *,
        contexts: str | None = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> float: ...
    @overload
    def perplexity(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> NDArray[np.float64]: ...
    def perplexity(
        self,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        """Each text's perplexity; NaN for a text with no tokens. The options are `score`'s."""
        return self._run(_calls.perplexity(texts, contexts, stride, max_tokens))

    @overload
    def score(  # type: ignore[overload-overlap]
        self,
        texts: str,
        *,
        contexts: str | None = ...,
        tokens: bool = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> Score: ...
    @overload
    def score(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = ...,
        tokens: bool = ...,
        stride: int | None = ...,
        max_tokens: int | None = ...,
    ) -> list[Score]: ...
    def score(
        self,
        texts: Texts,
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Any:
        """Each text's perplexity, log-likelihood, token count and bits per byte.

        Args:
            contexts: What precedes each text, or one str for all. It is read but not scored.
            tokens: Also give each token's span and log-probability.
            stride: Tokens that each window after the first scores. Default: the whole window.
            max_tokens: Score only this many tokens from the start of each text.
        """
        return self._run(_calls.score(texts, contexts, tokens, stride, max_tokens))

    def iter_score(
        self,
        texts: Iterable[str],
        *,
        contexts: Texts | None = None,
        tokens: bool = False,
        stride: int | None = None,
        max_tokens: int | None = None,
    ) -> Iterator[Score]:
        """`score`, lazily and in bounded memory. A bad text raises once its turn comes."""
        return self._stream(_calls.score_stream(texts, contexts, tokens, stride, max_tokens))

    @overload
    def nli(self, pairs: tuple[str, str], *, passages: bool = ...) -> Entailment: ...
    @overload
    def nli(
        self, pairs: Iterable[tuple[str, str]], *, passages: bool = ...
    ) -> list[Entailment]: ...
    def nli(self, pairs: Any, *, passages: bool = False) -> Any:
        """Whether each premise entails its hypothesis.

        A premise that does not fit the model, or every premise if `passages` is set, is split into
        short passages, and the result's `span` says which one answered.
        """
        return self._run(_calls.nli(pairs, passages))

    def iter_nli(
        self, pairs: Iterable[tuple[str, str]], *, passages: bool = False
    ) -> Iterator[Entailment]:
        """`nli`, lazily and in bounded memory. A bad pair raises once its turn comes."""
        return self._stream(_calls.nli_stream(pairs, passages))

    @overload
    def zero_shot(  # type: ignore[overload-overlap]
        self, texts: str, labels: Iterable[str], template: str = ..., multi_label: bool = ...
    ) -> dict[str, float]: ...
    @overload
    def zero_shot(
        self,
        texts: Iterable[str],
        labels: Iterable[str],
        template: str = ...,
        multi_label: bool = ...,
    ) -> list[dict[str, float]]: ...
    def zero_shot(
        self,
        texts: Texts,
        labels: Iterable[str],
        template: str = "This example is {}.",
        multi_label: bool = False,
    ) -> Any:
        """Each text's score for each label, best first. They sum to 1 unless `multi_label`."""
        return self._run(_zero_shot.zero_shot(texts, labels, template, multi_label))

    def grounding(self, answer: Texts, sources: Texts) -> Grounding:
        """How well the sources support each sentence of an answer, or each claim in a list."""
        result: Grounding = self._run(_grounding.grounding([(answer, sources)], single=True))
        return result

    def grounding_many(self, items: Iterable[tuple[Texts, Texts]]) -> list[Grounding]:
        """`grounding` for many `(answer, sources)` pairs at once."""
        results: list[Grounding] = self._run(_grounding.grounding(items, single=False))
        return results

    def info(self) -> ServerInfo:
        """The server's models, engine and limits. Fails while one of its stages is down."""
        return self._drive(self._session.fetch_info())

    def close(self) -> None:
        """Close the connection, and stop the server if it is this client's own."""
        if found := self._channels.pop(os.getpid(), None):
            found[0].close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: _calls.Call[T]) -> T:
        with closing(self._parts(call.job)) as parts:
            return call.collect([call.absorb(part) for part in parts])

    def _stream(self, stream: _calls.Stream[T]) -> Iterator[T]:
        with closing(self._parts(stream.job)) as parts:
            for part in parts:
                yield from stream.results(part)

    def _outcomes(self, stream: _calls.Stream[T]) -> Iterator[list[T | InputError]]:
        """For corpus jobs: a list a request, with an error in the place of each bad item."""
        with closing(self._parts(stream.job)) as parts:
            yield from map(stream.outcomes, parts)

    def _parts(self, job: Job) -> Generator[Part, None, None]:
        if self._session.info is None:
            self.info()
        method, metadata = self._method(grpc, os.getpid()), self._session.endpoint.metadata
        flights: deque[tuple[Exchange[Part], Attempt | Done[Part], Any]] = deque()

        def land() -> Part:
            part = self._drive(*flights[0])
            flights.popleft()
            return part

        failures: list[Exception] = []
        try:
            for exchange, alone in until_failure(self._session.exchanges(job), failures):
                # First attempts go out at once. A lone one is spared the thread of a future.
                step, future = advance(exchange), None
                if isinstance(step, Attempt) and not alone:
                    future = method.future(step.request, step.timeout, metadata)
                flights.append((exchange, step, future))
                if len(flights) >= self._session.concurrency:
                    yield land()
            while flights:
                yield land()
            if failures:
                raise failures[0]
        finally:
            for *_, future in flights:
                if future is not None:
                    future.cancel()

    def _drive(
        self, exchange: Exchange[T], step: Attempt | Done[T] | None = None, future: Any = None
    ) -> T:
        """Finish an exchange, whose `step` may already be under way as `future`."""
        method, metadata = self._method(grpc, os.getpid()), self._session.endpoint.metadata
        step = step or advance(exchange)
        while isinstance(step, Attempt):
            if step.pause:
                time.sleep(step.pause)
            try:
                outcome = (
                    future.result() if future else method(step.request, step.timeout, metadata)
                )
            except grpc.RpcError as error:
                outcome = error
            step, future = advance(exchange, outcome), None
        return step.value
