"""What a client knows of its server, and the requests with which it learns that and scores batches.

The methods that talk to the server are exchanges: generators that yield each request to send and
are sent its outcome. They do no I/O, so the blocking and the asyncio transport share them.

The catalog is the server's description of its models. A NAME is the short name that a user gives to
one of a task's models, such as "es" in `wayra serve --nli es=MODEL`. That model's served name is
"nli-es". A route is one of the server's ways to score a batch, each for another size of request.
"""

import json
import time
from dataclasses import dataclass, fields
from typing import Any, Self

from wayra.protocol import names
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.errors import InputError, RestartingError, ServerError
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra.protocol.schema import FINGERPRINT, REPLICA
from wayra.protocol.validation import positive_integer
from wayra.transport import routes, wire
from wayra.transport.batching import Batch, Job, require_same_model
from wayra.transport.endpoint import Endpoint
from wayra.transport.retry import Exchange, deliver

_DEFAULT_TIMEOUT_SECONDS = 300.0
_FIRST_CONTACT_SECONDS = 2.0
"""How long an address that never had a server is tried, so that a wrong one shows at once."""
_CPU_CONCURRENCY = 3
_STUDENT_CONCURRENCY = 16
"""A student scores each request on one core, so this many keep that many cores busy."""


@dataclass(frozen=True)
class Catalog:
    """The whole answer of a server's `info` model, of which users see only `info`."""

    info: ServerInfo
    served: dict[str, ModelInfo]
    """The models of `info`, and also the grounding names that an NLI model answers for."""
    aliases: dict[str, str]
    """For each task whose default model has a NAME, that model's served name."""
    direct_bytes: dict[str, int]
    """For each model that has a route for small calls, the largest call that it takes."""
    gpus: dict[str, int]
    """How many GPUs run each served model, where `wayra serve` has counted them."""
    names_replicas: bool
    """Whether an answer can say which replica gave it, as it can under `wayra serve`."""

    @classmethod
    def parse(cls, answer: dict[str, Any]) -> Self:
        def models(key: str) -> dict[str, ModelInfo]:
            return {name: _from_json(ModelInfo, model) for name, model in answer[key].items()}

        limits = _from_json(Limits, answer["limits"])
        info = _from_json(ServerInfo, answer | {"models": models("models"), "limits": limits})
        served = info.models | models("borrowed")
        return cls(
            info,
            served,
            answer["aliases"],
            answer["direct_bytes"],
            answer.get("gpus", {}),
            answer.get("names_replicas", False),
        )


def _from_json(cls: Any, values: dict[str, Any]) -> Any:
    """Make a dataclass from the values that it has fields for. A newer server may send more."""
    return cls(**{field.name: values[field.name] for field in fields(cls)})


