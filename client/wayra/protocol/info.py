"""What a server says of itself. Fields may be added, so read them by name."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """One served model. Scores with equal fingerprints are comparable."""

    name: str
    revision: str
    fingerprint: str
    architecture: str
    estimator: bool
    window: int
    labels: list[str]
    """The checkpoint's classes in its own order, which is not that of the public tensors."""
    batch_bytes: int
    """How much text to put in one request, for speed."""
    student: bool = False
    """Whether `wayra distill` made it. Its `window` then counts blocks of 64 bytes."""
    format: str | None = None
    """How a checker is given its input."""
    shares_contexts: bool = False
    """Whether it reads a context once for neighbouring texts that have the same one."""

    def __setstate__(self, state: list[Any]) -> None:
        """A pickle of release 1 lacks the last fields."""
        self.__init__(*state)  # type: ignore[misc]


@dataclass(frozen=True, slots=True)
class Limits:
    """What the server refuses beyond."""

    text_bytes: int
    request_texts: int
    request_bytes: int
    request_tokens: int
    queue_length: int


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """What a server runs. `models` has `TASK` for each default, and `TASK-NAME` for each name."""

    version: str
    engine: str
    dtype: str
    models: dict[str, ModelInfo]
    limits: Limits
