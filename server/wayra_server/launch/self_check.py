"""The launcher's own call to its server, before it says ready."""

import socket
import ssl
from dataclasses import replace
from typing import Any

from wayra import _probes
from wayra._client import WayraClient
from wayra._errors import SetupError
from wayra_server.launch.network import Network


def run(network: Network, quick: bool) -> list[str]:
    with WayraClient(network.url, token=network.token, tls=network.certificate or False) as client:
        if network.certificate:
            endpoint = client._session.endpoint
            name = _certified_name(network, endpoint.addresses[0])
            client._session.endpoint = replace(endpoint, certified_name=name)
        return _probes.verify(client, quick=quick)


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
