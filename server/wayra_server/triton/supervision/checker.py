"""The supervisor's own client of the server that it has started.

The *supervisor* is the part of `wayra serve` that starts Triton and restarts it after a fault. It
uses this client for the *self-check*, which scores test inputs and compares the results with stored
*references*. Later it sends tiny requests, to see that the models still answer or have drained.
"""

from dataclasses import replace
from pathlib import Path

from wayra.protocol import SCHEMAS, names, request_ids
from wayra.protocol.schema import FINGERPRINT
from wayra.transport import wire
from wayra.transport.endpoint import Endpoint
from wayra.transport.remote import GrpcTransport
from wayra.transport.retry import deliver
from wayra.transport.session import Session

_PROBE_TIMEOUT_SECONDS = 120.0


class Checker:
    """Runs the self-check, and probes the models. Nothing connects until one of those is asked for.

    Args:
        certificate: The server's TLS certificate, if it has one.
        certified_name: A name that the certificate is valid for.
        id_prefix: The start of its requests' ids. Until the self-check has passed, the stages admit
            only requests whose ids begin so.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        certificate: Path | None,
        certified_name: str | None,
        id_prefix: str,
    ) -> None:
        endpoint = Endpoint.parse(url, token, certificate or False)
        endpoint = replace(endpoint, certified_name=certified_name, id_prefix=id_prefix)
        self._session = Session(endpoint, timeout=None, concurrency=None)
        self._transport = GrpcTransport(self._session)

    def verify(self, quick: bool) -> list[str]:
        """Run the self-check, and return a line about each model, or raise if a score is wrong.

        With `quick`, each model is sent only one input.
        """
        return self._transport.verify(quick)

    def pass_through(self, *, behind_bulk: bool) -> None:
        """Send each model a tiny request, and return once all have answered. `verify` comes first.

        With `behind_bulk`, a request waits its turn, so its answer shows that the queue before it
        is done. No failure is retried.
        """
        assert self._session.catalog is not None
        outputs = [FINGERPRINT.name, request_ids.OUTPUT.name]
        for model in self._session.catalog.served:
            texts = SCHEMAS[names.task_of(model)].texts
            inputs = {text.name: [text.smallest.encode()] for text in texts if not text.optional}
            request = wire.encode(model, inputs, outputs, interactive=not behind_bulk)
            self._transport.complete(
                deliver(request, self._session.endpoint, _PROBE_TIMEOUT_SECONDS, connect_timeout=0)
            )