class Session:
    """A client's settings, and the first catalog that it was given. It holds no connection.

    Every later score must come from the models in that catalog, in any process that the session is
    pickled to.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float | None,
        concurrency: int | None,
        fail_fast: bool = False,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < 1e9):
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        if concurrency is not None:
            concurrency = positive_integer("concurrency", concurrency)
        self.endpoint = endpoint
        self.catalog: Catalog | None = None
        self._timeout = timeout
        self._concurrency = concurrency
        self._fail_fast = fail_fast

    def concurrency(self, catalog: Catalog, job: Job, replica_count: int) -> int:
        """Return how many of a call's requests to keep in flight, so that every GPU stays busy.

        The replicas are taken to be like the one that gave the catalog.
        """
        if self._concurrency:
            return self._concurrency
        if catalog.served[job.served_as].student:
            per_replica = _STUDENT_CONCURRENCY
        elif catalog.info.engine == "cpu":
            per_replica = _CPU_CONCURRENCY
        else:
            per_replica = job.schema.gpu_concurrency() * catalog.gpus.get(job.served_as, 1)
        return min(per_replica, catalog.info.limits.queue_length) * replica_count

    def fetch_json(self, output: str) -> Exchange[Any]:
        """Fetch one output of the server's `info` model."""
        request = wire.encode("info", {}, [output])
        timeout = self._timeout or _DEFAULT_TIMEOUT_SECONDS
        response = yield from deliver(request, self.endpoint, timeout, _FIRST_CONTACT_SECONDS)
        return json.loads(wire.decode(response)[output][0])

    def fetch_catalog(self) -> Exchange[Catalog]:
        """Ask the server what it runs now. This fails while one of its stages is down."""
        answer = yield from self.fetch_json("info")
        if not answer.get("repeats_ids"):
            raise ServerError(
                f"{self.endpoint} does not say which request an answer is for, so answers could be "
                "crossed; start it with this version's `wayra serve`, or build its folder again"
            )
        catalog = Catalog.parse(answer)
        self.catalog = self.catalog or catalog
        return catalog

    def handshake(self) -> Exchange[Catalog]:
        """Return the first catalog. If there is none yet, wait for a server that is restarting."""
        deadline = time.monotonic() + (self._timeout or _DEFAULT_TIMEOUT_SECONDS)
        while self.catalog is None:
            try:
                yield from self.fetch_catalog()
            except RestartingError:
                if self._fail_fast or time.monotonic() + _FIRST_CONTACT_SECONDS > deadline:
                    raise
        return self.catalog

    def model_info(self, catalog: Catalog, task: str, name: str | None) -> ModelInfo:
        """Find a task's model in the catalog, or say which models there are."""
        if model := catalog.served.get(names.served_as(task, name)):
            return model
        checkpoints = {served: model.name for served, model in catalog.served.items()}
        advice = f"start it with --{task} MODEL, or give that to `wayra build`"
        raise names.unknown_model(str(self.endpoint), task, name, checkpoints, advice)

    def score(
        self, catalog: Catalog, job: Job, model: ModelInfo, batch: Batch
    ) -> Exchange[BatchResult]:
        """Get one batch's result, leaving out refused rows and changing route where need be."""
        passes = job.schema.passes_per_token(job.options, model.window)
        load = batch.cost / model.batch_bytes * passes
        own_name = catalog.aliases.get(job.served_as, job.served_as)
        route = routes.choose(job, batch, model, load, catalog.direct_bytes.get(own_name))
        timeout = self._timeout or _DEFAULT_TIMEOUT_SECONDS * max(1.0, load)
        connect_timeout = self._timeout or _DEFAULT_TIMEOUT_SECONDS
        if self._fail_fast:  # gRPC itself may take a second to reconnect to a server that is back
            connect_timeout = _FIRST_CONTACT_SECONDS
        # The replicas in a list of addresses are known. Those behind one name must be found.
        finds_replicas = catalog.names_replicas and len(self.endpoint.addresses) == 1
        while batch.row_count:
            request = routes.encode(route, job, batch, model, own_name)
            if finds_replicas and not batch.is_whole_call:
                request.outputs.add(name=REPLICA.name)
            try:
                response = yield from deliver(
                    request,
                    self.endpoint,
                    timeout,
                    connect_timeout,
                    has_answered=True,
                    retry_overload=not self._fail_fast,
                )
            except (InputError, ServerError) as error:
                if batch.reject_blamed(error):
                    continue
                next_route = routes.fallback(route, error)
                if next_route is None:
                    raise
                route = next_route
                continue
            outputs = routes.decode(route, job, model, response)
            # The answer from the route for small calls may be another request's, so ask again.
            if outputs is None:
                route = routes.Route.ENSEMBLE
                continue
            fingerprint = outputs[FINGERPRINT.name].tobytes().hex()
            expected = job.schema.fingerprint(job.options, model)
            require_same_model(model.name, expected, fingerprint, str(self.endpoint))
            return batch.result(outputs, model)
        return batch.result({}, model)
