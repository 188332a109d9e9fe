"""`EngineModel`: a built model in the caller's process, with its `Runner` and its engine."""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from wayra_core import engines
from wayra_core.arrays import Tensors
from wayra_core.describe import describe_model
from wayra_core.manifest import Manifest, ModelSpec, files_of
from wayra_core.pipeline import tokens
from wayra_core.pipeline.forward import EngineForward
from wayra_core.runner import Runner

_DEVICES = {"cuda": "cuda:0", "cpu": "cpu"}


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


class EngineModel:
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
