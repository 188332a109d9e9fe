"""What `wayra serve` tells the HTTP service."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tls:
    """The paths of the server's PEM files, and a name that the certificate is valid for."""

    certificate: str
    key: str
    certified_name: str
    trusted_copy: str
    """A copy of the certificate as Triton read it, which a renewal of the original leaves alone."""


@dataclass(frozen=True)
class Settings:
    """A worker reads this as JSON from its standard input, so the token is in no process list."""

    host: str
    port: int
    metrics_port: int
    grpc_url: str
    """Triton's gRPC address, at which the worker has texts scored."""
    triton_http_url: str
    """Triton's private HTTP address, to which its own routes are passed."""
    triton_metrics_address: str
    token: str | None = field(repr=False)
    tls: Tls | None
