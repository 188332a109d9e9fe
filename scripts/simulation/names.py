"""Two ways to put several loopback servers behind one URL, as Kubernetes' two kinds of Service do.

Each takes a list of the servers' hosts, which may change while it runs, and the port that they
share. It yields the URL for a client.
"""

import os
import random
import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch

import grpc

_LOOPBACK = "127.0.0.1"
_NAME = "replicas.test"
_DNS_HEADER_BYTES = 12
_TYPE_A = b"\0\1"


@contextmanager
def load_balancer(hosts: list[str], port: int) -> Iterator[str]:
    """Pass each TCP connection to a random server, as a Service with a cluster address does."""
    rng = random.Random(0)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection((rng.choice(hosts), port)) as far:
                threading.Thread(target=_relay, args=[far, self.request], daemon=True).start()
                _relay(self.request, far)

    class Balancer(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128

    with _serving(Balancer((_LOOPBACK, 0), Handler)) as own_port:
        yield f"{_LOOPBACK}:{own_port}"


@contextmanager
def dns_name(hosts: list[str], port: int) -> Iterator[str]:
    """Give one name every server's address, as a headless Service does.

    Meanwhile, this process's gRPC channels ask a name server on loopback, and use no proxy.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, connection = self.request
            connection.sendto(_dns_answer(query, hosts), self.client_address)

    def asking_our_server(open_channel: Any) -> Any:
        server = f"dns://{_LOOPBACK}:{dns_port}/"
        return lambda target, **options: open_channel(target.replace("dns:///", server), **options)

    with (
        _serving(socketserver.UDPServer((_LOOPBACK, 0), Handler)) as dns_port,
        patch.object(grpc, "insecure_channel", asking_our_server(grpc.insecure_channel)),
        patch.object(grpc.aio, "insecure_channel", asking_our_server(grpc.aio.insecure_channel)),
        patch.dict(os.environ, no_grpc_proxy=_NAME),
    ):
        yield f"{_NAME}:{port}"


@contextmanager
def _serving(server: socketserver.TCPServer) -> Iterator[int]:
    """Run a server in a thread, and yield its port."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _relay(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _dns_answer(query: bytes, hosts: list[str]) -> bytes:
    """Answer a question for IPv4 addresses with the hosts, and any other with no record."""
    name_end = query.index(b"\0", _DNS_HEADER_BYTES) + 1
    question = query[_DNS_HEADER_BYTES : name_end + 4]  # the name, its type and its class
    addresses = list(map(socket.inet_aton, hosts)) if question[-4:-2] == _TYPE_A else []
    header = query[:2] + struct.pack("!5H", 0x8180, 1, len(addresses), 0, 0)
    # Each record points back to the question's name, and may be cached for 0 seconds.
    record = struct.pack("!3HIH", 0xC000 + _DNS_HEADER_BYTES, 1, 1, 0, 4)
    return header + question + b"".join(record + address for address in addresses)
