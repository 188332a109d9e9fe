"""Says where the server listens and who may use it, and turns that into Triton's flags.

`wayra serve` makes a `Network` from its options. Callers use three ports: one for gRPC, which is
Triton's, and those for HTTP and for Prometheus metrics, which are the HTTP service's. Triton's own
HTTP and metrics are on private loopback ports behind that service. If there is a token, callers
need it for all but health checks and metrics. Triton's administrative endpoints are closed to
everyone.
"""

import errno
import secrets
import socket
import ssl
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from wayra.protocol.access import (
    TOKEN_KEY,
    address_family,
    checked_token,
    is_loopback,
    join_address,
)
from wayra.protocol.errors import InputError, SetupError

# These are Triton's names for groups of its endpoints.
_ENDPOINTS_THAT_NEED_TOKEN = "inference,metadata,model-config,statistics"
_CLOSED_ENDPOINTS = "model-repository,shared-memory,trace,logging"

CONNECTION_SECONDS = 20.0
"""After this long a gRPC client is told to connect again, and so finds any replica that is new."""

_LOOPBACK = "127.0.0.1"
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Network:
    """The server's addresses and credentials. Making one with a wrong value raises `InputError`."""

    host: str = "127.0.0.1"
    """The address to listen on. A host name is replaced by its numeric address."""
    port: int = 0
    """The gRPC port. For each of the ports, 0 stands for any that is free."""
    http_port: int = 0
    metrics_port: int = 0
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    """With this PEM certificate and its `key`, gRPC and HTTP use TLS."""
    key: Path | None = None
    triton_http_port: int = 0
    """This and the next are Triton's private loopback ports, which `with_free_ports` chooses."""
    triton_metrics_port: int = 0

    def __post_init__(self) -> None:
        # The class is frozen, so its fields can be normalized only through `object`.
        object.__setattr__(self, "host", _numeric_address(self.host))
        if self.token:
            object.__setattr__(self, "token", checked_token(self.token))
        if (self.certificate is None) != (self.key is None):
            raise InputError("--tls-cert and --tls-key go together")
        if self.certificate and self.key:
            _check_certificate(self.certificate, self.key)

    @property
    def url(self) -> str:
        """The `host:port` at which a caller on this machine reaches gRPC."""
        return join_address(_address_to_call(self.host), self.port)

    @property
    def http_url(self) -> str:
        """The URL at which a caller on this machine reaches HTTP."""
        scheme = "https" if self.certificate else "http"
        return f"{scheme}://{join_address(_address_to_call(self.host), self.http_port)}"

    @property
    def triton_http_url(self) -> str:
        """The URL of Triton's own HTTP, which has no TLS and so stays on this machine."""
        return f"http://{join_address(_LOOPBACK, self.triton_http_port)}"

    @property
    def triton_metrics_address(self) -> str:
        return join_address(_LOOPBACK, self.triton_metrics_port)

    def certified_name(self) -> str | None:
        """Find a name that the certificate is valid for, which is seldom the address listened on.

        Raises:
            SetupError: A client would not accept the certificate, as when it has expired.
        """
        if self.certificate is None or self.key is None:
            return None
        details = _verified_certificate(self.certificate, self.key)
        subject = [attribute for part in details["subject"] for attribute in part]
        for kind, value in [*details.get("subjectAltName", ()), *subject]:
            if kind in ("DNS", "IP Address", "commonName"):
                return str(value).replace("*", "any")
        return "localhost"

    @property
    def exposed(self) -> bool:
        """Whether other machines can use the server without a token."""
        return not self.token and not is_loopback(self.host)

    def with_free_ports(self) -> Self:
        """Return a copy with a free port in place of each 0, and check that the others are free.

        The ports are released again, for Triton and the HTTP service to take.

        Raises:
            SetupError: A port is taken, or this process may not listen on it.
        """
        # All stay open until the last is chosen, so that no two can be the same.
        with ExitStack() as listeners:
            port = _reserve_port(listeners, self.host, self.port, "--port")
            http_port = _reserve_port(listeners, self.host, self.http_port, "--http-port")
            metrics_port = _reserve_port(listeners, self.host, self.metrics_port, "--metrics-port")
            return replace(
                self,
                port=port,
                http_port=http_port,
                metrics_port=metrics_port,
                triton_http_port=_reserve_port(listeners, _LOOPBACK, 0, ""),
                triton_metrics_port=_reserve_port(listeners, _LOOPBACK, 0, ""),
            )

    def hold_tritons_ports(self) -> ExitStack:
        """Keep the system from handing Triton's ports to other programs, until the result closes.

        Triton listens only once its models have loaded, and not while it restarts. Meanwhile any
        program that asks for a free port, or opens a connection, could be given one of them. A
        socket that is bound but does not listen prevents that, and still lets Triton listen.
        """
        private = [(_LOOPBACK, self.triton_http_port), (_LOOPBACK, self.triton_metrics_port)]
        with ExitStack() as holders:
            for host, port in [(self.host, self.port), *private]:
                holder = holders.enter_context(socket.socket(address_family(host)))
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                holder.bind((host, port))
            return holders.pop_all()

    def flags(self) -> list[str]:
        """Return the arguments that give `tritonserver` all these settings except the token."""
        flags = [
            f"--grpc-address={_as_grpc_address(self.host)}",
            f"--grpc-port={self.port}",
            f"--http-address={_LOOPBACK}",
            f"--http-port={self.triton_http_port}",
            f"--metrics-address={_LOOPBACK}",
            f"--metrics-port={self.triton_metrics_port}",
            # By default Triton hangs up on a client that pings during a long request.
            "--grpc-http2-min-recv-ping-interval-without-data=5000",
            "--grpc-keepalive-permit-without-calls=true",
            # No --grpc-max-connection-age-grace is given, so that gRPC's default holds: calls that
            # are in flight on an old connection may take as long as they need.
            f"--grpc-max-connection-age={round(1000 * CONNECTION_SECONDS)}",
        ]
        # Triton can't close an endpoint, only demand a secret. No header can hold a line break.
        impossible_secret = f"{secrets.token_hex(16)}\r\n\r\n."
        flags += _demand_header(_CLOSED_ENDPOINTS, "wayra-closed", impossible_secret)
        if self.certificate:
            flags += [
                "--grpc-use-ssl=true",
                f"--grpc-server-cert={self.certificate}",
                f"--grpc-server-key={self.key}",
            ]
        return flags

    def token_flags(self) -> list[str]:
        """Return the arguments that make `tritonserver` demand the token. They contain it."""
        if not self.token:
            return []
        return _demand_header(_ENDPOINTS_THAT_NEED_TOKEN, TOKEN_KEY, self.token)


