"""Where the server listens, and who may do what."""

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

_NEED_TOKEN = "inference,metadata,model-config,statistics"
_CLOSED = "model-repository,shared-memory,trace,logging"


@dataclass(frozen=True)
class Network:
    host: str = "127.0.0.1"
    port: int = 0
    http_port: int = 0
    metrics_port: int = 0
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        try:  # Triton's HTTP server takes numbers only; of a name's addresses, IPv4 sorts first
            *_, address = min(socket.getaddrinfo(self.host.strip("[]"), 0, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"--host {self.host!r} is not an address of this machine: {error}"
            ) from None
        object.__setattr__(self, "host", address[0])
        if self.token:
            object.__setattr__(self, "token", checked_token(self.token))
        if (self.certificate is None) != (self.key is None):
            raise InputError("--tls-cert and --tls-key go together")
        if self.certificate:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                    self.certificate, self.key, ""
                )
            except OSError as error:
                raise InputError(
                    f"{self.certificate} and {self.key} are not a PEM certificate and its "
                    f"unencrypted key: {error}"
                ) from None

    @property
    def http_host(self) -> str:
        """Triton's HTTP has no TLS, so where that is asked for it stays on the machine."""
        return "127.0.0.1" if self.certificate and not is_loopback(self.host) else self.host

    @property
    def url(self) -> str:
        """For callers on this machine."""
        return join_address(_reachable(self.host), self.port)

    @property
    def http_url(self) -> str:
        return f"http://{join_address(_reachable(self.http_host), self.http_port)}"

    @property
    def exposed(self) -> bool:
        return not self.token and not is_loopback(self.host)

    def bound(self) -> Self:
        """The same with free ports in place of zeros, having checked that the others are free."""
        hosts = {"port": self.host, "http_port": self.http_host, "metrics_port": self.host}
        with ExitStack() as held:
            ports = {}
            for name, host in hosts.items():
                port, flag = getattr(self, name), "--" + name.replace("_", "-")
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                try:
                    listener = held.enter_context(socket.create_server((host, port), family=family))
                except OSError as error:
                    taken = f"port {port} on {host} is taken; choose another with {flag}"
                    other = f"can't listen on {join_address(host, port)}: {error.strerror}"
                    raise SetupError(taken if error.errno == errno.EADDRINUSE else other) from None
                ports[name] = listener.getsockname()[1]
        return replace(self, **ports)

    def flags(self) -> list[str]:
        grpc_host = f"[{self.host}]" if ":" in self.host else self.host
        flags = [
            f"--grpc-address={grpc_host}",
            f"--grpc-port={self.port}",
            f"--http-address={_for_http(self.http_host)}",
            f"--http-port={self.http_port}",
            f"--metrics-address={_for_http(self.host)}",
            f"--metrics-port={self.metrics_port}",
            # By default Triton hangs up on a client that pings during a long request.
            "--grpc-http2-min-recv-ping-interval-without-data=5000",
            "--grpc-keepalive-permit-without-calls=true",
        ]
        # Triton can't close an endpoint, only ask for a secret: here, one that no header can hold.
        rules = [f"{_CLOSED}:wayra-closed={secrets.token_hex(16)}\r\n\r\n."]
        if self.token:
            rules.append(f"{_NEED_TOKEN}:{TOKEN_KEY}={self.token}")
        for rule in rules:
            flags += [f"--grpc-restricted-protocol={rule}", f"--http-restricted-api={rule}"]
        if self.certificate:
            flags += [
                "--grpc-use-ssl=true",
                f"--grpc-server-cert={self.certificate}",
                f"--grpc-server-key={self.key}",
            ]
        return flags


def _for_http(host: str) -> str:
    return f"ipv6:{host}" if ":" in host else host


def _reachable(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
