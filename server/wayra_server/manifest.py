"""`manifest.json`: what a built folder holds. A stored format, described in docs/models.md."""

import json
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from wayra.protocol.errors import SetupError

FORMAT = 1
FILE = "manifest.json"
GRAPH, PLAN = "model.onnx", "model.plan"

Kind = Literal["causal", "estimator", "nli"]
Runtime = Literal["onnx", "plan", "ready_plan", "kernels", "transformers"]
Profile = list[list[int]]
"""The smallest, the favoured and the largest `[rows, width]`."""


@dataclass(frozen=True)
class ModelSpec:
    name: str
    revision: str
    fingerprint: str
    """Equal for equal weights, tokenizer, window and labels, on any engine."""
    build: str
    """Names everything that went into the forward model's files."""
    kind: Kind
    runtime: Runtime
    architecture: str
    parameters: int
    vocab_size: int
    window: int
    """The longest sequence that the model is given."""
    max_rows: int
    widths: list[int]
    """The row widths that the tokenizer emits. On `cuda`, any width up to the only one."""
    profiles: list[Profile]
    probes: list[dict[str, Any]]
    prefix_id: int = 0
    prefix_contexts: bool = False
    """Whether the tokenizer itself puts the prefix before a text, as Llama's does."""
    labels: list[str] = field(default_factory=list)
    """In the checkpoint's order."""
    token_types: int = 1
    input_type: str = "int32"
    output_type: str = "float32"
    output_rank: int = 2

    @property
    def ragged(self) -> bool:
        """Whether a sequence may run on from one row into the next."""
        return self.runtime in ("kernels", "transformers")

    @property
    def value_shape(self) -> tuple[int, ...]:
        """Of the forward model's output for one token."""
        return (len(self.labels),) if self.kind == "nli" else ()

    @property
    def capacity(self) -> int:
        """The most tokens that one pass through the ensemble holds."""
        return self.max_rows * self.widths[-1]


@dataclass(frozen=True)
class Manifest:
    engine: str
    dtype: str
    models: dict[str, ModelSpec]

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / FILE).read_bytes())
            if stored["format"] > FORMAT:
                raise SetupError(
                    f"{folder} has format {stored['format']}, from Wayra {stored['wayra']}; this "
                    f"version reads up to format {FORMAT}, so upgrade it or build again"
                )
            models = {task: ModelSpec(**spec) for task, spec in stored["models"].items()}
            return cls(stored["engine"], stored["dtype"], models)
        except (FileNotFoundError, NotADirectoryError):
            raise SetupError(
                f"{folder} is not a finished build (no {FILE}); make one with `wayra build --out`"
            ) from None
        except (ValueError, KeyError, TypeError) as error:
            raise SetupError(f"{folder / FILE} is damaged ({error!r}); build again") from None

    def save(self, folder: Path) -> None:
        stored = {"format": FORMAT, "wayra": version("wayra"), **asdict(self)}
        (folder / FILE).write_text(json.dumps(stored, indent=1) + "\n")

    def describe(self) -> str:
        models = ", ".join(f"{task} {spec.name}" for task, spec in self.models.items())
        return f"engine {self.engine} ({self.dtype}), {models}"


def model_names(task: str) -> list[str]:
    """The Triton models that serve a task."""
    return [task, *(f"{task}_{stage}" for stage in ("tokenize", "forward", "reduce", "sliced"))]


def files_of(repository: Path, task: str, stage: str) -> Path:
    return repository / f"{task}_{stage}" / "1"
