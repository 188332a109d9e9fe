"""Finding a model's files: in a folder, or on the hub."""

import glob
import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from wayra.protocol.errors import SetupError
from wayra_core.models import FAMILIES
from wayra_core.students.format import MODEL_TYPE, StudentConfig
from wayra_core.tasks import TASKS

_TOKENIZER = ["tokenizer*.json", "special_tokens_map.json", "added_tokens.json"]
_CHAT = ["chat_template.jinja"]
"""No part of a fingerprint, since it was none in release 1."""
_OLD_TOKENIZER = ["*.model", "vocab.*", "merges.txt"]
_WEIGHTS = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin*"])
_PLANS = (".plan", ".engine")
_LFS = b"version https://git-lfs"
_ADAPTER = ["adapter_config.json", "adapter_model.*"]
_MERGE = "merge it into its base model with PEFT's merge_and_unload(), and serve that"


@dataclass(frozen=True)
class Source:
    name: str
    folder: Path
    commit: str | None = None
    graph: Path | None = None
    """An estimator's ONNX graph or ready-made plan."""
    student: StudentConfig | None = None
    format: str = ""

    @property
    def is_plan(self) -> bool:
        return self.graph is not None and self.graph.suffix in _PLANS

    def files(self) -> list[Path]:
        """Those that decide the scores."""
        if self.graph:
            others = _matching(self.folder, [f"{self.graph.name}[._]data", "tokenizer.json"])
            external = [] if self.is_plan else _external_weights(self.graph)
            return [self.graph, *sorted({*others, *external})]
        tokenizer = _TOKENIZER + (
            [] if (self.folder / "tokenizer.json").exists() else _OLD_TOKENIZER
        )
        return _matching(self.folder, ["config.json", *tokenizer]) + _weights(self.folder)

    def loaded_weights(self) -> list[Path]:
        """Those that transformers would load: a whole file, or an index's shards."""
        files = _weights(self.folder)
        names = {"model.safetensors", "pytorch_model.bin", *_shards(files)}
        return [each for each in files if str(each.relative_to(self.folder)) in names]

    def stamp(self) -> object:
        """Changes whenever the files do, and is quicker than their digest."""
        if self.commit:
            return self.name, self.commit
        return [
            (str(f), f.stat().st_size, f.stat().st_mtime_ns, f.stat().st_ctime_ns)
            for f in self.files() + _matching(self.folder, _CHAT)
        ]

    def digest(self) -> str:
        """Of the files' contents, so a copy in a folder equals the original on the hub."""
        whole = hashlib.sha256()
        for path in self.files():
            with path.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()


def find(name: str, task: str, engine: str, format: str | None = None) -> Source:
    path = Path(name).expanduser()
    if path.exists():
        return _local(name, path.absolute(), task, engine, format)
    if name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise SetupError(f"there is no model folder {name}")
    return _from_hub(name, task, format)


