"""Perplexity and NLI scores from a Wayra server."""

from wayra._async_client import AsyncWayraClient
from wayra._client import WayraClient
from wayra._errors import (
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
from wayra._results import (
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
