"""Perplexity, classifiers, NLI and grounding at volume, in your process or from a server."""

# This module gathers the public names: the two clients, their results and their errors. NLI
# (natural language inference) tells whether one text entails another, and grounding tells whether
# sources support an answer. The docstring above is also the description in `wayra --help`.

from importlib import import_module
from typing import TYPE_CHECKING

from wayra.protocol.batch_result import BatchResult
from wayra.protocol.classify import Classification, Rank
from wayra.protocol.constants import VERSION
from wayra.protocol.errors import (
    AuthenticationError,
    DeadlineError,
    InputError,
    ModelMismatchError,
    OverloadedError,
    ServerError,
    SetupError,
    UnavailableError,
    UnscorableError,
    WayraError,
)
from wayra.protocol.grounding import Claim, Evidence, Grounding
from wayra.protocol.info import Limits, ModelInfo, ServerInfo
from wayra.protocol.nli import Conflict, Entailment
from wayra.protocol.perplexity import Score, Token

__version__ = VERSION

if TYPE_CHECKING:
    from wayra._client import AsyncWayraClient, WayraClient
else:

    def __getattr__(name):
        # The clients are imported on first use, because the server's many stage processes import
        # this package too, and have no use for gRPC.
        if name not in ("WayraClient", "AsyncWayraClient"):
            raise AttributeError(f"module 'wayra' has no attribute {name!r}")
        return getattr(import_module("wayra._client"), name)

    def __dir__():
        return [*globals(), "AsyncWayraClient", "WayraClient"]


__all__ = [
    "AsyncWayraClient",
    "AuthenticationError",
    "BatchResult",
    "Claim",
    "Classification",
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
    "Rank",
    "Score",
    "ServerError",
    "ServerInfo",
    "SetupError",
    "Token",
    "UnavailableError",
    "UnscorableError",
    "WayraClient",
    "WayraError",
]
