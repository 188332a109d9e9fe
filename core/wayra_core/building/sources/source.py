"""Describes a model whose files are on this machine, and tells when those files have changed.

`sources.find` returns a `Source`, and a build reads the model from it. There are four kinds:

- A transformers checkpoint has a config.json, a tokenizer and weights.
- A student is a small model that `wayra distill` trained. Its `student` field is set.
- A checker is an adapter for a transformers checkpoint, its *base*. Its `checker` field is set.
- An estimator is a tokenizer and a ready-made ONNX graph or TensorRT plan, which gives a text's
  perplexity directly. Its `graph` field is set.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wayra.protocol.errors import SetupError
from wayra_core.building.sources import layout
from wayra_core.checkers import format as checkers
from wayra_core.students.format import StudentConfig


@dataclass(frozen=True)
class Source:
    """A model's files, and what is known about the model without loading it."""

    name: str
    """Messages and manifests call the model this: its hub name, or the path that the user gave."""
    folder: Path
    commit: str | None = None
    """A downloaded model comes from this commit on the hub. A local model has None."""
    graph: Path | None = None
    """An estimator has its ONNX graph or its TensorRT plan here."""
    student: StudentConfig | None = None
    """A student has its parsed config.json here."""
    checker: Path | None = None
    """A checker has its own folder here, while `folder` and `commit` are those of its base."""
    format: str = ""
    """The checkpoint wants its input in this format, if its task knows several."""

    @property
    def is_plan(self) -> bool:
        """Whether this is an estimator that has already been compiled to a TensorRT plan."""
        return self.graph is not None and self.graph.suffix in layout.PLAN_SUFFIXES

    def files(self) -> list[Path]:
        """List the files that decide the model's scores.

        The fingerprint is a hash of these files in this order, and outputs store it, so neither
        may change. The chat template is left out because 0.1.0's fingerprints lack it.
        """
        if self.graph:
            companions = layout.matching(
                self.folder, [f"{self.graph.name}[._]data", layout.TOKENIZER]
            )
            if not self.is_plan:
                companions += _external_weight_files(self.graph)
            return [self.graph, *layout.in_fixed_order(companions)]
        patterns = [layout.CONFIG, *layout.TOKENIZER_PATTERNS]
        if not (self.folder / layout.TOKENIZER).exists():
            patterns += layout.SLOW_TOKENIZER_PATTERNS
        checkpoint = layout.matching(self.folder, patterns) + layout.weight_files(self.folder)
        return [*checkpoint, self.checker / checkers.WEIGHTS] if self.checker else checkpoint

    def loadable_weight_files(self) -> list[Path]:
        """List the weights that transformers would load: a whole file, or an index's shards."""
        paths = layout.weight_files(self.folder)
        loadable = {"model.safetensors", "pytorch_model.bin", *layout.shard_names(paths)}
        return [path for path in paths if path.relative_to(self.folder).as_posix() in loadable]

    def change_stamp(self) -> object:
        """Return a value for JSON that changes whenever the model's files do.

        The cache of builds is looked up by it at every start, so it does not hash the files. It
        is the same however the path of their folder was spelled.
        """
        if self.commit and not self.checker:
            return self.name, self.commit
        stamps = []
        for path in self.files() + layout.matching(self.folder, layout.CHAT_TEMPLATE_PATTERNS):
            stat = path.stat()
            real_path = path.parent.resolve() / path.name
            stamps.append((str(real_path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return stamps

    def content_digest(self) -> str:
        """Hash the contents of the files, so that a local copy equals its original on the hub."""
        digest = hashlib.sha256()
        for path in self.files():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def student_config(name: str, task: str, stored: dict[str, Any]) -> StudentConfig:
    """Parse a student's config.json, or raise `SetupError` if the student can't serve `task`."""
    config = StudentConfig.parse(name, stored)
    if config.task != task or task not in ("perplexity", "classify"):
        raise SetupError(f"{name} is a student for {config.task}, not for {task}")
    return config


def _external_weight_files(graph: Path) -> list[Path]:
    """List the files in which an ONNX graph says that its weights are kept.

    A graph that can't be parsed, or a file that is missing, is left for the build to refuse.
    """
    # Only estimators need these packages, so other models must work without them.
    import onnx
    from google.protobuf.message import DecodeError
    from onnx.external_data_helper import _get_all_tensors

    try:
        model = onnx.load(graph, load_external_data=False)
    except DecodeError:
        return []
    paths = set()
    for tensor in _get_all_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                paths.add(graph.parent / entry.value)
    return [path for path in paths if path.is_file()]
