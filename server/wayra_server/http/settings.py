"""What `wayra serve` tells the HTTP service.

The service answers JSON requests, in processes called *workers*, by calling Triton behind it.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tls:
    """The paths of the server's PEM files, and a name that the certificate is valid for."""

    certificate: str
    key: str
    certified_name: str
    """The name that a worker expects in the certificate when it connects to Triton."""
    trusted_copy: str
    """A copy of the certificate as Triton read it, which a renewal of the original leaves alone."""


@dataclass(frozen=True)
class Settings:
    """The addresses and the credentials of the HTTP service.

    A worker reads this as JSON from its standard input, so the token is in no process list.
    """

    host: str
    port: int
    """The public port on which the workers take requests."""
    metrics_port: int
    """The public port that serves Triton's metrics together with the workers'."""
    grpc_url: str
    """Triton's gRPC address, at which the worker has texts scored."""
    triton_http_url: str
    """Triton's private HTTP address, to which its own routes are passed."""
    triton_metrics_address: str
    """The private `host:port` from which Triton's own metrics are fetched."""
    token: str | None = field(repr=False)
    """The secret that callers must send, or None if they need none."""
    tls: Tls | None
