"""The text of Triton's `config.pbtxt` files, made from a task's schema and a model's spec.

A served model such as `nli` is several Triton models: the public ensemble `nli`, its stages
`nli_tokenize`, `nli_forward` and `nli_reduce`, and `nli_sliced` for large requests. `wayra serve`
may add `nli_direct`, which takes small calls through all three steps in one process. The configs
are written as text, and not through protobuf, so that they keep their comments for their readers.

The queues hold 512 requests here. `wayra serve --queue-length` replaces that number.

These words are used below:

- A *schema* lists a task's inputs and outputs, and a *spec* describes one built model.
- An *ensemble* is a Triton model that only passes tensors through other models, its steps.
- A *plan* is a model that TensorRT has compiled. Its *profiles* are the input shapes it accepts.
- An *estimator* is a ready-made graph that gives one perplexity for each text.
- A *student* is a small model made by `wayra distill`, which has one stage: `MODEL_student`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

from wayra.protocol import SCHEMAS, names, request_ids
from wayra.protocol.constants import BYTES, OFFSETS, SLICED
from wayra.protocol.schema import FINGERPRINT, REPLICA, Schema, Tensor
from wayra_core import tasks
from wayra_core.engines.signature import TensorType
from wayra_core.manifest import PLAN, ModelSpec, student_stage
from wayra_core.pipeline.task import Task
from wayra_core.runner import OUTPUT_INDICES

_MAX_PYTHON_WARM_UP_TOKENS = 1024
"""The widest warm-up row for a Python stage. A wider one would delay a start on a CPU."""
_MODEL_OUTPUTS = "model_outputs"
"""An ensemble's own name for the forward model's output, since a result may have the same name."""

_PYTHON_BACKEND = 'backend: "python"\nmax_batch_size: 0\n'
_CPU_INSTANCES = """\
# `wayra serve` sets the count by the cores that it finds, unless one is given here.
instance_group [{ kind: KIND_CPU }]
"""
_PRIORITY_QUEUE = """\
# Small calls ask for priority 1 and pass bulk work. A full queue refuses at once.
dynamic_batching {
  priority_levels: 2
  default_priority_level: 2
  default_queue_policy { max_queue_size: 512 }
}
"""
_PLAN_ALLOCATION = """\
# TensorRT makes an execution context for each profile. With this setting, each one allocates the
# memory that its own profile needs, and not the memory that the largest profile needs.
parameters {
  key: "execution_context_allocation_strategy"
  value { string_value: "ON_PROFILE_CHANGE" }
}
"""

INFO_CONFIG = """\
# What this server runs, and its probe texts. It fails while a stage is down.
backend: "python"
max_batch_size: 0
output { name: "info" data_type: TYPE_STRING dims: [1] }
output { name: "probes" data_type: TYPE_STRING dims: [1] }
parameters { key: "queue_length" value { string_value: "512" } }
instance_group [{ kind: KIND_CPU }]
"""
"""The config of the `info` model."""


def for_model(model: str, spec: ModelSpec) -> dict[str, str]:
    """Return the configs of a served model's ensemble and stages, by Triton model."""
    if spec.is_student:
        return _for_student(model, spec)
    task = tasks.task_for_model(model, spec)
    inputs, outputs = _public_tensors(model, spec)
    if task.schema.has_ensemble:
        steps, configs = _three_stages(model, spec, task)
        purpose = f"For a request that one pass cannot hold. It calls {model}_forward once a slice."
    else:
        steps, configs = _step(model + SLICED, inputs, outputs), {}
        purpose = "Does all but the model's work, and calls a forward model once a slice."
    configs[model] = f"# {task.schema.about}\n{_ensemble(inputs, outputs, steps)}"
    configs[model + SLICED] = _python_stage(purpose, inputs, outputs, has_queue=True)
    configs[f"{model}_forward"] = forward(spec, unused_outputs={})
    return configs


def for_alias(task: str, model: str, spec: ModelSpec) -> dict[str, str]:
    """Return the configs with which a named model, such as `nli-es`, also answers as `nli`.

    This is for a task's default model, when the user has given that model a name.
    """
    inputs, outputs = _public_tensors(model, spec)
    stage = student_stage(model) if spec.is_student else model + SLICED
    return {
        task: for_model(model, spec)[model],
        task + SLICED: _ensemble(inputs, outputs, _step(stage, inputs, outputs)),
    }


