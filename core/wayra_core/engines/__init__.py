"""The engines, which run a model on packed tokens: `cpu`, `cuda` and `tensorrt`.

Each is a package here with the functions of `EngineModule`, except that `tensorrt` has no `load`.
An engine imports its libraries only when it is used, since importing them takes most of a start's
time.

*Packed* tokens are sequences laid end to end, with no padding. The *forward model* is the neural
network alone, without its tokenizer. Its `ModelSpec` is what a build records of it.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine

if TYPE_CHECKING:
    from wayra_core.models.heads import PackedModel


class EngineModule(Protocol):
    """The functions that an engine's package has."""

    def unavailable_reason(self) -> str | None:
        """Say why the engine can't run on this machine, if that can be told before trying."""

    def save(self, model: "PackedModel", dtype: str, folder: Path) -> ModelSpec:
        """Write the forward model's files, and return its spec with the runtime and the shapes."""

    def load(
        self, folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
    ) -> Engine:
        """Load what `save` wrote. `tensorrt` has no such function, since Triton runs its plans.

        The engine calls `progress` during a long pass, to show that it has not hung.
        """


def named(engine: str) -> EngineModule:
    """Import the package of the engine with this name."""
    return import_module(f"{__name__}.{engine}")
