"""Building and loading models in the caller's own process, for `WayraClient.in_process()`.

A `ModelLibrary` knows which models a client has, and builds each only when it is asked to load it.
A `LocalModel` is one of those, ready to score: a `Runner` for the task's steps, and an engine.

A *served name* is a task, such as `nli`, or a task and a NAME, which is the user's label for one
model: `nli-es`. A `Recipe` lists the models that the user asked for. To *build* one is to turn it
into the files that an engine runs, and a `repository` is a folder of models that are built already.
An NLI model also answers for a *borrowed* grounding name, such as `grounding-es`.
"""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from wayra.protocol import names
from wayra.protocol.errors import InputError, SetupError
from wayra.protocol.log import log
from wayra_core import engines, hardware
from wayra_core.arrays import Tensors
from wayra_core.building import cache
from wayra_core.building.recipe import Recipe
from wayra_core.describe import describe_model
from wayra_core.manifest import Manifest, ModelSpec, files_of
from wayra_core.pipeline import tokens
from wayra_core.pipeline.forward import EngineForward
from wayra_core.runner import Runner

_DEVICES = {"cuda": "cuda:0", "cpu": "cpu"}
"""The engines that run in process, best first, each with its device."""


class _SharedEngine:
    """A loaded forward model. Threads take turns to start a pass, and then wait side by side."""

    def __init__(self, folder: Path, spec: ModelSpec, engine: str, dtype: str) -> None:
        loaded = engines.named(engine).load(folder, spec, dtype, _DEVICES[engine], lambda: None)
        self._forward = EngineForward(spec, loaded)
        self._lock = threading.Lock()

    def run(self, rows: Tensors, check_cancelled: Callable[[], None]) -> Tensors:
        """Run the model once on its `[rows, width]` inputs, and return its output by name."""
        with self._lock:
            check_cancelled()
            wait = self._forward.start([rows])
        return wait()[0]


_shared_engines: weakref.WeakValueDictionary[str, _SharedEngine] = weakref.WeakValueDictionary()
"""The engines in use, by build. Copies of a client, and tasks with one model, share the weights."""
_engines_of_parent: list[_SharedEngine] = []


def _retire_engines_after_fork() -> None:
    """A forked child lacks its engines' threads, so using or even freeing one would hang."""
    _engines_of_parent.extend(_shared_engines.values())
    _shared_engines.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_retire_engines_after_fork)


class LocalModel:
    """One model of a built folder, loaded in this process for one task. Threads may share it."""

    def __init__(self, repository: Path, model: str) -> None:
        manifest = Manifest.load(repository)
        self.engine = manifest.engine
        self.dtype = manifest.dtype
        self.spec = manifest.spec(model)
        self.info = describe_model(model, self.spec, self.engine)
        self._runner = Runner(repository, manifest, model)
        folder = files_of(repository, manifest.owner(model), "forward")
        key = f"{folder.resolve()} {self.spec.build}"
        engine = _shared_engines.get(key)
        if engine is None:
            engine = _SharedEngine(folder, self.spec, self.engine, self.dtype)
            _shared_engines[key] = engine
        self._engine = engine

    def run(self, request: Tensors, check_cancelled: Callable[[], None]) -> Tensors:
        """Score a request. `check_cancelled` is called as the work goes on, and may raise."""
        context = tokens.cancellation_check.set(check_cancelled)
        try:
            return self._runner.run_chunked(
                request, lambda rows: self._engine.run(rows, check_cancelled)
            )
        finally:
            tokens.cancellation_check.reset(context)


class ModelLibrary:
    """The models that a recipe asks for, or that a built folder holds.

    Attributes:
        models: The served names that have a model of their own.
        named: The served names of the models that the user chose. The rest are tasks' defaults.
        owners: For every name that can be called, the one of `models` that answers for it.
        aliases: For each task whose default model has a NAME, that model's served name.
        checkpoints: For every name that can be called, the hub name or folder behind it.
    """

    def __init__(self, recipe: Recipe, repository: Path | None) -> None:
        self._recipe = recipe
        self._repository = repository.absolute() if repository else None
        if repository:
            manifest = recipe.select_from(repository)
            self._engine = manifest.engine
            own_checkpoints = {model: spec.name for model, spec in manifest.models.items()}
            self.named = list(own_checkpoints)
        else:
            recipe.check()
            self._engine = recipe.engine
            own_checkpoints = recipe.chosen
            self.named = [model for model in own_checkpoints if model in recipe.models]
        if self._engine not in ("auto", *_DEVICES):
            raise InputError(
                f"only the engines cuda and cpu run in process, and not {self._engine!r}; a "
                "TensorRT plan needs a server"
            )
        self.models = list(own_checkpoints)
        self.owners = {
            name: owner
            for name, owner in names.owners(self.models).items()
            if names.task_of(name) not in recipe.omitted
        }
        self.aliases = names.aliases([*self.models, *names.borrowed(self.models)])
        self.checkpoints = {name: own_checkpoints[owner] for name, owner in self.owners.items()}

    def engines(self) -> list[str]:
        """List the engines to try, best first. Raise if the one that was asked for can't run."""
        if self._engine != "auto":
            if reason := engines.named(self._engine).unavailable_reason():
                raise SetupError(f"engine {self._engine} can't run here: {reason}")
            return [self._engine]
        if reason := engines.named("cuda").unavailable_reason():
            if hardware.gpu() is not None:
                log.warning(f"SKIPPING engine cuda: {reason}")
            return ["cpu"]
        return list(_DEVICES)

    def load(self, served_name: str, engine: str) -> LocalModel:
        """Load a model, after building it into the cache if it is not there."""
        if self._repository:
            return LocalModel(self._repository, served_name)
        folder = cache.build_if_missing(self._recipe.job(self.owners[served_name], engine))
        return LocalModel(folder, names.task_of(served_name))  # the cache knows no NAMEs
