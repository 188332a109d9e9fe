"""The resume record: how much of an output counts, and what it was made from."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

from wayra.corpus.read.locations import Location
from wayra.corpus.read.sources import WORK_FOLDER

VERSION = 1
"""Of the record, the journals and the fields of the output and its rejects; see docs/files.md."""
BAD_FILES = "bad files"
"""The count that is 1 if the input could not be read to its end."""
_CHANGE_SCORES = ("--max-tokens", "--stride", "--passages")
_IN_EVERY_RECORD = ("place", "rows_bytes", "rejects_bytes", "counts", "complete", "output_bytes")
"""Any other field that has a default takes it, in a record from before the field was added."""


@dataclass(slots=True)
class Record:
    settings: dict[str, Any]
    input: str | None
    version: int = VERSION
    origin: str | None = None
    place: int = 0
    input_bytes: float = 0
    rows_bytes: int = 0
    rejects_bytes: int = 0
    counts: dict[str, float] = field(default_factory=dict)
    complete: bool = False
    output_bytes: int = 0
    models: dict[str, str] = field(default_factory=dict)
    """The names of those that scored the rows, in this job or an earlier one, by `scored_as`."""

    @property
    def scored_by(self) -> dict[str, str]:
        """A record of release 1 has only its own model's fingerprint."""
        return dict.fromkeys(filter(None, [scored_as(self.settings)]), "a model") | self.models

    @classmethod
    def read(cls, place: Location) -> Self:
        stored = json.loads(place.fs.cat_file(place.path))
        if stored["version"] > VERSION:
            return cls({}, None, stored["version"])
        known = {each.name for each in fields(cls)} & stored.keys()
        return cls(**{name: stored[name] for name in known.union(_IN_EVERY_RECORD)})


def scored_as(settings: dict[str, Any]) -> str:
    """A job's fingerprint, and the options that change its scores. Empty if it has no model."""
    options = (f"{name} {settings[name]}" for name in _CHANGE_SCORES if settings.get(name))
    return " ".join([settings["model"], *options]) if "model" in settings else ""


def record_of(target: Location) -> Location:
    return target.parent / WORK_FOLDER / f"{target.name}.record"


def difference(one: dict[str, Any], other: dict[str, Any]) -> tuple[str, str] | None:
    """The first setting that differs, as in ("--stride 8", "none")."""
    for name in other | one:
        if one.get(name) != other.get(name):
            old, new = ("none" if each.get(name) is None else each[name] for each in (one, other))
            return f"{name} {old}", str(new)
    return None
