"""Where a server and its replicas are, and how a gRPC channel to them is opened."""

import json
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import grpc

from wayra.protocol.access import TOKEN_KEY, checked_token, is_loopback, join_address
from wayra.protocol.errors import InputError, UnavailableError

_DEFAULT_PORT = 8001
_CHANNEL_OPTIONS: dict[str, int | str] = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    "grpc.lb_policy_name": "round_robin",
    # gRPC's own back-off grows to two minutes, far longer than a restart takes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 2000,
    # Pings find a host that vanished without closing its connections.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 20_000,
    # Newer releases of gRPC time every ping by this instead, which is a minute by default.
    "grpc.http2.ping_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
}
_ONE_RANDOM_ADDRESS = json.dumps(
    {"loadBalancingConfig": [{"pick_first": {"shuffleAddressList": True}}]}
)


@dataclass(frozen=True)
class Endpoint:
    """Everything that is needed to connect to a server."""

    addresses: tuple[tuple[str, int], ...]
    """The host and port of each replica."""
    token: str | None = field(repr=False)
    tls: bool
    authority_certificates: bytes | None = field(repr=False)
    """The PEM certificates to trust, or None for the usual authorities."""
    certified_name: str | None = None
    """The name that the server's certificate must have, if it is not the first host."""
    id_prefix: str = ""
    """What each request's id begins with. It is empty for a user's client.

    Until a server has passed its self-check, it admits only requests with its launcher's prefix.
    """

    @classmethod
    def parse(
        cls, url: str | Sequence[str] | None, token: str | None, tls: bool | str | os.PathLike[str]
    ) -> Self:
        """Read a client's arguments, with `$WAYRA_URL` and `$WAYRA_TOKEN` as their defaults."""
        if url is None:
            url = os.environ.get("WAYRA_URL") or f"localhost:{_DEFAULT_PORT}"
        urls = url.split(",") if isinstance(url, str) else url
        urls = [replica.strip() for replica in urls]
        if not urls:
            raise InputError("url is an empty list; give at least one host:port")
        try:
            certificates = None if isinstance(tls, bool) else Path(tls).read_bytes()
        except OSError as error:
            raise InputError(f"can't read the TLS certificate {tls}: {error.strerror}") from None
        token = token or os.environ.get("WAYRA_TOKEN")
        return cls(
            addresses=tuple(map(_parse_address, urls)),
            token=checked_token(token) if token else None,
            tls=bool(tls) or any(replica.startswith(("https://", "grpcs://")) for replica in urls),
            authority_certificates=certificates,
        )

    def __str__(self) -> str:
        return ",".join(join_address(*address) for address in self.addresses)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers for every request: the token, under the prefix that Triton wants."""
        return ((f"triton-grpc-protocol-{TOKEN_KEY}", self.token),) if self.token else ()

    def open(self, api: Any, to_one_replica: bool = False) -> Any:
        """Open a channel with `grpc` or `grpc.aio`. It connects at its first call.

        Its calls take turns among all the addresses, or with `to_one_replica` go to a random one.
        """
        options = dict(_CHANNEL_OPTIONS)
        if to_one_replica:
            options["grpc.service_config"] = _ONE_RANDOM_ADDRESS
        if all(is_loopback(host) for host, _ in self.addresses):
            options["grpc.enable_http_proxy"] = 0
        if len(self.addresses) == 1:
            target = f"dns:///{self}"
        else:
            # gRPC balances over a list of numeric addresses only, and checks one name for TLS.
            target = "ipv6:" + ",".join(_resolve_as_ipv6(*address) for address in self.addresses)
            options["grpc.default_authority"] = join_address(*self.addresses[0])
        if self.certified_name:
            options["grpc.ssl_target_name_override"] = self.certified_name
        if not self.tls:
            return api.insecure_channel(target, options=list(options.items()))
        credentials = grpc.ssl_channel_credentials(self.authority_certificates)
        return api.secure_channel(target, credentials, options=list(options.items()))


def _parse_address(url: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        if parts.hostname and parts.path in ("", "/"):
            return parts.hostname, parts.port or _DEFAULT_PORT
    except ValueError:
        pass
    raise InputError(f"{url!r} is not a server address; write host:port, such as localhost:8001")


def _resolve_as_ipv6(host: str, port: int) -> str:
    """Look a host up. An IPv4 address is written as IPv6, since gRPC's list has one family."""
    try:
        candidates = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise UnavailableError(f"can't resolve {host}: {error.strerror}") from None
    family, *_, address = min(candidates)  # IPv4 sorts first, and the server binds it by default
    if family == socket.AF_INET:
        return join_address(f"::ffff:{address[0]}", port)
    return join_address(str(address[0]), port)