def direct(schema: Schema) -> str:
    """Return the config of `MODEL_direct`, which gives a record of packed results for each item."""
    tensors = schema.direct_inputs()
    fields = " allow_ragged_batch: true"
    if len(tensors) > 1:  # a request has one of them, and is batched with those that have the same
        fields += " optional: true"
    text = 'backend: "python"\nmax_batch_size: 128  # requests\n'
    text += "".join(_tensor("input", Tensor(name), fields) for name in tensors)
    return text + _tensor("output", Tensor("records", "uint8", (-1, -1))) + "dynamic_batching {}\n"


def forward(spec: ModelSpec, unused_outputs: Mapping[str, TensorType]) -> str:
    """Return the config of `MODEL_forward`, the stage that runs the neural network.

    Triton wants even the unused outputs of a plan declared.
    """
    text = "# The model, which is in 1/. Callers' rows share a pass.\n"
    text += 'platform: "tensorrt_plan"\n' if spec.is_plan else 'backend: "python"\n'
    text += f'default_model_filename: "{PLAN if spec.is_plan else "model.py"}"\n'
    text += f"max_batch_size: {spec.max_rows}  # rows\n"
    for name in spec.inputs:
        tensor = Tensor(name, spec.type_of(name), (-1,))
        text += _tensor("input", tensor, " allow_ragged_batch: true" if spec.ragged else "")

    if spec.is_estimator and spec.is_plan:
        output_shape = [-1] if spec.output_rank == 1 else [-1, 1]  # one number for each row
    else:
        output_shape = [-1, -1, *spec.value_shape]
    outputs = {spec.output: (spec.output_type, output_shape), **unused_outputs}
    for name, (dtype, shape) in outputs.items():
        if len(shape) > 1:
            text += _tensor("output", Tensor(name, dtype, tuple(shape[1:])))
        else:  # a batching model's tensors need a dimension beyond the batch
            text += _tensor("output", Tensor(name, dtype, (1,)), " reshape {}")

    if spec.is_plan:
        text += _PLAN_ALLOCATION
    text += _PRIORITY_QUEUE
    for number, profile in enumerate(spec.profiles):
        smallest, favoured, largest = (f"{rows}x{width}" for rows, width in profile)
        text += (
            f"# Profile {number}, in rows x width: min {smallest}, opt {favoured}, max {largest}\n"
        )
    kind = "KIND_CPU" if spec.runtime in ("onnx", "pytorch") else "KIND_GPU"
    text += f"instance_group [{{ kind: {kind} profile: {json.dumps(usable_profiles(spec))} }}]\n"
    return text + _warm_up(spec)


def usable_profiles(spec: ModelSpec) -> list[str]:
    """List the plan's profiles for Triton, which fails on one that begins above the batch size."""
    if not spec.is_plan:
        return []
    return [
        str(number)
        for number, (smallest, *_) in enumerate(spec.profiles)
        if smallest[0] <= spec.max_rows
    ]


def _for_student(model: str, spec: ModelSpec) -> dict[str, str]:
    """Return the configs of a student's one stage, and of both public models, which lead to it."""
    inputs, outputs = _public_tensors(model, spec)
    stage = student_stage(model)
    about = SCHEMAS[names.task_of(model)].about
    public = f"# {about}\n{_ensemble(inputs, outputs, _step(stage, inputs, outputs))}"
    purpose = "The student, which is in 1/. It takes a request of any size, and uses every core."
    return {
        model: public,
        model + SLICED: public,
        stage: _python_stage(purpose, inputs, outputs, has_queue=True),
    }


def _three_stages(model: str, spec: ModelSpec, task: Task) -> tuple[str, dict[str, str]]:
    """Return the ensemble's steps, and the configs of its tokenize and reduce stages."""
    inputs, outputs = _public_tensors(model, spec)
    # The "ready" outputs are the results that are known as soon as the texts are tokenized.
    from_tokenize = [tensor for tensor in outputs if tensor.name in task.ready_output_names]
    from_reduce = [tensor for tensor in outputs if tensor.name not in task.ready_output_names]
    rows = [Tensor(name, spec.type_of(name), (-1, -1)) for name in spec.inputs]
    for_reduce = [
        Tensor(OUTPUT_INDICES, "int32", about="where the values that count lie in `scores`"),
        Tensor(
            "layout",
            "int64",
            (-1, task.layout_columns),
            "the task's own table, which reduce needs to make the results",
        ),
    ]
    scores_shape = (-1, 1) if spec.is_estimator and spec.is_plan else (-1, -1, *spec.value_shape)
    scores = Tensor("scores", spec.output_type, scores_shape)
    tokenize_outputs = [*rows, *for_reduce, *from_tokenize]
    reduce_inputs = [scores, *for_reduce]

    steps = _step(f"{model}_tokenize", inputs, tokenize_outputs)
    steps += _step(
        f"{model}_forward",
        rows,
        [replace(scores, name=spec.output)],
        renamed_outputs={spec.output: _MODEL_OUTPUTS},
    )
    steps += _step(
        f"{model}_reduce", reduce_inputs, from_reduce, renamed_inputs={scores.name: _MODEL_OUTPUTS}
    )
    configs = {
        f"{model}_tokenize": _python_stage(
            "Packs texts into [rows, width]. Positions restart at each, and are -1 in padding.",
            inputs,
            tokenize_outputs,
            has_queue=True,
        ),
        f"{model}_reduce": _python_stage(
            "Folds the model's outputs back into one result an item.",
            reduce_inputs,
            from_reduce,
            has_queue=False,
        ),
    }
    return steps, configs


