"""What runs a model on packed tokens. Each engine is a package here, with the parts of `Module`.

Each imports its libraries only when it is used, since that is most of a start's time.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wayra.protocol.constants import ENGINES
from wayra.protocol.log import log
from wayra_server.manifest import Manifest, ModelSpec
from wayra_server.packed import Engine

if TYPE_CHECKING:
    from wayra_server.models import Model


class Module(Protocol):
    def obstacle(self) -> str | None:
        """Why it can't be served on this machine, if that can be told before trying."""

    def save(self, model: "Model", dtype: str, folder: Path) -> ModelSpec:
        """Write the forward model's files. Returns its spec with the runtime and shapes."""

    def load(
        self, folder: Path, spec: ModelSpec, dtype: str, device: str, progress: Callable[[], None]
    ) -> Engine:
        """For the Python stages. An engine that has a Triton backend of its own needs none."""


def named(engine: str) -> Module:
    return import_module(f"{__name__}.{engine}")


def usable() -> Iterator[str]:
    for engine in ENGINES:
        if reason := named(engine).obstacle():
            log.warning(f"SKIPPING engine {engine}: {reason}")
        else:
            yield engine


def choice(served: Manifest) -> str | None:
    """What to tell a user for whom `auto` chose between two GPU engines."""
    chosen = served.engine
    if any(each.padded for each in served.models.values()):  # only one runs an estimator
        return None
    later = ENGINES[ENGINES.index(chosen) + 1 :]
    other = next((each for each in later if each != "cpu" and not named(each).obstacle()), None)
    return other and (
        f"chose engine {chosen}; {other} can run here too, and may be faster. To compare them, run "
        "your own job without --url, such as `wayra score FILE --model MODEL`, "
        f"with `--sample 20000 --engine {chosen} -o {chosen}/`, and then with "
        f"`--sample 20000 --engine {other} -o {other}/`: each prints its rate"
    )
