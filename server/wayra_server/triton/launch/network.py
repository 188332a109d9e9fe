"""Says where the server listens and who may use it, and turns that into Triton's flags.

`wayra serve` makes a `Network` from its options. Triton listens on three ports: one for gRPC,
which Wayra's clients use, one for HTTP, and one for Prometheus metrics. If there is a token,
callers need it for all but health checks and metrics. Triton's administrative endpoints are closed
to everyone.
"""

import errno
import secrets
import socket
import ssl
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from wayra.protocol.access import TOKEN_KEY, checked_token, is_loopback, join_address
from wayra.protocol.errors import InputError, SetupError

# These are Triton's names for groups of its endpoints.
_ENDPOINTS_THAT_NEED_TOKEN = "inference,metadata,model-config,statistics"
_CLOSED_ENDPOINTS = "model-repository,shared-memory,trace,logging"

_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Network:
    """The server's addresses and credentials. Making one with a wrong value raises `InputError`."""

    host: str = "127.0.0.1"
    """The address to listen on. A host name is replaced by its numeric address."""
    port: int = 0
    """The gRPC port. For each of the three ports, 0 stands for any that is free."""
    http_port: int = 0
    metrics_port: int = 0
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    """With this PEM certificate and its `key`, gRPC uses TLS."""
    key: Path | None = None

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
    def http_host(self) -> str:
        """The address that HTTP listens on.

        Triton's HTTP has no TLS, so if the user asked for TLS, HTTP stays on this machine.
        """
        if self.certificate and not is_loopback(self.host):
            return "127.0.0.1"
        return self.host

    @property
    def url(self) -> str:
        """The `host:port` at which a caller on this machine reaches gRPC."""
        return join_address(_address_to_call(self.host), self.port)

    @property
    def http_url(self) -> str:
        """The URL at which a caller on this machine reaches HTTP."""
        return f"http://{join_address(_address_to_call(self.http_host), self.http_port)}"

    @property
    def exposed(self) -> bool:
        """Whether other machines can use the server without a token."""
        return not self.token and not is_loopback(self.host)

    def with_free_ports(self) -> Self:
        """Return a copy with a free port in place of each 0, and check that the others are free.

        The ports are released again, for Triton to take.

        Raises:
            SetupError: A port is taken, or this process may not listen on it.
        """
        # All three stay open until the last is chosen, so that no two can be the same.
        with ExitStack() as listeners:
            port = _reserve_port(listeners, self.host, self.port, "--port")
            http_port = _reserve_port(listeners, self.http_host, self.http_port, "--http-port")
            metrics_port = _reserve_port(listeners, self.host, self.metrics_port, "--metrics-port")
        return replace(self, port=port, http_port=http_port, metrics_port=metrics_port)

    def flags(self) -> list[str]:
        """Return the arguments that give `tritonserver` all these settings except the token."""
        flags = [
            f"--grpc-address={_as_grpc_address(self.host)}",
            f"--grpc-port={self.port}",
            f"--http-address={_as_http_address(self.http_host)}",
            f"--http-port={self.http_port}",
            f"--metrics-address={_as_http_address(self.host)}",
            f"--metrics-port={self.metrics_port}",
            # By default Triton hangs up on a client that pings during a long request.
            "--grpc-http2-min-recv-ping-interval-without-data=5000",
            "--grpc-keepalive-permit-without-calls=true",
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
    """Resolve a host name, to IPv4 if possible, since Triton's HTTP server takes only numbers."""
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


def _reserve_port(listeners: ExitStack, host: str, port: int, option: str) -> int:
    """Listen on a port until `listeners` closes, and return its number. `option` is its flag."""
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        listener = listeners.enter_context(socket.create_server((host, port), family=family))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"port {port} on {host} is taken; choose another with {option}"
        else:
            message = f"can't listen on {join_address(host, port)}: {error.strerror}"
        raise SetupError(message) from None
    return int(listener.getsockname()[1])


def _address_to_call(host: str) -> str:
    """Return where to connect to a server on this machine that listens on `host`."""
    return _LOOPBACK_OF_WILDCARD.get(host, host)


def _as_grpc_address(host: str) -> str:
    return f"[{host}]" if _is_ipv6(host) else host


def _as_http_address(host: str) -> str:
    return f"ipv6:{host}" if _is_ipv6(host) else host


def _is_ipv6(address: str) -> bool:
    return ":" in address