def _public_tensors(model: str, spec: ModelSpec) -> tuple[list[Tensor], list[Tensor]]:
    """Return the inputs and the outputs that callers see."""
    schema = SCHEMAS[names.task_of(model)]
    texts = list(schema.texts)
    if spec.is_student:  # a student also takes its first text as one buffer
        name = texts[0].name
        texts[:1] = [
            replace(texts[0], optional=True),
            Tensor(name + BYTES, "uint8", about="or all texts end to end", optional=True),
            Tensor(name + OFFSETS, "int64", about="where each begins, and the end", optional=True),
        ]
    outputs = [*schema.results, *schema.details, FINGERPRINT, request_ids.OUTPUT, REPLICA]
    return [*texts, *schema.options], outputs


def _python_stage(
    purpose: str, inputs: list[Tensor], outputs: list[Tensor], *, has_queue: bool
) -> str:
    queue = _PRIORITY_QUEUE if has_queue else ""
    return f"# {purpose}\n{_PYTHON_BACKEND}{_tensors(inputs, outputs)}{queue}{_CPU_INSTANCES}"


def _ensemble(inputs: list[Tensor], outputs: list[Tensor], steps: str) -> str:
    header = 'platform: "ensemble"\nmax_batch_size: 0\n'
    return f"{header}{_tensors(inputs, outputs)}ensemble_scheduling {{\n{steps}}}\n"


def _step(
    model: str,
    inputs: list[Tensor],
    outputs: list[Tensor],
    renamed_inputs: Mapping[str, str] = {},
    renamed_outputs: Mapping[str, str] = {},
) -> str:
    """Write one step of an ensemble. A tensor keeps its name there unless it is renamed."""
    text = f'  step {{\n    model_name: "{model}"\n    model_version: 1\n'
    sides = (("input", inputs, renamed_inputs), ("output", outputs, renamed_outputs))
    for side, tensors, renamed in sides:
        for tensor in tensors:
            in_ensemble = renamed.get(tensor.name, tensor.name)
            text += f'    {side}_map {{ key: "{tensor.name}" value: "{in_ensemble}" }}\n'
    return text + "  }\n"


def _warm_up(spec: ModelSpec) -> str:
    """Have Triton run one wide row of zeros before the model counts as ready."""
    width = spec.widths[-1] if spec.is_plan else min(spec.widths[-1], _MAX_PYTHON_WARM_UP_TOKENS)
    text = 'model_warmup {\n  name: "widest"\n  batch_size: 1\n'
    for name in spec.inputs:
        sample = f"data_type: {_data_type(spec.type_of(name))} dims: [{width}] zero_data: true"
        text += f'  inputs {{ key: "{name}" value {{ {sample} }} }}\n'
    return text + "}\n"


def _tensors(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> str:
    lines = [
        _tensor("input", tensor, " optional: true" if tensor.optional else "") for tensor in inputs
    ]
    lines += [_tensor("output", tensor) for tensor in outputs]
    return "".join(lines)


def _tensor(side: str, tensor: Tensor, more_fields: str = "") -> str:
    fields = (
        f'name: "{tensor.name}" data_type: {_data_type(tensor.dtype)} dims: {list(tensor.dims)}'
    )
    comment = f"  # {tensor.about}" if tensor.about else ""
    return f"{side} {{ {fields}{more_fields} }}{comment}\n"


def _data_type(dtype: str) -> str:
    """Spell a numpy type as Triton does, such as TYPE_FP32."""
    return "TYPE_" + dtype.upper().replace("FLOAT", "FP")
