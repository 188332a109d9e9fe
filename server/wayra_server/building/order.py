"""One model to build for one engine, and the name that its result is cached under."""

import hashlib
import json
import os
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wayra_server import manifest
from wayra_server.building.sources import Source

_BUILDER = 5
"""Raise this when the same order would give other files, so that cached builds are made again."""


@dataclass(frozen=True)
class Order:
    task: str
    source: Source
    engine: str
    dtype: str
    window: int | None
    labels: tuple[str, ...] | None
    profiles: list[manifest.Profile]

    @property
    def key(self) -> str:
        return digest(self.source.name, self.source.stamp(), self._options())

    def identity(self, window: int, labels: list[str]) -> dict[str, Any]:
        """The fields of a `ModelSpec` that say which model it is."""
        contents = self.source.digest()
        return {
            "name": self.source.name,
            "revision": self.source.commit or f"sha256:{contents[:16]}",
            "fingerprint": digest(contents, window, labels),
            "build": digest(contents, self._options()),
        }

    def _options(self) -> object:
        made_by = (_BUILDER, manifest.FORMAT, version("wayra"))
        return made_by, self.task, self.engine, self.dtype, self.window, self.labels, self.profiles


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def cache_folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wayra"
    folder = Path(os.environ.get("WAYRA_CACHE") or default).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def say(line: str) -> None:
    print(f"wayra: {line}", file=sys.stderr, flush=True)
