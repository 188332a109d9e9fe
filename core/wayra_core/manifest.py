"""`manifest.json`: what a built folder holds. A stored format, described in docs/models.md."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import VERSION
from wayra.protocol.errors import SetupError
from wayra.protocol.log import log

FORMAT = 3
FILE = "manifest.json"
GRAPH, PLAN = "model.onnx", "model.plan"
FIRSTS = "firsts"
"""An input that a classifier may have on `cpu`: the slots where its sequences begin."""
PADDED_INPUTS, PADDED_OUTPUT = ("input_ids", "attention_mask"), "ppl"
_HEAD_TENSORS = {
    "next_token": ("target_ids", "log_probabilities"),
    "sequence": ("token_type_ids", "logits"),
    "token": ("token_type_ids", "logits"),
    "block": ("values",),
}

Head = Literal["next_token", "sequence", "token", "block"]
"""What a model gives: each next token's log-probability, one output for a whole sequence, one for
each token, or, if it is a student, values for each block of bytes. A block then stands wherever a
token would."""
Runtime = Literal["onnx", "plan", "ready_plan", "kernels", "transformers"]
Profile = list[list[int]]
"""The smallest, the favoured and the largest `[rows, width]`."""

_RENAMED_IN_FORMAT_3 = {
    "reach": "sliding_window",
    "branches": "shared_prefix",
    "doubts": "warnings",
}
_KINDS_OF_FORMAT_1: dict[str, dict[str, Any]] = {
    "causal": {"head": "next_token"},
    "estimator": {"head": "sequence", "padded": True},
}


@dataclass(frozen=True)
class ModelSpec:
    name: str
    revision: str
    fingerprint: str
    """Equal for equal weights, tokenizer, window and labels, on any engine."""
    build: str
    """Names everything that went into the forward model's files."""
    head: Head
    architecture: str
    parameters: int
    vocab_size: int
    window: int
    """The longest sequence that the model is given."""
    padded: bool = False
    """Whether each sequence has a row and a mask of its own, as in an estimator's graph."""
    runtime: Runtime = "onnx"
    max_rows: int = 0
    widths: list[int] = field(default_factory=list)
    """The row widths that the tokenizer emits. On `cuda`, any width up to the only one."""
    profiles: list[Profile] = field(default_factory=list)
    probes: list[dict[str, Any]] = field(default_factory=list)
    sliding_window: int = 0
    """Of its sliding layers, if the window is longer than that."""
    shared_prefix: bool = False
    """Whether its sequences may have those, as `Packed` describes."""
    warnings: list[str] = field(default_factory=list)
    """What each build and start warns of."""
    prefix_id: int = 0
    prefix_contexts: bool = False
    """Whether the tokenizer itself puts the prefix before a text, as Llama's does."""
    chat_template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)
    """By the names that the template knows them by."""
    labels: list[str] = field(default_factory=list)
    """In the checkpoint's order."""
    problem_type: str | None = None
    """As in the checkpoint's config.json."""
    format: str = ""
    """One of its schema's `formats`."""
    token_types: int = 1
    input_type: str = "int32"
    output_type: str = "float32"
    output_rank: int = 2
    block_values: int = 0
    token_width: int = 0
    """A student's `input_ids` has this many for each block: bytes, or rows of its table."""

    @property
    def is_plan(self) -> bool:
        return self.runtime in ("plan", "ready_plan")

    @property
    def ragged(self) -> bool:
        """Whether a sequence may run on from one row into the next."""
        return self.runtime in ("kernels", "transformers")

    @property
    def value_shape(self) -> tuple[int, ...]:
        """Of the forward model's output for one token."""
        count = self.block_values or len(self.labels)
        return (count,) if count else ()

    @property
    def inputs(self) -> tuple[str, ...]:
        """Of the forward model, each `[rows, width]`, and then its `input_shape`."""
        if self.padded:
            return PADDED_INPUTS
        return "input_ids", "position_ids", *_HEAD_TENSORS[self.head][:-1]

    def input_shape(self, name: str) -> tuple[int, ...]:
        return (self.token_width,) if self.token_width and name == "input_ids" else ()

    def type_of(self, name: str) -> str:
        return self.input_type if name == "input_ids" or self.padded else "int32"

    @property
    def output(self) -> str:
        return PADDED_OUTPUT if self.padded else _HEAD_TENSORS[self.head][-1]

    @property
    def capacity(self) -> int:
        """The most tokens that one pass through the ensemble holds."""
        return self.max_rows * self.widths[-1]


@dataclass(frozen=True)
class Manifest:
    engine: str
    dtype: str
    models: dict[str, ModelSpec]
    """By the names of `protocol/names.py`."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / FILE).read_bytes())
            if stored["format"] > FORMAT:
                raise SetupError(
                    f"{folder} has format {stored['format']}, from Wayra {stored['wayra']}; this "
                    f"version reads up to format {FORMAT}, so upgrade it or build again"
                )
            for spec in stored["models"].values() if stored["format"] == 1 else ():
                spec |= _KINDS_OF_FORMAT_1.get(spec.pop("kind"), {"head": "sequence"})
            for spec in stored["models"].values():
                for old, new in _RENAMED_IN_FORMAT_3.items():
                    if old in spec:
                        spec[new] = spec.pop(old)
            models = {model: ModelSpec(**spec) for model, spec in stored["models"].items()}
            return cls(stored["engine"], stored["dtype"], models)
        except (FileNotFoundError, NotADirectoryError):
            raise SetupError(
                f"{folder} is not a finished build (no {FILE}); make one with `wayra build --out`"
            ) from None
        except (ValueError, KeyError, TypeError) as error:
            raise SetupError(f"{folder / FILE} is damaged ({error!r}); build again") from None

    def save(self, folder: Path) -> None:
        stored = {"format": FORMAT, "wayra": VERSION, **asdict(self)}
        (folder / FILE).write_text(json.dumps(stored, indent=1) + "\n")

    @property
    def borrowed(self) -> dict[str, str]:
        """The tasks that have no model, each with another's that can serve it."""
        defaults = names.defaults(self.models)
        lacking = ((task, each.borrows) for task, each in SCHEMAS.items() if task not in defaults)
        return {task: defaults[lender] for task, lender in lacking if lender in defaults}

    def owner(self, model: str) -> str:
        """Whose tokenizer and forward model it uses."""
        return model if model in self.models else self.borrowed[model]

    def spec(self, model: str) -> ModelSpec:
        owner = self.owner(model)
        spec = self.models[owner]
        return spec if owner == model else replace(spec, format=names.task_of(owner))

    def warn(self) -> None:
        for spec in self.models.values():
            for doubt in spec.warnings:
                log.warning(f"WARNING: {spec.name} {doubt}")

    def describe(self) -> str:
        models = ", ".join(f"{model} {spec.name}" for model, spec in self.models.items())
        return f"engine {self.engine} ({self.dtype}), {models}"


def model_names(model: str) -> list[str]:
    """The Triton models that serve it."""
    ends = () if SCHEMAS[names.task_of(model)].one_stage else ("tokenize", "reduce")
    return [model, *(f"{model}_{stage}" for stage in (*ends, "forward", "sliced")), "info"]


def tokenizer_of(repository: Path, model: str) -> Path:
    one_stage = SCHEMAS[names.task_of(model)].one_stage
    return files_of(repository, model, "sliced" if one_stage else "tokenize")


def files_of(repository: Path, model: str, stage: str) -> Path:
    return repository / f"{model}_{stage}" / "1"
