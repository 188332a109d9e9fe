"""What a client knows of its server, and the exchanges that score one batch each."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from wayra.protocol import names, request_ids
from wayra.protocol.constants import AT_FAULT
from wayra.protocol.errors import (
    InputError,
    ModelMismatchError,
    ServerError,
    UnavailableError,
    UnscorableError,
)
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
        """For each model that has a direct one, the largest call that it takes."""
        self._aliases: dict[str, str] = {}
        """The tasks whose default is a named model, and that model."""
        self.served: dict[str, ModelInfo] = {}
        """The server's models, and the tasks that borrow one of them."""
        self.info: ServerInfo | None = None
        """The first answer. Every later score must come from the models that it names."""

    @property
    def on_gpu(self) -> bool:
        return self.info is not None and self.info.engine != "cpu"

    def concurrency(self, job: Job) -> int:
        """Requests in flight: enough to keep every stage of every replica busy."""
        # Grounding spends longer on the host than on the GPU, in up to ten processes.
        each = (64 if job.schema.one_stage else 16) if self.on_gpu else 3
        return self._concurrency or each * len(self.endpoint.addresses)

    def fetch_json(self, *outputs: str) -> Exchange[dict[str, Any]]:
        """These outputs of the server's `info` model, or all that it has."""
        request = wire.encode("info", {}, outputs)
        timeout = self._timeout or _TIMEOUT
        response = yield from deliver(request, self.endpoint, timeout, _FIRST_CONTACT)
        found = zip(response.outputs, response.raw_output_contents, strict=True)
        return {output.name: json.loads(raw[4:]) for output, raw in found}  # past the length

    def fetch_info(self) -> Exchange[ServerInfo]:
        found = (yield from self.fetch_json("info"))["info"]
        found["limits"] = _known(Limits, found["limits"])
        found["models"] = {task: _known(ModelInfo, m) for task, m in found["models"].items()}
        info = _known(ServerInfo, found)
        if self.info is None:
            self._repeats_ids = found.get("repeats_ids", False)
            self._aliases = found.get("aliases", {})
            borrowed = found.get("borrowed", {}).items()
            self.served = info.models | {task: _known(ModelInfo, m) for task, m in borrowed}
            self.direct_bytes, self.info = found.get("direct_bytes", {}), info
        return info

    def meet(self) -> Exchange[ServerInfo]:
        """Before scoring. Unlike a health check, this waits for a server that has a stage down."""
        deadline = time.monotonic() + (self._timeout or _TIMEOUT)
        while self.info is None:
            try:
                yield from self.fetch_info()
            except UnavailableError as error:
                if RESTARTING not in str(error) or time.monotonic() + _FIRST_CONTACT > deadline:
                    raise
        return self.info

    def model(self, task: str, name: str | None = None) -> ModelInfo:
        """`meet` must have run."""
        models = self.served
        if found := models.get(names.served_as(task, name)):
            return found
        if task not in models:
            raise ServerError(
                f"{self.endpoint} serves no {task} model; start it with --{task} MODEL"
            )
        named = [
            f"{names.name_of(each)} ({model.name})"
            for each, model in models.items()
            if names.task_of(each) == task and each != task
        ]
        raise ServerError(
            f"{self.endpoint} has no {task} model named {name!r}; its names are: "
            f"{', '.join(named) or 'none'}. With no name, {models[task].name} answers"
        )

    def in_flight(
        self, job: Job, start: Callable[[Exchange[Part], bool], T], flights: deque[T]
    ) -> Iterator[T]:
        """Start each batch's exchange, and give the oldest whenever its turn has come.

        `start` is told whether a batch is the only one. What is left in `flights` is unfinished.
        """
        assert self.info is not None
        model, failures = self.model(job.schema.name, job.model), list[Exception]()
        batches = job.batches(model, self.info.limits.text_bytes)
        for batch in until_failure(batches, failures):
            flights.append(start(self._score(job, batch, model), batch.alone))
            if len(flights) >= self.concurrency(job):
                yield flights[0]
                flights.popleft()
        while flights:
            yield flights[0]
            flights.popleft()
        if failures:
            raise failures[0]

    def _score(self, job: Job, batch: Batch, model: ModelInfo) -> Exchange[Part]:
        load = batch.cost / model.batch_bytes * job.schema.rereads(job.options, model.window)
        own_name = self._aliases.get(job.served_as, job.served_as)
        route = routes.choose(job, batch, model, load, self.direct_bytes.get(own_name, -1))
        timeout, patience = self._timeout or _TIMEOUT * max(1.0, load), self._timeout or _TIMEOUT
        with_id = self._repeats_ids
        while batch.rows:
            request = routes.encode(route, job, batch, model, with_id, own_name)
            try:
                response = yield from deliver(request, self.endpoint, timeout, patience, met=True)
            except (InputError, ServerError) as error:
                reason, _, at_fault = str(error).partition(AT_FAULT)
                if isinstance(error, InputError) and error.index is not None:
                    batch.reject([error.index], error.reason)
                elif at_fault:
                    batch.reject(json.loads(at_fault), reason, UnscorableError)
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
            return Part(batch, _without_failures(batch, outputs), model)
        return Part(batch, {}, model)


def _without_failures(batch: Batch, outputs: Tensors) -> Tensors:
    """Of a task whose items fail alone."""
    reasons = outputs.get("error")
    if reasons is None or not (failed := reasons.astype(bool)).any():
        return outputs
    for row in reversed(failed.nonzero()[0].tolist()):
        batch.reject([row], reasons[row].decode())
    return {name: each[~failed] for name, each in outputs.items() if name != "fingerprint"}


def _known(kind: type[T], values: dict[str, Any]) -> T:
    """A newer server may send more fields, and an older one none of those with a default."""
    known = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if name in known})