def refuse_pointer(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(len(_LFS)) == _LFS:
            raise SetupError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull` there")


def json_object(path: Path) -> dict[str, Any]:
    refuse_pointer(path)
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{path} is not a JSON object: {error}") from None


def _local(name: str, path: Path, task: str, engine: str, format: str | None) -> Source:
    folder = path if path.is_dir() else path.parent
    config = _config(folder) if path.is_dir() and (folder / "config.json").exists() else None
    candidates = sorted(folder.iterdir()) if path.is_dir() else [path]
    graphs = [each for each in candidates if each.suffix in (".onnx", *_PLANS)]
    known = config and config.get("model_type") in FAMILIES[TASKS[task].head] and _weights(folder)
    if TASKS[task].estimator and graphs and not known:
        return Source(name, folder, graph=_estimator_file(name, graphs, engine))
    _refuse_adapter(name, folder)
    if config is None:
        also = ", or an estimator's .onnx, .plan or .engine" if TASKS[task].estimator else ""
        raise SetupError(f"{name} is not a folder with a config.json{also}")
    student, format = _check(name, task, config, format)
    if not _weights(folder):
        raise SetupError(f"{name} has no weights (model.safetensors or pytorch_model.bin)")
    return Source(name, folder, student=student, format=format)


def _check(
    name: str, task: str, config: dict[str, Any], format: str | None
) -> tuple[StudentConfig | None, str]:
    """Refuse a checkpoint by its config.json, before its weights are fetched; or say its kind."""
    if config.get("model_type") == MODEL_TYPE:
        student = StudentConfig.parse(name, config)
        if student.task != task or not TASKS[task].student:
            raise SetupError(f"{name} is a student for {student.task}, not for {task}")
        return student, ""
    format = format or TASKS[task].format_of(name, config)
    model_type, head = str(config.get("model_type")), TASKS[task].in_format(format).head
    architectures = str(config.get("architectures"))
    if model_type not in FAMILIES[head]:
        others = [
            f"--{n}"
            for n, each in TASKS.items()
            if model_type in FAMILIES[each.head] and not each.formats
        ]
        others = [] if head != "next_token" and "Classification" in architectures else others
        raise SetupError(
            f"{name} has the architecture {model_type!r}, which Wayra does not support for {task} "
            f"(supported: {', '.join(FAMILIES[head])})"
            + (f"; did you mean {' or '.join(others)}?" if others else "")
        )
    if config.get("quantization_config"):
        raise SetupError(f"{name} is quantized; Wayra needs float32, float16 or bfloat16 weights")
    if head != "next_token" and config.get("is_decoder"):
        raise SetupError(f"{name} is a {model_type} decoder; {task} needs an encoder")
    if config.get("is_causal") is (head != "next_token"):
        raise SetupError(
            f"{name} has is_causal {config['is_causal']} in config.json; {task} needs the opposite"
        )
    # Such a head can have the very weights that a classifier of sequences has.
    if head == "token":
        if found := re.search(r"\w+For(Sequence\w+|QuestionAnswering)", architectures):
            raise SetupError(f"{name} is a {found[0]}, and the format {format} marks each token")
    elif found := re.search(r"\w+For(TokenClassification|QuestionAnswering)", architectures):
        raise SetupError(f"{name} is a {found[0]}, which labels each token, not a whole text")
    return None, format


def _refuse_adapter(name: str, folder: Path) -> None:
    if found := _matching(folder, _ADAPTER):
        raise SetupError(f"{name} holds a LoRA or other adapter ({found[0].name}); {_MERGE}")


def _external_weights(graph: Path) -> list[Path]:
    """A graph or file that can't be read is left for the build to refuse."""
    import onnx
    from onnx.external_data_helper import _get_all_tensors

    try:
        tensors = _get_all_tensors(onnx.load(graph, load_external_data=False))
    except DecodeError:
        return []
    named = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    return [path for name in named if (path := graph.parent / name).is_file()]


def _estimator_file(name: str, graphs: list[Path], engine: str) -> Path:
    plans = [each for each in graphs if each.suffix in _PLANS]
    portable = [each for each in graphs if each not in plans]
    usable = {"tensorrt": plans or portable, "cpu": portable}.get(engine)
    if not usable:
        engines = "tensorrt or cpu" if portable else "tensorrt"
        raise SetupError(
            f"{name} is an estimator ({graphs[0].name}), which needs --engine {engines}"
        )
    if len(usable) > 1:
        found = ", ".join(each.name for each in usable)
        raise SetupError(f"{name} holds several models ({found}); name the file itself")
    return usable[0]


def _from_hub(name: str, task: str, format: str | None) -> Source:
    from huggingface_hub import errors, hf_hub_download, logging, snapshot_download

    logging.set_verbosity_error()  # it would warn of each of its retries
    (repository, _, revision), folder = name.partition("@"), None
    try:
        folder = Path(hf_hub_download(repository, "config.json", revision=revision or None)).parent
        student, format = _check(name, task, _config(folder), format)
        # Each fallback is fetched only if needed: repositories often hold the weights twice.
        for patterns, lacking in (
            (_TOKENIZER + _CHAT + _WEIGHTS[0] + _ADAPTER[:1], lambda: True),
            (_WEIGHTS[1], lambda: not _weights(folder)),
            (_OLD_TOKENIZER, lambda: not (student or (folder / "tokenizer.json").exists())),
        ):
            if lacking():
                snapshot_download(repository, revision=folder.name, allow_patterns=patterns)
        if others := [each for each in _shards(_weights(folder)) if not (folder / each).exists()]:
            snapshot_download(repository, revision=folder.name, allow_patterns=others)
    except SetupError:
        raise
    except Exception as error:  # those of the hub's HTTP client and of its Xet client share no base
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        if isinstance(error, errors.GatedRepoError):
            reason = "it is gated; accept its terms on the hub and set $HF_TOKEN"
        elif isinstance(error, errors.RemoteEntryNotFoundError) and folder is None:
            reason = f"it has no config.json; if it is a LoRA adapter, {_MERGE}"
        elif folder is not None:
            raise SetupError(
                f"the download of {name} stopped ({reason}); the same command carries on"
            ) from None
        raise SetupError(f"{name} is not a folder, and the hub did not give it: {reason}") from None
    _refuse_adapter(name, folder)
    if not _weights(folder):
        raise SetupError(f"{name} has no weights (model.safetensors or pytorch_model.bin)")
    return Source(repository, folder, commit=folder.name, student=student, format=format)


def _config(folder: Path) -> dict[str, Any]:
    return json_object(folder / "config.json")


def _weights(folder: Path) -> list[Path]:
    found = _matching(folder, _WEIGHTS[0]) or _matching(folder, _WEIGHTS[1])
    return sorted({*found, *_matching(folder, list(map(glob.escape, _shards(found))))})


def _shards(files: list[Path]) -> list[str]:
    """The names that an index among these files gives, which may be any."""
    indices = (json_object(path) for path in files if path.name.endswith(".index.json"))
    maps = (each for index in indices if isinstance(each := index.get("weight_map"), dict))
    return sorted({str(name) for each in maps for name in each.values()})


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern)})
