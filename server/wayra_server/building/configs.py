"""Triton's configs: those of `model_repository/`, fitted to a model and an engine."""

import shutil
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as pb

import wayra_server
from wayra.protocol.errors import SetupError
from wayra_server.building.signature import TensorType
from wayra_server.manifest import ModelSpec, files_of, model_names
from wayra_server.packed import INPUTS, OUTPUT

FILE = "config.pbtxt"

_PACKAGE = Path(wayra_server.__file__).parent
# A wheel holds the templates inside the package; a checkout has them at its root.
TEMPLATES = next(
    folder
    for folder in (_PACKAGE / "model_repository", _PACKAGE.parents[1] / "model_repository")
    if folder.exists()
)
_TYPES = {
    "int32": pb.TYPE_INT32,
    "int64": pb.TYPE_INT64,
    "float16": pb.TYPE_FP16,
    "float32": pb.TYPE_FP32,
}
_FORWARD_MODEL = (
    "from wayra_server.backend import Forward\n\n\nclass TritonPythonModel(Forward):\n    pass\n"
)


def read(model: Path) -> Any:
    try:
        return text_format.Parse((model / FILE).read_text(encoding="utf-8"), pb.ModelConfig())
    except text_format.ParseError as error:
        raise SetupError(f"{model / FILE} is not a Triton config: {error}") from None


def write(model: Path, config: Any, header: str = "") -> None:
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    (model / FILE).write_text(header + text, encoding="utf-8")


def copy_templates(task: str, out: Path) -> None:
    for name in (*model_names(task), "info"):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(TEMPLATES / name, out / name, ignore=ignored, copy_function=shutil.copyfile)


def fit(
    repository: Path, task: str, spec: ModelSpec, unused: dict[str, TensorType] | None = None
) -> None:
    """Rewrite the configs that depend on the model. The others keep their comments.

    Triton wants even the `unused` outputs of a ready-made plan declared.
    """
    folder = repository / f"{task}_forward"
    forward = read(folder)
    if spec.kind == "estimator":
        _rewire_for_estimator(repository, task, spec, forward)
    if spec.kind == "nli" and len(spec.labels) != forward.output[0].dims[-1]:
        reduce = read(repository / f"{task}_reduce")
        forward.output[0].dims[-1] = reduce.input[0].dims[-1] = len(spec.labels)
        write(repository / f"{task}_reduce", reduce)

    for name, tensor in (unused or {}).items():
        _declare_output(forward, name, *tensor)
    forward.max_batch_size = spec.max_rows
    forward.model_warmup[0].ClearField("inputs")
    for tensor in forward.input:
        tensor.allow_ragged_batch = spec.ragged
        sample = forward.model_warmup[0].inputs[tensor.name]
        sample.data_type, sample.zero_data = tensor.data_type, True
        sample.dims.append(spec.widths[-1])

    group = forward.instance_group[0]
    group.ClearField("profile")
    if spec.runtime in ("plan", "ready_plan"):
        # Triton fails to load a profile that begins above the batch size.
        usable = (n for n, (low, *_) in enumerate(spec.profiles) if low[0] <= spec.max_rows)
        group.profile.extend(map(str, usable))
    else:
        forward.ClearField("platform")
        forward.backend, forward.default_model_filename = "python", "model.py"
        group.kind = group.KIND_CPU if spec.runtime == "onnx" else group.KIND_GPU
        (files_of(repository, task, "forward") / "model.py").write_text(_FORWARD_MODEL)
    header = "".join(
        f"# Profile {number}, in rows x width: min {low[0]}x{low[1]}, opt {best[0]}x{best[1]}, "
        f"max {high[0]}x{high[1]}\n"
        for number, (low, best, high) in enumerate(spec.profiles)
    )
    write(folder, forward, header)


def _declare_output(config: Any, name: str, dtype: str, shape: list[int]) -> Any:
    data_type = _TYPES.get(dtype) or f"TYPE_{dtype.upper()}"
    output = config.output.add(name=name, data_type=data_type, dims=shape[1:] or [1])
    if len(shape) == 1:
        output.reshape.SetInParent()  # a batching model's tensors need a dimension beyond the batch
    return output


def _rewire_for_estimator(repository: Path, task: str, spec: ModelSpec, forward: Any) -> None:
    ensemble, tokenize, reduce = (
        read(repository / name) for name in (task, f"{task}_tokenize", f"{task}_reduce")
    )
    first, middle, _ = ensemble.ensemble_scheduling.step
    names = INPUTS["estimator"]
    for tensors, mapping in (
        (tokenize.output, first.output_map),
        (forward.input, middle.input_map),
    ):
        for tensor in [each for each in tensors if each.name in (*INPUTS["causal"], *names)]:
            del mapping[tensor.name]
            tensors.remove(tensor)
        mapping.update({name: name for name in names})
    for name in names:
        tokenize.output.add(name=name, data_type=_TYPES[spec.input_type], dims=[-1, -1])
        forward.input.add(name=name, data_type=_TYPES[spec.input_type], dims=[-1])

    forward.ClearField("output")
    output = _declare_output(
        forward, OUTPUT["estimator"], spec.output_type, [-1, 1][: spec.output_rank]
    )
    middle.output_map.clear()
    middle.output_map[output.name] = "scores"
    reduce.input[0].data_type = output.data_type
    reduce.input[0].dims[:] = [-1, 1]
    for config in (ensemble, tokenize, reduce):
        write(repository / config.name, config)
