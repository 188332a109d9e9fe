"""Perplexity and NLI scores from a Wayra server."""

from importlib import import_module
from typing import TYPE_CHECKING

from wayra.protocol.errors import (
    AuthenticationError,
    DeadlineError,
    InputError,
    ModelMismatchError,
    OverloadedError,
    ServerError,
    SetupError,
    UnavailableError,
    WayraError,
)
from wayra.protocol.results import (
    Claim,
    Conflict,
    Entailment,
    Evidence,
    Grounding,
    Limits,
    ModelInfo,
    Score,
    ServerInfo,
    Token,
)

if TYPE_CHECKING:
    from wayra._async_client import AsyncWayraClient
    from wayra._client import WayraClient
else:

    def __getattr__(name):
        # The server's many stage processes import this package too, and have no use for gRPC.
        modules = {"WayraClient": "_client", "AsyncWayraClient": "_async_client"}
        if name not in modules:
            raise AttributeError(f"module 'wayra' has no attribute {name!r}")
        return getattr(import_module(f"wayra.{modules[name]}"), name)

    def __dir__():
        return [*globals(), "AsyncWayraClient", "WayraClient"]


__all__ = [
    "AsyncWayraClient",
    "AuthenticationError",
    "Claim",
    "Conflict",
    "DeadlineError",
    "Entailment",
    "Evidence",
    "Grounding",
    "InputError",
    "Limits",
    "ModelInfo",
    "ModelMismatchError",
    "OverloadedError",
    "Score",
    "ServerError",
    "ServerInfo",
    "SetupError",
    "Token",
    "UnavailableError",
    "WayraClient",
    "WayraError",
]
