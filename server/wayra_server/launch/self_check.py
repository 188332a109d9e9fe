"""The launcher's own call to its server, before it says ready."""

import socket
import ssl
from dataclasses import replace
from pathlib import Path
from typing import Any

from wayra import _probes
from wayra._client import WayraClient
from wayra.protocol.errors import SetupError
from wayra.transport import wire
from wayra.transport.retry import deliver
from wayra_server.launch.network import Network

_PROBE_SECONDS = 120.0


class Checker(WayraClient):
    """Its requests carry the run folder's name, which admits them before any other caller's."""

    def __init__(self, network: Network, folder: Path) -> None:
        super().__init__(network.url, token=network.token, tls=network.certificate or False)
        self._network, self._session.request_id = network, folder.name

    def verify(self, quick: bool) -> list[str]:
        """A line for each model, or `WayraError`."""
        if self._network.certificate:
            endpoint = self._session.endpoint
            name = _certified_name(self._network, endpoint.addresses[0])
            self._session.endpoint = replace(endpoint, certified_name=name)
        return _probes.verify(self, quick=quick)

    def pass_through(self, *, behind_bulk: bool) -> None:
        """Return once each forward model has answered: as bulk work, after all its queue."""
        assert self._session.info is not None
        for task in self._session.info.models:
            names = ["text"] if task == "perplexity" else ["premise", "hypothesis"]
            inputs = {name: [b"a"] for name in names}
            request = wire.encode(task, inputs, ["fingerprint"], interactive=not behind_bulk)
            self._drive(deliver(request, self._session.endpoint, _PROBE_SECONDS, patience=0))


def _certified_name(network: Network, address: tuple[str, int]) -> str:
    """A certificate is for the name that callers use, which is seldom the address listened on."""
    context = ssl.create_default_context(cafile=network.certificate)
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection(address, 10) as plain, context.wrap_socket(plain) as secure:
            found: Any = secure.getpeercert()
    except OSError as error:
        raise SetupError(
            f"the certificate {network.certificate} is not accepted: {error}"
        ) from None
    fields = [
        *found.get("subjectAltName", ()),
        *(each for part in found["subject"] for each in part),
    ]
    names = [value for kind, value in fields if kind in ("DNS", "IP Address", "commonName")]
    return str(next(iter(names), "localhost")).replace("*", "any")
