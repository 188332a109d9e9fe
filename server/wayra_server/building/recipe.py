"""What the user asked to have built."""

from dataclasses import dataclass, field

from wayra.protocol import SCHEMAS
from wayra.protocol.errors import InputError
from wayra_server.building import sources
from wayra_server.building.job import BuildJob
from wayra_server.manifest import Profile


@dataclass(frozen=True)
class Recipe:
    models: dict[str, str] = field(default_factory=dict)
    """By task, those that were named. The others get the default unless omitted."""
    omitted: frozenset[str] = frozenset()
    engine: str = "auto"
    dtype: str | None = None
    window: int | None = None
    labels: dict[str, tuple[str, ...] | None] = field(default_factory=dict)
    profiles: dict[str, list[Profile]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.chosen:
            raise InputError("every model is none, so there is nothing to serve")
        if self.engine == "cpu" and self.dtype not in (None, "float32"):
            raise InputError(f"the cpu engine computes in float32, so drop --dtype {self.dtype}")

    @property
    def chosen(self) -> dict[str, str]:
        models = {task: schema.default_model for task, schema in SCHEMAS.items()} | self.models
        return {task: name for task, name in models.items() if name and task not in self.omitted}

    def job(self, task: str, engine: str) -> BuildJob:
        source = sources.find(self.chosen[task], task, engine)
        dtype = "float32" if engine == "cpu" else self.dtype or "float16"
        window = self.window if SCHEMAS[task].limit_option else None
        labels, profiles = self.labels.get(task), self.profiles.get(task, [])
        return BuildJob(task, source, engine, dtype, window, labels, profiles)

    @property
    def shapes_a_build(self) -> bool:
        """Whether anything is set that a finished build could not honour."""
        by_task = (*self.labels.values(), *self.profiles.values())
        return any((self.models, self.dtype, self.window, *by_task))
