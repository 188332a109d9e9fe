"""Building the stages' files from an estimator: a tokenizer, and a graph or a plan."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import onnx

from wayra.protocol.errors import SetupError
from wayra_core.building import vocabulary
from wayra_core.building.job import BuildJob
from wayra_core.engines import shapes
from wayra_core.engines.cpu import open_graph
from wayra_core.engines.signature import Signature, TensorType
from wayra_core.manifest import GRAPH, PADDED_INPUTS, PADDED_OUTPUT, PLAN, ModelSpec, files_of
from wayra_core.tasks import TASKS

_PUBLISHED = Signature(
    inputs=dict.fromkeys(PADDED_INPUTS, ("int64", [-1, -1])),
    outputs={PADDED_OUTPUT: ("float32", [-1])},
)
"""Stands in for a ready-made plan's own, which can be read only on its GPU."""


def build(job: BuildJob, out: Path) -> ModelSpec:
    source, folder = job.source, files_of(out, job.task, "forward")
    task = TASKS[job.task].estimator
    assert task is not None and source.graph is not None
    if job.window or (source.is_plan and job.profiles):
        option = "--window" if job.window else f"--{job.task}-profile"
        raise SetupError(f"{option} does not apply to the estimator {source.graph.name}")
    tokenizer = vocabulary.prepare(source, files_of(out, job.task, "tokenize"), None)
    if source.is_plan:
        shutil.copyfile(source.graph, folder / PLAN)
    signature = _PUBLISHED if source.is_plan else _copy_graph(source.graph, folder / GRAPH)
    fields = signature.estimator_fields(source.graph.name)
    rows, width = signature.inputs["input_ids"][1]
    if width > 0 and any(shape[1] != width for profile in job.profiles for shape in profile):
        raise SetupError(f"{source.graph.name} takes a width of {width} only, so profiles must too")
    sizes = shapes.for_estimator(
        fields["window"], 1 if rows == 1 else None, width > 0, job.profiles
    )
    spec = ModelSpec(
        **job.identity(fields["window"], []),
        **asdict(sizes),
        **fields,
        head=task.head,
        padded=True,
        runtime="ready_plan" if source.is_plan else "onnx" if job.engine == "cpu" else "plan",
        architecture="estimator",
        parameters=sum(file.stat().st_size for file in folder.iterdir()) // 4,
        vocab_size=tokenizer.get_vocab_size(),
    )
    items = list(task.probes(spec, tokenizer))
    if source.is_plan:
        return replace(spec, probes=[{"input": item, "expected": None} for item in items])

    session, probes = open_graph(folder / GRAPH), []
    tokenizer.enable_truncation(spec.window)
    tokenizer.enable_padding(length=width if width > 0 else None)
    for item in items:
        encoding = tokenizer.encode(item[0])
        planes = np.array([[encoding.ids], [encoding.attention_mask]], spec.input_type)
        (value,) = session.run([spec.output], dict(zip(spec.inputs, planes, strict=True)))
        probes.append({"input": item, "expected": task.expected(spec, value)})
    return replace(spec, probes=probes)


def _copy_graph(source: Path, target: Path) -> Signature:
    """Through onnx, which finds weights that are kept in other files."""
    try:
        model = onnx.load(source)
    except Exception as error:  # protobuf's and onnx's errors share no base
        raise SetupError(f"{source} is not a readable ONNX model: {error}") from None
    # Triton refuses a plan that has an output which its config lacks.
    if any(each.name == PADDED_OUTPUT for each in model.graph.output):
        for extra in [each for each in model.graph.output if each.name != PADDED_OUTPUT]:
            model.graph.output.remove(extra)
    weights = {initializer.name for initializer in model.graph.initializer}
    signature = Signature(
        inputs={each.name: _type(each) for each in model.graph.input if each.name not in weights},
        outputs={each.name: _type(each) for each in model.graph.output},
    )
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")
    return signature


def _type(value: onnx.ValueInfoProto) -> TensorType:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return dtype, [dimension.dim_value or -1 for dimension in tensor.shape.dim]
