"""One model to build for one engine, and the name that its result is cached under."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from wayra import protocol
from wayra_core import manifest
from wayra_core.building.sources import Source

_LIBRARIES = ("onnx", "onnxscript", "tokenizers", "torch", "transformers")
_SERVING_ONLY = ("kernels", "training")


@dataclass(frozen=True)
class BuildJob:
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
            "fingerprint": digest(contents, window, labels, *filter(None, [self.source.format])),
            "build": digest(contents, self._options()),
        }

    def _options(self) -> object:
        options = self.task, self.engine, self.dtype, self.window, self.labels, self.profiles
        return builder(), options, self.source.format


@functools.cache
def builder() -> str:
    """Names the code that makes a build, so that other code never serves it from the cache."""
    roots = Path(manifest.__file__).parent, Path(protocol.__file__).parent
    files = (file for root in roots for file in sorted(root.rglob("*.py")))
    code = [file.read_text("utf-8") for file in files if file.parent.name not in _SERVING_ONLY]
    return digest(code, *map(version, _LIBRARIES))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def cache_folder(name: str) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wayra"
    folder = Path(os.environ.get("WAYRA_CACHE") or default).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
