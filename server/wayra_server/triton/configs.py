"""Triton's configs and `model.py` files, as they follow from a task's schema and its model."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.field_mask_pb2 import FieldMask
from tritonclient.grpc import model_config_pb2 as pb

from wayra.protocol import names, request_ids
from wayra.protocol.constants import BYTES, DIRECT, OFFSETS, SLICED
from wayra.protocol.errors import SetupError
from wayra.protocol.schema import FINGERPRINT, Tensor
from wayra_core import tasks
from wayra_core.engines.signature import TensorType
from wayra_core.manifest import PLAN, Manifest, ModelSpec
from wayra_core.pipeline.work import Task
from wayra_core.runner import OUTPUT_SLOTS

FILE = "config.pbtxt"

_PYTHON_WARM_UP = 1024  # tokens; a wider row would only keep a CPU from starting
_VALUES = "model_outputs"
"""Within an ensemble, where a task's results may be called `scores` or `logits` too."""
_WIRING = ("input", "output", "ensemble_scheduling")
_PYTHON = 'backend: "python"\nmax_batch_size: 0\n'
_ON_CPU = """# `wayra serve` sets the count by the cores that it finds, unless one is given here.
instance_group [{ kind: KIND_CPU }]
"""
_QUEUE = """# Small calls ask for priority 1 and pass bulk work. A full queue refuses at once.
dynamic_batching {
  priority_levels: 2
  default_priority_level: 2
  default_queue_policy { max_queue_size: 512 }
}
"""
_ALLOCATION = """# Each profile has a context, which would otherwise hold the largest one's memory.
parameters {
  key: "execution_context_allocation_strategy"
  value { string_value: "ON_PROFILE_CHANGE" }
}
"""
_INFO = f"""# What this server runs, and its probe texts. It fails while a stage is down.
{_PYTHON}output {{ name: "info" data_type: TYPE_STRING dims: [1] }}
output {{ name: "probes" data_type: TYPE_STRING dims: [1] }}
output {{ name: "probes_by_model" data_type: TYPE_STRING dims: [1] }}
parameters {{ key: "queue_length" value {{ string_value: "512" }} }}
instance_group [{{ kind: KIND_CPU }}]
"""
_DIRECT = """backend: "python"
max_batch_size: 128  # requests
input { name: "texts" data_type: TYPE_STRING dims: [-1] allow_ragged_batch: true }
output { name: "records" data_type: TYPE_UINT8 dims: [-1, -1] }
dynamic_batching {}
"""


def read(model: Path) -> Any:
    try:
        return text_format.Parse((model / FILE).read_text(encoding="utf-8"), pb.ModelConfig())
    except text_format.ParseError as error:
        raise SetupError(f"{model / FILE} is not a Triton config: {error}") from None


def write(model: Path, config: Any) -> None:
    text = text_format.MessageToString(config, use_short_repeated_primitives=True)
    (model / FILE).write_text(text, encoding="utf-8")


def create(repository: Path, model: str, spec: ModelSpec) -> None:
    for name, text in (*_configs(model, spec, {}), ("info", _INFO)):
        _create(repository / name, text)


def create_aliases(repository: Path, manifest: Manifest) -> None:
    """A default that has a NAME answers as `TASK` too, from the same stages."""
    for task, model in names.defaults(manifest.models).items():
        if task == model:
            continue
        texts = dict(_configs(model, manifest.models[model], {}))
        _create(repository / task, texts[model])
        given, answers = _public(tasks.served_by(model, manifest.models[model]))
        step = _step(model + SLICED, given, answers, ({}, {}))
        _create(repository / (task + SLICED), _ensemble(given, answers, step))


def create_borrowed(repository: Path, manifest: Manifest, omitted: Collection[str]) -> list[Path]:
    """The models of the tasks that use another's forward model."""
    return [
        _create(repository / name, text)
        for task in manifest.borrowed.keys() - omitted
        for name, text in _configs(task, manifest.spec(task), {})
        if name != f"{task}_forward"
    ]


def create_direct(repository: Path, model: str) -> Path:
    return _create(repository / (model + DIRECT), _DIRECT)


