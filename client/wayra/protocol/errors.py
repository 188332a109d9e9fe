"""The exception tree."""


class WayraError(Exception):
    """Base of every error that Wayra raises."""


class InputError(WayraError, ValueError, TypeError):
    """A text, pair, file or option can't be used. Never retried.

    `index` is the place of the offending item in the call, when one item is to blame.
    """

    def __init__(self, reason: str, index: int | None = None) -> None:
        super().__init__(reason, index)
        self.reason = reason
        self.index = index

    def __str__(self) -> str:
        return self.reason if self.index is None else f"index {self.index}: {self.reason}"


class AuthenticationError(WayraError):
    """The server wants a token, or another one. Never retried."""


class UnavailableError(WayraError):
    """No server answered, or it did not come back before the deadline."""


class OverloadedError(WayraError):
    """The server's queue stayed full until the deadline."""


class DeadlineError(WayraError, TimeoutError):
    """The server took the request but did not answer in time."""


class ModelMismatchError(WayraError):
    """An answer came from another model than this client's earlier answers."""


class ServerError(WayraError):
    """The server could not produce a result, and trying again would not help."""


class UnscorableError(InputError, ServerError):
    """The model's arithmetic overflows on this item, which is the fault of both."""


class SetupError(WayraError):
    """A model could not be built, or a server could not be started."""
