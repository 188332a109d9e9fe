"""`manifest.json`, which describes a built folder, and where that folder keeps each model's files.

A built folder holds one or more models for one engine. It is laid out as a Triton model repository,
with a subfolder for each stage of each model, but the core reads only the tokenizer and the forward
model's files from it. The manifest is a stored format (see docs/reference/formats.md).

A *stage* is one step of serving, such as "tokenize" or "forward", which is the neural network. A
*served name* is a task, or a task and the user's NAME for one model, as in `nli-es`. An *estimator*
is a ready-made graph that gives a text's perplexity directly. A *student* is a small model that
`wayra distill` made. The *self-check* compares a loaded model's results with stored ones.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from wayra.protocol import SCHEMAS, names
from wayra.protocol.constants import MAX_TEXT_BYTES, VERSION
from wayra.protocol.errors import SetupError
from wayra.protocol.log import log

FORMAT = 3
FILE = "manifest.json"
GRAPH = "model.onnx"
PLAN = "model.plan"

SEQUENCE_STARTS = "firsts"
"""An extra input of a classifier's graph on `cpu`: the slots at which its sequences begin."""
PADDED_INPUTS = ("input_ids", "attention_mask")
PADDED_OUTPUT = "ppl"
"""The inputs and the output of an estimator's graph, which are those of the published WayraPPL."""

Head = Literal["next_token", "sequence", "token"]
"""What a model gives: each next token's log-probability, one output for a whole sequence, or one
for each token."""
Runtime = Literal["onnx", "pytorch", "plan", "ready_plan", "kernels", "transformers", "student"]
"""How an engine runs the model. `cpu` uses ONNX Runtime, or PyTorch where that is not installed.
`tensorrt` uses a plan that Wayra compiles, or one that the user brought. `cuda` uses Wayra's
kernels, or transformers' modules for an architecture that the kernels lack. A student needs no
engine, and runs on the CPU beside the models of any."""
Profile = list[list[int]]
"""A TensorRT optimization profile: the smallest, the favoured and the largest `[rows, width]`."""

_EXTRA_INPUTS = {
    "next_token": ("target_ids",),
    "sequence": ("token_type_ids",),
    "token": ("token_type_ids",),
}
_OUTPUTS = {
    "next_token": "log_probabilities",
    "sequence": "logits",
    "token": "logits",
}
STUDENT_FIELDS: dict[str, Any] = {
    "runtime": "student",
    "head": "sequence",
    "window": MAX_TEXT_BYTES,
    "parameters": 0,
    "vocab_size": 0,
}
"""The fields that are the same in every student's spec. It reads a whole text, and no tokens."""


@dataclass(frozen=True)
class ModelSpec:
    """Everything that is known of one built model without loading it."""

    name: str
    """The hub name or the folder that it was built from."""
    revision: str
    fingerprint: str
    """A hash of the weights, tokenizer, window and labels. It is the same on every engine."""
    build: str
    """A hash of everything that went into the forward model's files."""
    head: Head
    architecture: str
    parameters: int
    vocab_size: int
    window: int
    """The longest sequence that the model is given."""
    padded: bool = False
    """Whether its graph gives each sequence a row and a mask of its own, as an estimator's does."""
    runtime: Runtime = "onnx"
    max_rows: int = 0
    """The most rows in one pass. The forward model's inputs are `[rows, width]` tensors."""
    widths: list[int] = field(default_factory=list)
    """The row widths that the tokenizer emits. On `cuda`, any width up to the only one will do."""
    profiles: list[Profile] = field(default_factory=list)
    probes: list[dict[str, Any]] = field(default_factory=list)
    """The items for the self-check, each with the result that plain transformers gave it."""
    sliding_window: int = 0
    """How far its sliding-attention layers see, if that is less than `window`; otherwise 0."""
    shared_prefix: bool = False
    """Whether several continuations may follow one copy of a context, as `Packed` describes."""
    warnings: list[str] = field(default_factory=list)
    """What is doubtful about the checkpoint. Every build and every start repeats these."""
    prefix_id: int = 0
    """The token that a language model reads before a text, so its first token is scored."""
    prefix_contexts: bool = False
    """Whether the tokenizer itself puts that token before a text, as Llama's does."""
    chat_template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)
    """The special tokens, under the names that the chat template knows them by."""
    labels: list[str] = field(default_factory=list)
    """The classes, in the checkpoint's order."""
    problem_type: str | None = None
    """The classifier's kind, as in the checkpoint's config.json."""
    format: str = ""
    """For a grounding checker, the way in which it wants its input."""
    token_types: int = 1
    """How many segment embeddings the model has. With 1, both texts of a pair have the type 0."""
    input_type: str = "int32"
    """The numpy type of `input_ids`, and of an estimator's mask."""
    output_type: str = "float32"
    """The numpy type of the forward model's output."""
    output_rank: int = 2
    """For an estimator's plan, whether its output is `[rows]` (1) or `[rows, 1]` (2)."""

    @property
    def chat_fingerprint(self) -> str | None:
        """A hash of the fingerprint and the chat template. Outputs store it, so it can't change."""
        if self.chat_template is None:
            return None
        hashed = json.dumps([self.fingerprint, self.chat_template]).encode()
        return hashlib.sha256(hashed).hexdigest()[:16]

    @property
    def is_estimator(self) -> bool:
        """Whether it is a ready-made graph that gives one perplexity a text, as WayraPPL is."""
        return self.padded

    @property
    def is_student(self) -> bool:
        """Whether it was made by `wayra distill`."""
        return self.runtime == "student"

    @property
    def is_plan(self) -> bool:
        """Whether TensorRT runs it."""
        return self.runtime in ("plan", "ready_plan")

    @property
    def ragged(self) -> bool:
        """Whether a sequence may run on from the end of one row into the next."""
        return self.runtime in ("kernels", "transformers")

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the forward model's output for one token."""
        return (len(self.labels),) if self.labels else ()

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the forward model's inputs."""
        if self.padded:
            return PADDED_INPUTS
        return "input_ids", "position_ids", *_EXTRA_INPUTS[self.head]

    def type_of(self, name: str) -> str:
        """Return the numpy type of one of the forward model's inputs."""
        return self.input_type if name == "input_ids" or self.padded else "int32"

    @property
    def output(self) -> str:
        """The name of the forward model's output."""
        return PADDED_OUTPUT if self.padded else _OUTPUTS[self.head]

    @property
    def capacity(self) -> int:
        """The most tokens that one pass of the forward model holds."""
        return self.max_rows * self.widths[-1]

    def log_warnings(self) -> None:
        for warning in self.warnings:
            log.warning(f"WARNING: {self.name} {warning}")


