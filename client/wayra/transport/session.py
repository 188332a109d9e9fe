"""What a client knows of its server, and the exchanges that score one batch each."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from wayra.protocol.constants import SLICED, TOO_LARGE
from wayra.protocol.errors import InputError, ModelMismatchError, ServerError
from wayra.protocol.results import Limits, ModelInfo, ServerInfo
from wayra.transport import wire
from wayra.transport.batching import Batch, Shape, positive
from wayra.transport.endpoint import Endpoint
from wayra.transport.retry import NO_SUCH_MODEL, Exchange, deliver

T = TypeVar("T")

_TIMEOUT = 300.0
_FIRST_CONTACT = 2.0  # a wrong address should not take the whole timeout to show
_INTERACTIVE_BYTES = 4096
_UNGROUPED_TEXTS = 8


@dataclass(frozen=True, slots=True)
class Job:
    """Items to send through one of the server's models."""

    task: str
    shape: Shape
    items: Iterable[Any]
    options: Mapping[str, int | bool]
    outputs: Sequence[str]


@dataclass(slots=True)
class Part:
    """The server's outputs for a batch's rows; empty if no row was good."""

    batch: Batch
    outputs: wire.Tensors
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
        self.request_id = ""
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
        request.id = self.request_id
        timeout = self._timeout or _TIMEOUT
        response = yield from deliver(request, self.endpoint, timeout, _FIRST_CONTACT)
        return json.loads(response.raw_output_contents[0][4:])  # past the length prefix

    def fetch_info(self) -> Exchange[ServerInfo]:
        found = yield from self.fetch_json("info")
        found["limits"] = _known(Limits, found["limits"])
        found["models"] = {task: _known(ModelInfo, m) for task, m in found["models"].items()}
        info = _known(ServerInfo, found)
        if self.info is None:
            self.direct_bytes, self.info = found.get("direct_bytes", {}), info
        return info

    def exchanges(self, job: Job) -> Iterator[tuple[Exchange[Part], bool]]:
        """Each batch's exchange, and whether it is the only one. `fetch_info` must have run."""
        assert self.info is not None
        model = self.info.models.get(job.task)
        if model is None:
            raise ServerError(
                f"{self.endpoint} serves no {job.task} model; start it with --{job.task} MODEL"
            )
        for batch in job.shape.batches(job.items, model.batch_bytes, self.info.limits.text_bytes):
            yield self._score(job, batch, model), batch.alone

    def _score(self, job: Job, batch: Batch, model: ModelInfo) -> Exchange[Part]:
        requests_worth = batch.cost / model.batch_bytes
        if "stride" in job.options:
            requests_worth *= model.window / job.options["stride"]
        # An estimator pads to the longest text, and the sliced model groups texts by length.
        sliced = requests_worth > 2 or (model.estimator and batch.rows > _UNGROUPED_TEXTS)
        timeout = self._timeout or _TIMEOUT * max(1.0, requests_worth)
        plain = not job.options and "context" not in job.shape.names
        direct = plain and batch.alone and batch.cost <= self.direct_bytes.get(job.task, -1)
        while batch.rows:
            if direct:
                request = wire.encode_direct(job.task, batch.values)
            else:
                request = wire.encode(
                    job.task + SLICED if sliced else job.task,
                    {**dict(zip(job.shape.names, batch.columns, strict=True)), **job.options},
                    [*job.outputs, "fingerprint"],
                    interactive=batch.alone and batch.cost <= _INTERACTIVE_BYTES,
                )
            request.id = self.request_id
            try:
                response = yield from deliver(
                    request, self.endpoint, timeout, self._timeout or _TIMEOUT
                )
            except InputError as error:
                if error.index is not None:
                    batch.reject(error.index, error.reason)
                elif TOO_LARGE in error.reason and (direct or not sliced):
                    direct, sliced = False, True
                else:
                    raise
                continue
            except ServerError as error:
                if not direct or NO_SUCH_MODEL not in str(error):
                    raise
                direct = False  # this replica, or this start of the server, has none
                continue
            outputs = wire.decode_direct(job.task, response) if direct else wire.decode(response)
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
