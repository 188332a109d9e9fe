"""The launcher's own call to its server, before it says ready."""

from wayra import _probes
from wayra._client import WayraClient
from wayra_server.launch.network import Network


def run(network: Network, quick: bool) -> list[str]:
    with WayraClient(network.url, token=network.token, tls=network.certificate or False) as client:
        return _probes.verify(client, quick=quick)
