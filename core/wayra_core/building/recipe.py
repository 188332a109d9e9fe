"""What the user asked to have built."""

from dataclasses import dataclass, field

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import DIRECT
from wayra.protocol.errors import InputError
from wayra.protocol.log import log
from wayra_core.building import sources
from wayra_core.building.job import BuildJob
from wayra_core.manifest import Profile, model_names


@dataclass(frozen=True)
class Recipe:
    models: dict[str, str] = field(default_factory=dict)
    """By `TASK` or `TASK-NAME`. A task that has none gets its usual model, unless omitted."""
    omitted: frozenset[str] = frozenset()
    engine: str = "auto"
    dtype: str | None = None
    windows: dict[str | None, int] = field(default_factory=dict)
    """By NAME. None is for the defaults of the tasks whose window is the user's to choose."""
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    profiles: dict[str, list[Profile]] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    """All three by `TASK-NAME`, or by `TASK` for its default."""

    def __post_init__(self) -> None:
        if self.engine == "cpu" and self.dtype not in (None, "float32"):
            raise InputError(f"the cpu engine computes in float32, so drop --dtype {self.dtype}")

    @property
    def chosen(self) -> dict[str, str]:
        chosen: dict[str, str] = {}
        for task, schema in SCHEMAS.items():
            given = {key: each for key, each in self.models.items() if names.task_of(key) == task}
            usual = {task: schema.default_model} if schema.default_model else {}
            chosen |= {} if task in self.omitted else given or usual
        return chosen

    def jobs(self, engine: str) -> dict[str, BuildJob]:
        self._check()
        dtype = "float32" if engine == "cpu" else self.dtype or "float16"
        jobs, defaults = {}, names.defaults(self.chosen).values()
        for model, checkpoint in self.chosen.items():
            task, name = names.task_of(model), names.name_of(model)
            also = task if model in defaults else model
            window = self.windows.get(None) if also == task and SCHEMAS[task].limit_option else None
            jobs[model] = BuildJob(
                task,
                sources.find(
                    checkpoint, task, engine, self.formats.get(model, self.formats.get(also))
                ),
                engine,
                dtype,
                self.windows.get(name, window) if name else window,
                self.labels.get(model, self.labels.get(also)),
                self.profiles.get(model, self.profiles.get(also, [])),
            )
        if None in self.windows and not any(
            SCHEMAS[job.task].limit_option for job in jobs.values()
        ):
            log.warning("WARNING: --window changes none of these models; give it a model's NAME=")
        return jobs

    @property
    def shapes_a_build(self) -> bool:
        """Whether anything is set that a finished build could not honour."""
        return any(
            (self.models, self.dtype, self.windows, self.labels, self.profiles, self.formats)
        )

    def _check(self) -> None:
        if not (chosen := self.chosen):
            raise InputError("every model is none, so there is nothing to serve")
        for model in chosen:
            if clash := chosen.keys() & {*model_names(model)[1:], model + DIRECT}:
                raise InputError(f"{min(clash)} is also a part of {model}; choose another NAME")
        for task in self.labels.keys() & SCHEMAS.keys() - names.defaults(chosen).keys():
            log.warning(f"WARNING: --{task}-labels changes nothing, as there is no --{task} model")
        for task in self.formats.keys() & SCHEMAS.keys() - names.defaults(chosen).keys():
            raise InputError(f"--{task}-format needs a --{task} model")
        named = [model for model in chosen if names.name_of(model)]
        known = {None, *map(names.name_of, named)}
        wrong = [f"--window {name}" for name in self.windows if name not in known]
        for option, given in (
            ("labels", self.labels),
            ("profile", self.profiles),
            ("format", self.formats),
        ):
            unknown = (model for model in given if names.name_of(model) and model not in chosen)
            wrong += [f"--{names.task_of(m)}-{option} {names.name_of(m)}" for m in unknown]
        if wrong:
            listed = ", ".join(f"--{names.task_of(each)} {names.name_of(each)}" for each in named)
            raise InputError(f"{wrong[0]}= names no model (named: {listed or 'none'})")