@dataclass(frozen=True)
class Manifest:
    """The contents of `manifest.json`."""

    engine: str
    dtype: str
    models: dict[str, ModelSpec]
    """The key is the served name: `TASK`, or `TASK-NAME`."""

    def __post_init__(self) -> None:
        # Students run on the CPU, so a folder that has nothing else opens on any machine.
        if self.has_only_students:
            object.__setattr__(self, "engine", "cpu")
            object.__setattr__(self, "dtype", "float32")

    @property
    def has_only_students(self) -> bool:
        """Whether there are models, and none of them needs an engine."""
        return bool(self.models) and all(spec.is_student for spec in self.models.values())

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a built folder's manifest, of this format or of any earlier one."""
        try:
            stored = json.loads((folder / FILE).read_bytes())
            if stored["format"] > FORMAT:
                raise SetupError(
                    f"{folder} has format {stored['format']}, from Wayra {stored['wayra']}; this "
                    f"version reads up to format {FORMAT}, so upgrade it or build again"
                )
            models = {
                model: ModelSpec(**_migrate(spec, stored["format"], stored["dtype"]))
                for model, spec in stored["models"].items()
            }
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

    def owner(self, served_name: str) -> str:
        """Name the model whose files answer for a served name, even a borrowed one or an alias.

        An NLI model can lend itself to grounding, so `grounding-es` may be borrowed from `nli-es`.
        An alias, such as `nli`, stands for a task's first model where all of them have NAMEs.
        """
        return names.owners(self.models)[served_name]

    def spec(self, served_name: str) -> ModelSpec:
        """Return the spec for a served name. As a checker, an NLI model has the format "nli"."""
        owner = self.owner(served_name)
        if names.task_of(owner) == names.task_of(served_name):
            return self.models[owner]
        return replace(self.models[owner], format="nli")

    def describe(self) -> str:
        """Name the engine and the models in one line, for a log."""
        models = ", ".join(f"{model} {spec.name}" for model, spec in self.models.items())
        return f"engine {self.engine} ({self.dtype}), {models}"


def _migrate(spec: dict[str, Any], stored_format: int, dtype: str) -> dict[str, Any]:
    """Bring one model's stored fields up to today's format. No other code knows of older ones."""
    spec = dict(spec)
    if stored_format < 2:
        kind = spec.pop("kind")
        spec["head"] = "next_token" if kind == "causal" else "sequence"
        spec["padded"] = kind == "estimator"
    if stored_format < 3:
        renamed = {"reach": "sliding_window", "branches": "shared_prefix", "doubts": "warnings"}
        spec = {renamed.get(name, name): value for name, value in spec.items()}
        spec.pop("block_values", None)
        spec.pop("token_width", None)
        if spec["head"] == "block":  # a student, which was then built for an engine
            # A graph for TensorRT has its weights rounded, which the self-check must allow for.
            weights_dtype = dtype if spec["runtime"] == "plan" else "float32"
            spec["probes"] = [probe | {"dtype": weights_dtype} for probe in spec["probes"]]
            spec |= STUDENT_FIELDS
    return spec


def stage_names(model: str) -> list[str]:
    """Name the subfolders of a model's stages, such as `nli_tokenize`, unless it is a student."""
    return [f"{model}_{stage}" for stage in SCHEMAS[names.task_of(model)].stages]


def student_stage(model: str) -> str:
    """Name the subfolder of a student's only stage."""
    return f"{model}_student"


def files_of(repository: Path, model: str, stage: str) -> Path:
    """Return the folder of one stage's files. Triton wants them in a version's folder, "1"."""
    return repository / f"{model}_{stage}" / "1"


def student_files(repository: Path, model: str) -> Path:
    """Return the folder of a student's files. 0.2.0 kept them in a forward stage."""
    forward = files_of(repository, model, "forward")
    return forward if forward.is_dir() else files_of(repository, model, "student")


def tokenizer_of(repository: Path, model: str) -> Path:
    """Return the folder that holds a model's tokenizer."""
    has_ensemble = SCHEMAS[names.task_of(model)].has_ensemble
    return files_of(repository, model, "tokenize" if has_ensemble else "sliced")