def _demand_header(endpoints: str, header: str, value: str) -> list[str]:
    rule = f"{endpoints}:{header}={value}"
    return [f"--grpc-restricted-protocol={rule}", f"--http-restricted-api={rule}"]


def _numeric_address(host: str) -> str:
    """Resolve a host name, to IPv4 if possible, so that all three ports have the same address."""
    try:
        candidates = socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(f"--host {host!r} is not an address of this machine: {error}") from None
    # Each candidate begins with its address family, and IPv4's sorts first.
    *_, socket_address = min(candidates)
    return str(socket_address[0])


def _check_certificate(certificate: Path, key: Path) -> None:
    """Raise `InputError` unless the two files load as a certificate and its key."""
    try:
        # Without the empty password, OpenSSL would prompt for that of an encrypted key.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from None


def _verified_certificate(certificate: Path, key: Path) -> Any:
    """Return a certificate's fields. Python has them only after a handshake, here in memory."""
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server_context.load_cert_chain(certificate, key, password="")
        server = server_context.wrap_bio(to_server, to_client, server_side=True)
        client_context = ssl.create_default_context(cafile=certificate)
        client_context.check_hostname = False
        client_context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        client = client_context.wrap_bio(to_client, to_server)
        while True:
            with suppress(ssl.SSLWantReadError):
                client.do_handshake()
                return client.getpeercert()
            with suppress(ssl.SSLWantReadError):
                server.do_handshake()
    except OSError as error:
        raise SetupError(f"the certificate {certificate} is not accepted: {error}") from None


def _reserve_port(listeners: ExitStack, host: str, port: int, option: str) -> int:
    """Listen on a port until `listeners` closes, and return its number. `option` is its flag."""
    try:
        listener = socket.create_server((host, port), family=address_family(host))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"port {port} on {host} is taken; choose another with {option}"
        else:
            message = f"can't listen on {join_address(host, port)}: {error.strerror}"
        raise SetupError(message) from None
    return int(listeners.enter_context(listener).getsockname()[1])


def _address_to_call(host: str) -> str:
    """Return where to connect to a server on this machine that listens on `host`."""
    return _LOOPBACK_OF_WILDCARD.get(host, host)


def _as_grpc_address(host: str) -> str:
    return f"[{host}]" if _is_ipv6(host) else host


def _is_ipv6(address: str) -> bool:
    return ":" in address
