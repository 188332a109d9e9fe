"""Building and loading models in the caller's own process, for `WayraClient.in_process()`.

A `ModelLibrary` knows which models a client has, and builds each only when it is asked to load it.
A `LocalModel` is one of those, ready to score. It is either an `EngineModel`, or a `StudentModel`
for a student, which is a model from `wayra distill`. A student needs no build and no engine, and
only numpy and Numba, so what the other models need is imported when one of them is loaded.

A *served name* is a task, such as `nli`, or a task and a NAME, which is the user's label for one
model: `nli-es`. A `Recipe` lists the models that the user asked for. To *build* one is to turn it
into the files that an engine runs, and a `repository` is a folder of models that are built already.
An NLI model also answers for a *borrowed* grounding name, such as `grounding-es`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from wayra.protocol import names
from wayra.protocol.errors import InputError, SetupError
from wayra.protocol.info import ModelInfo
from wayra.protocol.log import log
from wayra_core import engines, hardware
from wayra_core.arrays import Tensors
from wayra_core.building import student
from wayra_core.building.recipe import Recipe
from wayra_core.local.student_model import StudentModel
from wayra_core.manifest import Manifest, ModelSpec, student_files

_ENGINES = ("cuda", "cpu")
"""The engines that run in process, best first."""


class LocalModel(Protocol):
    """One model, loaded in this process for one task. Threads may share it."""

    engine: str
    dtype: str
    spec: ModelSpec
    info: ModelInfo

    def run(self, request: Tensors, check_cancelled: Callable[[], None]) -> Tensors:
        """Score a request. `check_cancelled` is called as the work goes on, and may raise."""


class ModelLibrary:
    """The models that a recipe asks for, or that a built folder holds.

    Attributes:
        models: The served names that have a model of their own.
        named: The served names of the models that the user chose. The rest are tasks' defaults.
        students: The served names whose models are students on this machine.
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
            self.students = [model for model, spec in manifest.models.items() if spec.is_student]
        else:
            recipe.check()
            self._engine = recipe.engine
            own_checkpoints = recipe.chosen
            self.named = [model for model in own_checkpoints if model in recipe.models]
            self.students = recipe.students
        if not self.names_only_students:
            self._check_engine_runs_in_process()
        self.models = list(own_checkpoints)
        self.owners = {
            name: owner
            for name, owner in names.owners(self.models).items()
            if names.task_of(name) not in recipe.omitted
        }
        self.aliases = names.aliases([*self.models, *names.borrowed(self.models)])
        self.checkpoints = {name: own_checkpoints[owner] for name, owner in self.owners.items()}

    @property
    def names_only_students(self) -> bool:
        """Whether the user named students and no other model. Only defaults then need an engine."""
        return bool(self.named) and self.named == self.students

    def engines(self) -> list[str]:
        """List the engines to try, best first. Raise if the one that was asked for can't run."""
        self._check_engine_runs_in_process()
        if self._engine != "auto":
            if reason := engines.named(self._engine).unavailable_reason():
                raise SetupError(f"engine {self._engine} can't run here: {reason}")
            return [self._engine]
        if reason := engines.named("cuda").unavailable_reason():
            if hardware.gpu() is not None:
                log.warning(f"SKIPPING engine cuda: {reason}")
            return ["cpu"]
        return list(_ENGINES)

    def load(self, served_name: str, engine: str) -> LocalModel:
        """Load a model, after building it into the cache if it needs that and is not there."""
        owner, task = self.owners[served_name], names.task_of(served_name)
        if self._repository:
            spec = Manifest.load(self._repository).models[owner]
            if spec.is_student:
                return StudentModel(student_files(self._repository, owner), task, spec)
            return _load_built(self._repository, served_name)
        job = self._recipe.job(owner, engine)
        if job.source.student:
            return StudentModel(job.source.folder, task, student.describe(job))
        from wayra_core.building import cache

        return _load_built(cache.build_if_missing(job), task)  # the cache knows no NAMEs

    def _check_engine_runs_in_process(self) -> None:
        if self._engine not in ("auto", *_ENGINES):
            raise InputError(
                f"only the engines cuda and cpu run in process, and not {self._engine!r}; a "
                "TensorRT plan needs a server"
            )


def _load_built(repository: Path, served_name: str) -> LocalModel:
    from wayra_core.local.engine_model import EngineModel

    return EngineModel(repository, served_name)
