"""What runs a model on packed tokens. Each engine is a package here, with the parts of `Module`.

Each imports its libraries only when it is used, since that is most of a start's time.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine

if TYPE_CHECKING:
    from wayra_core.models import Model


class Module(Protocol):
    def unavailable_reason(self) -> str | None:
        """Why it can't be served on this machine, if that can be told before trying."""

    def save(self, model: "Model", dtype: str, folder: Path) -> ModelSpec:
        """Write the forward model's files. Returns its spec with the runtime and shapes."""

    def load(
        self, folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
    ) -> Engine:
        """For the Python stages. An engine that has a Triton backend of its own needs none."""


def named(engine: str) -> Module:
    return import_module(f"{__name__}.{engine}")
