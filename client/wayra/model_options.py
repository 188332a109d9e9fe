"""The model arguments of `local()` and `in_process()`, in the form of `wayra serve`'s flags.

Both take the same arguments, and must understand them in the same way. So each task's argument is
first turned into the values that its flag would have, which the core then parses in either case.

`WayraClient.local()` starts a private server, and `WayraClient.in_process()` loads models in this
process. A NAME is the short name that a user gives to one of a task's models, such as "es" in
`wayra serve --nli es=MODEL`.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeAlias

from wayra.protocol import SCHEMAS

Location: TypeAlias = str | os.PathLike[str]
Models: TypeAlias = Location | Mapping[str, Location] | Sequence[Location] | None
"""A hub name or a folder, several of them (by NAME, or as "NAME=MODEL"), or None for no model."""


@dataclass(frozen=True)
class ModelOptions:
    """Which models a client runs for itself, with no outside server, and how they are run."""

    models: dict[str, list[str]]
    """Each task's `[NAME=]MODEL` values, or `["none"]`. An absent task has its default model."""
    engine: str
    repository: Path | None
    """A folder made by `wayra build`, whose models are used in place of any others."""
    grounding_format: str | None
    """How the grounding model wants its input, if its checkpoint does not tell."""
    directory: Path = field(default_factory=Path.cwd)
    """The working directory in which the options were given."""

    @classmethod
    def of(
        cls,
        arguments: Mapping[str, Models],
        engine: str,
        repository: Location | None,
        grounding_format: str | None,
    ) -> Self:
        """Make the options from each task's argument.

        An argument that equals the task's default model is left out, since no model may be named
        together with a `repository`.
        """
        models = {
            task: _flag_values(argument)
            for task, argument in arguments.items()
            if argument != SCHEMAS[task].default_model
        }
        return cls(models, engine, Path(repository) if repository else None, grounding_format)

    def flags(self) -> list[str]:
        """Return the same options as arguments for `wayra serve`."""
        flags = [f"--engine={self.engine}"]
        for task, values in self.models.items():
            flags += [f"--{task}={value}" for value in values]
        if self.repository is not None:
            flags.append(f"--repository={self.repository}")
        if self.grounding_format is not None:
            flags.append(f"--grounding-format={self.grounding_format}")
        return flags

    def from_this_directory(self) -> Self:
        """Make relative folders absolute if the working directory has changed, as in a worker."""
        if self.directory == Path.cwd():
            return self
        models = {task: list(map(self._absolute, values)) for task, values in self.models.items()}
        repository = self.repository and self.directory / self.repository
        return replace(self, models=models, repository=repository)

    def _absolute(self, value: str) -> str:
        """Make the folder in a `[NAME=]MODEL` absolute. A hub name is returned as it is."""
        if (self.directory / value).exists():
            return str(self.directory / value)
        name, separator, model = value.partition("=")
        if separator and (self.directory / model).exists():
            return f"{name}={self.directory / model}"
        return value


def _flag_values(models: Models) -> list[str]:
    if isinstance(models, str | os.PathLike):
        return [os.fspath(models)]
    if not models:
        return ["none"]
    if isinstance(models, Mapping):
        return [f"{name}={os.fspath(model)}" for name, model in models.items()]
    return [os.fspath(model) for model in models]
