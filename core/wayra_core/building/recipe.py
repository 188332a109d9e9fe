"""`Recipe`: which models the user asked for, and with which options they are to be built.

It comes from the flags of `wayra serve` and `wayra build`, or from the arguments of `in_process()`.
Models are keyed by their served names: `TASK`, or `TASK-NAME` for one that was given a NAME.

A NAME is the user's own short label for a model: `--nli es=MODEL` is served as `nli-es`. A task's
*default* model is its one without a NAME, or else its first. Its *usual* model is the one that
Wayra picks if the user gives none, which not every task has. A *window* is the most tokens that a
model reads at once.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import DIRECT
from wayra.protocol.errors import InputError, SetupError
from wayra.protocol.grounding import FORMATS
from wayra.protocol.log import log
from wayra_core.building import sources
from wayra_core.building.job import BuildJob
from wayra_core.manifest import Manifest, Profile, stage_names, student_stage
from wayra_core.students.format import is_student_folder

T = TypeVar("T")


@dataclass(frozen=True)
class Recipe:
    """The models and their options, before any file has been looked for.

    In `labels`, `profiles` and `formats`, the key `TASK` also stands for the task's default model.
    """

    models: dict[str, str] = field(default_factory=dict)
    """The hub name or folder of each model that was named. Other tasks get their usual model."""
    omitted: frozenset[str] = frozenset()
    """The tasks that are left out altogether."""
    engine: str = "auto"
    dtype: str | None = None
    windows: dict[str | None, int] = field(default_factory=dict)
    """Windows by NAME. The key None is for the defaults of perplexity and classify."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The user's names for a classifier's classes, by served name."""
    profiles: dict[str, list[Profile]] = field(default_factory=dict)
    """The ranges of input shapes for TensorRT to compile for, by served name."""
    formats: dict[str, str] = field(default_factory=dict)
    """The way in which a grounding model wants its input written, by served name."""

    def __post_init__(self) -> None:
        if self.engine == "cpu" and self.dtype not in (None, "float32"):
            raise InputError(f"the cpu engine computes in float32, so drop --dtype {self.dtype}")
        if self.engine == "tensorrt" and self.dtype == "float8":
            raise InputError("only the cuda engine has float8, so drop --engine tensorrt")

    @classmethod
    def parse(
        cls, values: Mapping[str, Sequence[str]], engine: str, grounding_format: str | None = None
    ) -> Self:
        """Read each task's `[NAME=]MODEL` values, where a lone "none" leaves the task out."""
        models: dict[str, str] = {}
        omitted = set()
        for task, task_values in values.items():
            task_models = _parse_models(task, task_values)
            if task_models.get(task) == "none":
                del task_models[task]
                if not task_models:
                    omitted.add(task)
            models |= task_models
        formats = {}
        if grounding_format is not None:
            name, _, checker_format = grounding_format.rpartition("=")
            if checker_format.lower() not in FORMATS:
                raise InputError(f"{checker_format!r} is not one of {', '.join(FORMATS)}")
            formats[names.served_as("grounding", name or None)] = checker_format.lower()
        return cls(models, frozenset(omitted), engine, formats=formats)

    @property
    def chosen(self) -> dict[str, str]:
        """The hub name or folder of every model to build, the usual ones included."""
        chosen: dict[str, str] = {}
        for task, schema in SCHEMAS.items():
            if task in self.omitted:
                continue
            named = {key: value for key, value in self.models.items() if names.task_of(key) == task}
            if named:
                chosen |= named
            elif schema.default_model:
                chosen[task] = schema.default_model
        return chosen

    @property
    def students(self) -> list[str]:
        """The served names whose models are students' folders, which need no engine."""
        folders = {model: Path(value).expanduser() for model, value in self.chosen.items()}
        return [model for model, folder in folders.items() if is_student_folder(folder)]

    @property
    def needed_engine(self) -> str:
        """The engine that was asked for, unless the models or the dtype leave only one."""
        if self.students == list(self.chosen):
            return "cpu"
        return "cuda" if self.dtype == "float8" else self.engine

    def job(self, model: str, engine: str) -> BuildJob:
        """Make the job that builds one of the chosen models. This finds or downloads its files."""
        task = names.task_of(model)
        is_default = names.defaults(self.chosen)[task] == model

        def option(values: dict[str, T]) -> T | None:
            return values.get(model, values.get(task) if is_default else None)

        window = self.windows.get(None) if is_default and SCHEMAS[task].takes_max_tokens else None
        if name := names.name_of(model):
            window = self.windows.get(name, window)
        return BuildJob(
            task=task,
            source=sources.find(self.chosen[model], task, engine, option(self.formats)),
            engine=engine,
            dtype="float32" if engine == "cpu" else self.dtype or "float16",
            window=window,
            labels=option(self.labels),
            profiles=option(self.profiles) or [],
        )

    def select_from(self, built: Path) -> Manifest:
        """Return a built folder's manifest without the omitted tasks, if the rest of it agrees."""
        manifest = Manifest.load(built)
        if any((self.models, self.dtype, self.windows, self.labels, self.profiles, self.formats)):
            raise InputError(
                f"the folder {built} is built already; give model options to `wayra build` instead"
            )
        models = {
            model: spec
            for model, spec in manifest.models.items()
            if names.task_of(model) not in self.omitted
        }
        if not models:
            wanted = [task for task in SCHEMAS if task not in self.omitted]
            raise SetupError(f"{built} has no {' or '.join(wanted) or 'other'} model")
        selected = replace(manifest, models=models)
        if self.engine not in ("auto", selected.engine) and not selected.has_only_students:
            raise InputError(f"{built} was built for engine {manifest.engine}, not {self.engine}")
        return selected

    def check(self) -> None:
        """Refuse a recipe that can't be built as meant, and warn of options that do nothing."""
        chosen = self.chosen
        if not chosen:
            raise InputError("every model is none, so there is nothing to serve")
        served = {*chosen, *names.borrowed(chosen)}
        for model in sorted(served):
            if clashes := served & {*stage_names(model), student_stage(model), model + DIRECT}:
                raise InputError(f"{min(clashes)} is also a part of {model}; choose another NAME")
        tasks = {names.task_of(model) for model in chosen}
        for task in SCHEMAS:
            if task in self.labels and task not in tasks:
                log.warning(
                    f"WARNING: --{task}-labels changes nothing, as there is no --{task} model"
                )
            if task in self.formats and task not in tasks:
                raise InputError(f"--{task}-format needs a --{task} model")
        engine_tasks = {names.task_of(model) for model in chosen if model not in self.students}
        if self.dtype == "float8" and "perplexity" not in engine_tasks:
            raise InputError("--dtype float8 applies only to language models, and there is none")
        if None in self.windows and not any(SCHEMAS[task].takes_max_tokens for task in tasks):
            log.warning("WARNING: --window changes none of these models; give it a model's NAME=")
        self._check_option_names([model for model in chosen if names.name_of(model)])

    def _check_option_names(self, named: list[str]) -> None:
        """Refuse an option, such as `--window NAME=512`, whose NAME no model has."""
        known_names = {None, *map(names.name_of, named)}
        unknown = [f"--window {name}" for name in self.windows if name not in known_names]
        options = {"labels": [*self.labels], "profile": [*self.profiles], "format": [*self.formats]}
        for option, models in options.items():
            for model in models:
                if names.name_of(model) and model not in named:
                    unknown.append(f"--{names.task_of(model)}-{option} {names.name_of(model)}")
        if unknown:
            flags = [f"--{names.task_of(model)} {names.name_of(model)}" for model in named]
            raise InputError(f"{unknown[0]}= names no model (named: {', '.join(flags) or 'none'})")


def _parse_models(task: str, values: Sequence[str]) -> dict[str, str]:
    """Map each value's served name to its model. A path that exists may itself have an `=`."""
    models = {}
    for value in values:
        name, model = None, value
        parts = re.fullmatch(r"([^/=]*)=(.*)", value, re.DOTALL)
        if parts and not Path(value).exists():
            name, model = parts.groups()
        if name is not None and not re.fullmatch(names.NAME_PATTERN, name):
            raise InputError(f"--{task} {value}: a NAME may hold a to z, digits, - and _ only")
        if not model or (name and model == "none"):
            raise InputError(f"--{task} {value!r} names no model; give a hub name or a folder")
        if name and names.served_as(task, name) in models:
            raise InputError(f"two --{task} models are named {name}")
        models[names.served_as(task, name)] = model
    return models
