"""Describes one build, and computes the hashes that identify it.

To *build* a model is to turn its published files into those that an engine runs, such as an ONNX
graph. That can take minutes, so the result is cached. A `Recipe` makes one `BuildJob` for each
model that the user asked for. A job has three hashes, each for another purpose:

- Its `key` names its folder in the cache. It is quick to compute, since every start needs it.
- Its *fingerprint* is equal wherever scores are comparable, on any engine and any machine. Outputs
  and cut-offs store it, so the way in which it is computed must never change.
- Its *build* hash covers everything that went into the built files, including Wayra's own code.
"""

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wayra import protocol
from wayra_core import manifest
from wayra_core.building.sources import Source

_LIBRARIES_THAT_BUILD = ("onnx", "onnxscript", "tokenizers", "torch", "transformers")
_FOLDERS_THAT_DO_NOT_BUILD = frozenset({"kernels", "training"})


@dataclass(frozen=True)
class BuildJob:
    """One model to build, for one task and one engine."""

    task: str
    source: Source
    engine: str
    dtype: str
    window: int | None
    """The user's limit on the tokens that the model reads at once, or None for the default."""
    labels: tuple[str, ...] | None
    """The user's names for a classifier's classes, or None for the checkpoint's own."""
    profiles: list[manifest.Profile]
    """The ranges of input shapes that the user wants TensorRT to compile for, if any."""

    @property
    def key(self) -> str:
        """The name of this build in the cache, which changes with the files and the settings."""
        return digest(self.source.change_stamp(), self._settings())

    @property
    def model_dtype(self) -> str:
        """The dtype in which this model runs. float8 is for language models, and others get 16."""
        return "float16" if self.dtype == "float8" and self.task != "perplexity" else self.dtype

    def identity(self, window: int, labels: list[str]) -> dict[str, Any]:
        """Return the fields of a `ModelSpec` that say which model it is.

        `window` and `labels` are those that the build settled on, with defaults filled in. This
        reads all of the model's files.
        """
        contents = self.source.content_digest()
        fingerprinted: list[object] = [contents, window, labels]
        if self.source.format:  # stored fingerprints of models without a format have no such part
            fingerprinted.append(self.source.format)
        if self.model_dtype == "float8":  # whose scores are too far from the others to be mixed
            fingerprinted.append("float8")
        return {
            "name": self.source.name,
            "revision": self.source.commit or f"sha256:{contents[:16]}",
            "fingerprint": digest(*fingerprinted),
            "build": digest(contents, self._settings()),
        }

    def _settings(self) -> object:
        """Return all that decides the built files, apart from the model's own files."""
        options = (self.task, self.engine, self.dtype, self.window, self.labels, self.profiles)
        return builder(), options, self.source.format


@functools.cache
def builder() -> str:
    """Hash the code that makes a build, so that no other code takes that build from the cache.

    The hash covers Wayra's core and protocol, and the versions of the libraries that load and
    export models. It also covers whether ONNX Runtime is installed, since environments with and
    without it may share a cache, and a graph that was built for it is of no use without it.
    """
    code = []
    for package in (Path(manifest.__file__).parent, Path(protocol.__file__).parent):
        for path in sorted(package.rglob("*.py")):
            if _FOLDERS_THAT_DO_NOT_BUILD.isdisjoint(path.relative_to(package).parts):
                code.append(path.read_text("utf-8"))
    versions = [_installed_version(library) for library in _LIBRARIES_THAT_BUILD]
    has_onnxruntime = find_spec("onnxruntime") is not None
    return digest(code, versions, has_onnxruntime)


def digest(*parts: object) -> str:
    """Hash values that JSON can hold, to 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def cache_folder(name: str) -> Path:
    """Return the folder `name` within Wayra's cache, and create it if it is missing."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    wayra_cache = Path(os.environ.get("WAYRA_CACHE") or user_cache / "wayra")
    folder = wayra_cache.absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _installed_version(library: str) -> str | None:
    try:
        return version(library)
    except PackageNotFoundError:
        return None
