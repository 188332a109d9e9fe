"""The exceptions that Wayra raises.

Each class has a `code`, which a program can rely on where the wording of a message may change.
`error_codes.py` carries that code from a server to its caller. The classes up to `SetupError` are
public. The later ones tell the client how to recover, and users catch them as their base classes.

A stage is one step of scoring on the server, such as tokenizing, and an ensemble is a chain of
stages. The sliced route is the server's other way to score, which cuts a large request up.
"""

from collections.abc import Sequence
from typing import ClassVar


class WayraError(Exception):
    """The base of every error that Wayra raises."""

    code: ClassVar[str] = "error"


class InputError(WayraError, ValueError, TypeError):
    """A text, pair, file or option can't be used. The call is never retried.

    Attributes:
        reason: What is wrong, without the index.
        index: The position in the call of the item to blame, or None if no one item is.
    """

    code = "invalid_input"

    def __init__(self, reason: str, index: int | None = None) -> None:
        super().__init__(reason, index)
        self.reason = reason
        self.index = index

    def __str__(self) -> str:
        return self.reason if self.index is None else f"index {self.index}: {self.reason}"


class AuthenticationError(WayraError):
    """The server wants a token, or refused the one that was sent. The call is never retried."""

    code = "unauthenticated"


class UnavailableError(WayraError):
    """No server answered, or the server did not come back before the deadline."""

    code = "unavailable"


class OverloadedError(WayraError):
    """The server's queue stayed full until the deadline."""

    code = "overloaded"


class DeadlineError(WayraError, TimeoutError):
    """The server took the request, but did not answer in time."""

    code = "deadline_exceeded"


class ModelMismatchError(WayraError):
    """An answer came from another model than this client's earlier answers did."""

    code = "model_mismatch"


class ServerError(WayraError):
    """No result could be produced, and trying again would not help."""

    code = "internal"


class UnscorableError(InputError, ServerError):
    """The model's arithmetic overflows on one item, which is the fault of both item and model."""

    code = "unscorable"


class SetupError(WayraError):
    """A model could not be built or loaded, or a server could not be started."""

    code = "setup_failed"


class RequestTooLargeError(InputError):
    """The request does not fit one pass of the model. The sliced route will take it."""

    code = "too_large"


class StageInputError(InputError):
    """An inner stage of an ensemble was given tensors that no earlier stage would make."""

    code = "invalid_stage_input"


class RestartingError(UnavailableError):
    """The server is there, but it is starting, stopping, or has a stage down."""

    code = "restarting"


class UnknownModelError(ServerError):
    """The model that the call names is not served."""

    code = "unknown_model"


class WrongModelError(ServerError):
    """The model is served, but can't do what the call asks, such as reranking."""

    code = "wrong_model"


class NotFiniteError(ServerError):
    """The model gave NaN or infinity for some of a request.

    Attributes:
        reason: What happened, without the indices.
        indices: The positions in the request of the items to blame. It is empty until each item
            has been run alone, since an overflow spreads to the items beside it.
    """

    code = "not_finite"

    def __init__(self, reason: str, indices: Sequence[int] = ()) -> None:
        super().__init__(reason, indices)
        self.reason = reason
        self.indices = list(indices)

    def __str__(self) -> str:
        if not self.indices:
            return self.reason
        return f"{self.reason}; the items at fault are {self.indices}"