def rewire(repository: Path, model: str, spec: ModelSpec) -> None:
    """Give the configs today's tensors, and keep what else the user has set."""
    _update(repository, _configs(model, spec, {}), _WIRING)


def refit(repository: Path, model: str, spec: ModelSpec, unused: dict[str, TensorType]) -> None:
    """Follow a ready-made plan's tensors and shapes. Triton wants even `unused` ones declared."""
    _update(repository, _configs(model, spec, unused), (*_WIRING, "max_batch_size", "model_warmup"))
    forward = read(folder := repository / f"{model}_forward")
    for group in forward.instance_group:
        group.profile[:] = _usable_profiles(spec)
    write(folder, forward)


def _update(repository: Path, texts: Iterable[tuple[str, str]], fields: tuple[str, ...]) -> None:
    for name, text in texts:
        config, fresh = read(repository / name), text_format.Parse(text, pb.ModelConfig())
        FieldMask(paths=fields).MergeMessage(fresh, config, True, True)
        write(repository / name, config)


def _create(model: Path, text: str) -> Path:
    (model / "1").mkdir(parents=True, exist_ok=True)
    (model / FILE).write_text(f'name: "{model.name}"\n{text}', encoding="utf-8")
    if 'backend: "python"' in text:
        stage = model.name.rpartition("_")[2].title()
        code = f"from wayra_server.backend import {stage}\n\n\nclass TritonPythonModel({stage}):\n"
        (model / "1" / "model.py").write_text(code + "    pass\n")
    return model


def _configs(
    name: str, spec: ModelSpec, unused: dict[str, TensorType]
) -> Iterator[tuple[str, str]]:
    task = tasks.served_by(name, spec)
    schema = task.schema
    given, answers = _public(task)
    yield f"{name}_forward", _forward(spec, unused)
    if schema.one_stage:
        step = _step(name + SLICED, given, answers, ({}, {}))
        yield name, f"# {schema.about}\n{_ensemble(given, answers, step)}"
        about = "# Does all but the model's work, and calls a forward model once a slice.\n"
        yield name + SLICED, about + _PYTHON + _tensors(given, answers) + _QUEUE + _ON_CPU
        return
    prepared = [each for each in answers if each.name in task.prepared]
    reduced = [each for each in answers if each not in prepared]
    rows = [Tensor(n, spec.type_of(n), (-1, -1, *spec.input_shape(n))) for n in spec.inputs]
    index = [
        Tensor(OUTPUT_SLOTS, "int32", about="where the values that count lie in `scores`"),
        Tensor("layout", "int64", (-1, task.layout_columns), "which item each is for, then a tag"),
    ]
    shape = (-1, 1) if spec.padded and spec.is_plan else (-1, -1, *spec.value_shape)
    scores = Tensor("scores", spec.output_type, shape)
    steps = {
        "tokenize": (given, [*rows, *index, *prepared]),
        "forward": (rows, [replace(scores, name=spec.output)]),
        "reduce": ([scores, *index], reduced),
    }
    passed_on = {"forward": ({}, {spec.output: _VALUES}), "reduce": ({scores.name: _VALUES}, {})}
    wiring = "".join(
        _step(f"{name}_{stage}", *steps[stage], passed_on.get(stage, ({}, {}))) for stage in steps
    )
    yield name, f"# {schema.about}\n{_ensemble(given, answers, wiring)}"
    about = "# Packs texts into [rows, width]. Positions restart at each, and are -1 in padding.\n"
    yield f"{name}_tokenize", about + _PYTHON + _tensors(*steps["tokenize"]) + _QUEUE + _ON_CPU
    about = "# Folds the model's outputs back into one result an item.\n"
    yield f"{name}_reduce", about + _PYTHON + _tensors(*steps["reduce"]) + _ON_CPU
    about = f"# For a request that one pass cannot hold. It calls {name}_forward once a slice.\n"
    yield name + SLICED, about + _PYTHON + _tensors(given, answers) + _QUEUE + _ON_CPU


