"""What a client knows of its server, and the exchanges that score one batch each."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from wayra.protocol import request_ids
from wayra.protocol.errors import InputError, ModelMismatchError, ServerError, UnavailableError
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra.protocol.schema import Tensors
from wayra.transport import routes, wire
from wayra.transport.batching import Batch, Job, positive, until_failure
from wayra.transport.endpoint import Endpoint
from wayra.transport.retry import RESTARTING, Exchange, deliver

T = TypeVar("T")

_TIMEOUT = 300.0
_FIRST_CONTACT = 2.0  # a wrong address should not take the whole timeout to show


@dataclass(slots=True)
class Part:
    """The server's outputs for a batch's rows; empty if no row was good."""

    batch: Batch
    outputs: Tensors
    model: ModelInfo


class Session:
    """Holds no connection, so it can be pickled."""

    def __init__(
        self,
        url: str | Sequence[str] | None,
        token: str | None,
        tls: bool | str | os.PathLike[str],
        timeout: float | None,
        concurrency: int | None,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.endpoint = Endpoint.parse(url, token, tls)
        self._timeout = timeout
        self._concurrency = None if concurrency is None else positive("concurrency", concurrency)
        self._repeats_ids = False
        self.direct_bytes: dict[str, int] = {}
        """Of the tasks that have a direct model, the largest call that it takes."""
        self.info: ServerInfo | None = None
        """The first answer. Every later score must come from the models that it names."""

    @property
    def concurrency(self) -> int:
        """Requests in flight: enough to keep every stage of every replica busy."""
        each = 3 if self.info is None or self.info.engine == "cpu" else 16
        return self._concurrency or each * len(self.endpoint.addresses)

    def fetch_json(self, output: str) -> Exchange[Any]:
        """Read one output of the server's `info` model."""
        request = wire.encode("info", {}, [output])
        timeout = self._timeout or _TIMEOUT
        response = yield from deliver(request, self.endpoint, timeout, _FIRST_CONTACT)
        return json.loads(response.raw_output_contents[0][4:])  # past the length prefix

    def fetch_info(self) -> Exchange[ServerInfo]:
        found = yield from self.fetch_json("info")
        found["limits"] = _known(Limits, found["limits"])
        found["models"] = {task: _known(ModelInfo, m) for task, m in found["models"].items()}
        info = _known(ServerInfo, found)
        if self.info is None:
            self._repeats_ids = found.get("repeats_ids", False)
            self.direct_bytes, self.info = found.get("direct_bytes", {}), info
        return info

    def meet(self) -> Exchange[None]:
        """Before scoring. Unlike a health check, this waits for a server that has a stage down."""
        deadline = time.monotonic() + (self._timeout or _TIMEOUT)
        while self.info is None:
            try:
                yield from self.fetch_info()
            except UnavailableError as error:
                if RESTARTING not in str(error) or time.monotonic() + _FIRST_CONTACT > deadline:
                    raise

    def model(self, task: str) -> ModelInfo:
        """`meet` must have run."""
        assert self.info is not None
        if task not in self.info.models:
            raise ServerError(
                f"{self.endpoint} serves no {task} model; start it with --{task} MODEL"
            )
        return self.info.models[task]

    def in_flight(
        self, job: Job, start: Callable[[Exchange[Part], bool], T], flights: deque[T]
    ) -> Iterator[T]:
        """Start each batch's exchange, and give the oldest whenever its turn has come.

        `start` is told whether a batch is the only one. What is left in `flights` is unfinished.
        """
        assert self.info is not None
        model, failures = self.model(job.schema.name), list[Exception]()
        batches = job.batches(model.batch_bytes, self.info.limits.text_bytes)
        for batch in until_failure(batches, failures):
            flights.append(start(self._score(job, batch, model), batch.alone))
            if len(flights) >= self.concurrency:
                yield flights[0]
                flights.popleft()
        while flights:
            yield flights[0]
            flights.popleft()
        if failures:
            raise failures[0]

    def _score(self, job: Job, batch: Batch, model: ModelInfo) -> Exchange[Part]:
        load = batch.cost / model.batch_bytes * job.schema.rereads(job.options, model.window)
        route = routes.choose(job, batch, model, load, self.direct_bytes.get(job.schema.name, -1))
        timeout, patience = self._timeout or _TIMEOUT * max(1.0, load), self._timeout or _TIMEOUT
        with_id = self._repeats_ids
        while batch.rows:
            request = routes.encode(route, job, batch, with_id)
            try:
                response = yield from deliver(request, self.endpoint, timeout, patience)
            except (InputError, ServerError) as error:
                if isinstance(error, InputError) and error.index is not None:
                    batch.reject(error.index, error.reason)
                elif with_id and f"output '{request_ids.OUTPUT.name}'" in str(error):
                    with_id = False  # this replica is of release 1
                else:
                    route = routes.after(route, error)
                continue
            if (outputs := routes.decode(route, job, model, response, with_id)) is None:
                route = routes.Route.ENSEMBLE
                continue
            if (found := outputs["fingerprint"].tobytes().hex()) != model.fingerprint:
                raise ModelMismatchError(
                    f"{self.endpoint} first served {model.name} (fingerprint {model.fingerprint}) "
                    f"and now answers with fingerprint {found}; give every replica the same model, "
                    "revision and window, or make a new client if the change is meant"
                )
            return Part(batch, outputs, model)
        return Part(batch, {}, model)


def _known(kind: type[T], values: dict[str, Any]) -> T:
    """A newer server may send more fields, and an older one none of those with a default."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if name in names})