def _public(task: Task) -> tuple[list[Tensor], list[Tensor]]:
    schema, texts = task.schema, list(task.schema.texts)
    if task.head == "block":
        texts[:1] = [
            first := replace(texts[0], optional=True),
            Tensor(first.name + BYTES, "uint8", about="or all texts end to end", optional=True),
            Tensor(
                first.name + OFFSETS, "int64", about="where each begins, and the end", optional=True
            ),
        ]
    answers = [*schema.results, *schema.details, FINGERPRINT, request_ids.OUTPUT]
    return [*texts, *schema.options], answers


def _ensemble(inputs: list[Tensor], outputs: list[Tensor], steps: str) -> str:
    head = 'platform: "ensemble"\nmax_batch_size: 0\n'
    return f"{head}{_tensors(inputs, outputs)}ensemble_scheduling {{\n{steps}}}\n"


def _step(
    model: str, inputs: list[Tensor], outputs: list[Tensor], renamed: tuple[dict[str, str], ...]
) -> str:
    """`renamed` has the inputs and the outputs that the ensemble knows by other names."""
    text = f'  step {{\n    model_name: "{model}"\n    model_version: 1\n'
    for side, tensors, others in zip(("input", "output"), (inputs, outputs), renamed, strict=True):
        for key in (each.name for each in tensors):
            text += f'    {side}_map {{ key: "{key}" value: "{others.get(key, key)}" }}\n'
    return text + "  }\n"


def _forward(spec: ModelSpec, unused: dict[str, TensorType]) -> str:
    plan = spec.is_plan
    text = "# The model, which is in 1/. Callers' rows share a pass.\n"
    text += 'platform: "tensorrt_plan"\n' if plan else 'backend: "python"\n'
    text += f'default_model_filename: "{PLAN if plan else "model.py"}"\n'
    text += f"max_batch_size: {spec.max_rows}  # rows\n"
    for name in spec.inputs:
        ragged = " allow_ragged_batch: true" * spec.ragged
        text += _tensor(
            "input", Tensor(name, spec.type_of(name), (-1, *spec.input_shape(name))), ragged
        )
    shape = [-1, 1][: spec.output_rank] if spec.padded and plan else [-1, -1, *spec.value_shape]
    for name, (dtype, dims) in {spec.output: (spec.output_type, shape), **unused}.items():
        # A batching model's tensors need a dimension beyond the batch.
        reshape = "" if dims[1:] else " reshape {}"
        text += _tensor("output", Tensor(name, dtype, tuple(dims[1:] or [1])), reshape)
    text += _ALLOCATION * plan
    text += _QUEUE
    for number, profile in enumerate(spec.profiles):
        sizes = (f"{rows}x{width}" for rows, width in profile)
        text += "# Profile {}, in rows x width: min {}, opt {}, max {}\n".format(number, *sizes)
    kind, profiles = "CPU" if spec.runtime == "onnx" else "GPU", _usable_profiles(spec)
    text += f"instance_group [{{ kind: KIND_{kind} profile: {profiles} }}]\n".replace("'", '"')
    widest = spec.widths[-1] if plan else min(spec.widths[-1], _PYTHON_WARM_UP)
    text += 'model_warmup {\n  name: "widest"\n  batch_size: 1\n'
    for name in spec.inputs:
        sample = f"data_type: {_type(spec.type_of(name))} dims: {[widest, *spec.input_shape(name)]}"
        text += f'  inputs {{ key: "{name}" value {{ {sample} zero_data: true }} }}\n'
    return text + "}\n"


def _usable_profiles(spec: ModelSpec) -> list[str]:
    """Triton uses only those that are listed, and fails on one that begins above the batch size."""
    profiles = enumerate(spec.profiles if spec.is_plan else ())
    return [str(number) for number, (least, *_) in profiles if least[0] <= spec.max_rows]


def _tensors(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> str:
    lines = [_tensor("input", each, " optional: true" * each.optional) for each in inputs]
    return "".join(lines + [_tensor("output", each) for each in outputs])


def _tensor(side: str, tensor: Tensor, more: str = "") -> str:
    fields = f'name: "{tensor.name}" data_type: {_type(tensor.dtype)} dims: {list(tensor.dims)}'
    return f"{side} {{ {fields}{more} }}" + (f"  # {tensor.about}\n" if tensor.about else "\n")


def _type(dtype: str) -> str:
    return "TYPE_" + dtype.upper().replace("FLOAT", "FP")
