"""Builds an estimator into the files that an engine runs.

An *estimator* is a tokenizer and a ready-made model that gives a text's perplexity directly. The
model takes `input_ids` and `attention_mask`, each `[rows, width]` with one padded text in a row,
and gives one `ppl` for each row. It comes as an ONNX graph or as a compiled TensorRT plan.

`build` is called once for each estimator that is missing from the cache. It copies the files and
returns a `ModelSpec`, which is the model's entry in the built folder's manifest. The spec includes
*probes*: test inputs, with the results that the self-check must later find for them.
"""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from tokenizers import Tokenizer

from wayra.protocol.errors import SetupError
from wayra_core.building import vocabulary
from wayra_core.building.job import BuildJob
from wayra_core.engines import shapes
from wayra_core.engines.cpu import open_graph
from wayra_core.engines.signature import Signature, TensorType
from wayra_core.manifest import (
    GRAPH,
    PADDED_INPUTS,
    PADDED_OUTPUT,
    PLAN,
    ModelSpec,
    Runtime,
    files_of,
)
from wayra_core.pipeline.task import Task
from wayra_core.tasks import TASKS

_FREE_DIMENSION = -1
_BYTES_PER_PARAMETER = 4

_ASSUMED_PLAN_SIGNATURE = Signature(
    inputs=dict.fromkeys(PADDED_INPUTS, ("int64", [_FREE_DIMENSION, _FREE_DIMENSION])),
    outputs={PADDED_OUTPUT: ("float32", [_FREE_DIMENSION])},
)
"""A plan's tensors can be read only on its GPU, so until then they are taken to be as published."""


def build(job: BuildJob, out: Path) -> ModelSpec:
    """Write the job's tokenizer and its graph or plan into their existing folders under `out`.

    Raises:
        SetupError: The model is not an estimator, or the job has an option that does not fit it.
    """
    source = job.source
    task = TASKS[job.task].estimator
    assert task is not None and source.graph is not None
    if job.window or (source.is_plan and job.profiles):
        option = "--window" if job.window else f"--{job.task}-profile"
        raise SetupError(f"{option} does not apply to the estimator {source.graph.name}")

    tokenizer = vocabulary.save_tokenizer(
        source, files_of(out, job.task, "tokenize"), vocab_size=None
    )
    forward_folder = files_of(out, job.task, "forward")
    if source.is_plan:
        shutil.copyfile(source.graph, forward_folder / PLAN)
        signature = _ASSUMED_PLAN_SIGNATURE
    else:
        signature = _copy_graph(source.graph, forward_folder / GRAPH)

    tensor_fields = signature.estimator_fields(source.graph.name)
    window = tensor_fields["window"]
    _dtype, (rows, width) = signature.inputs["input_ids"]
    fixed_rows = 1 if rows == 1 else None
    fixed_width = width if width > 0 else None
    if fixed_width:
        _check_profile_widths(job, source.graph.name, fixed_width)
    input_shapes = shapes.for_estimator(window, fixed_rows, fixed_width is not None, job.profiles)
    model_bytes = sum(file.stat().st_size for file in forward_folder.iterdir())
    spec = ModelSpec(
        **job.identity(window, labels=[]),
        **asdict(input_shapes),
        **tensor_fields,
        head=task.head,
        padded=True,
        runtime=_runtime(job),
        architecture="estimator",
        parameters=model_bytes // _BYTES_PER_PARAMETER,
        vocab_size=tokenizer.get_vocab_size(),
    )
    if source.is_plan:
        # There is no other form of the model that could say what its results should be.
        probes = [{"input": item, "expected": None} for item in task.probes(spec, tokenizer)]
    else:
        probes = _run_probes(task, spec, forward_folder / GRAPH, tokenizer, fixed_width)
    return replace(spec, probes=probes)


def _runtime(job: BuildJob) -> Runtime:
    """Say what will run: the user's own plan, the ONNX graph, or a plan compiled from the graph."""
    if job.source.is_plan:
        return "ready_plan"
    return "onnx" if job.engine == "cpu" else "plan"


def _check_profile_widths(job: BuildJob, graph_name: str, fixed_width: int) -> None:
    """Refuse a TensorRT profile that has any `[rows, width]` which the graph can't take."""
    for profile in job.profiles:
        if any(width != fixed_width for _rows, width in profile):
            raise SetupError(
                f"{graph_name} takes a width of {fixed_width} only, so profiles must too"
            )


def _run_probes(
    task: Task, spec: ModelSpec, graph: Path, tokenizer: Tokenizer, fixed_width: int | None
) -> list[dict[str, Any]]:
    """Run each of the task's test inputs through ONNX Runtime, alone, and record its result."""
    items = list(task.probes(spec, tokenizer))  # before the tokenizer is set to cut and pad
    tokenizer.enable_truncation(spec.window)
    tokenizer.enable_padding(length=fixed_width)
    session = open_graph(graph)
    probes = []
    for item in items:
        encoding = tokenizer.encode(item[0])
        inputs = {
            "input_ids": np.array([encoding.ids], spec.input_type),
            "attention_mask": np.array([encoding.attention_mask], spec.input_type),
        }
        (perplexity,) = session.run([spec.output], inputs)
        probes.append({"input": item, "expected": task.expected(spec, perplexity)})
    return probes


def _copy_graph(source: Path, target: Path) -> Signature:
    """Copy an ONNX graph, and return the types and shapes of its inputs and outputs.

    The copy goes through onnx, which also finds any weights that are kept in other files.
    """
    try:
        model = onnx.load(source)
    except Exception as error:  # protobuf's and onnx's errors share no base
        raise SetupError(f"{source} is not a readable ONNX model: {error}") from None
    graph = model.graph
    # Triton refuses a plan that has an output which its config lacks, so only `ppl` is kept. A
    # graph without `ppl` keeps its outputs, for the error message to list.
    if any(output.name == PADDED_OUTPUT for output in graph.output):
        for output in list(graph.output):
            if output.name != PADDED_OUTPUT:
                graph.output.remove(output)
    # Some exporters list the weights among the inputs.
    weight_names = {initializer.name for initializer in graph.initializer}
    inputs = [tensor for tensor in graph.input if tensor.name not in weight_names]
    signature = Signature(
        inputs={tensor.name: _dtype_and_shape(tensor) for tensor in inputs},
        outputs={tensor.name: _dtype_and_shape(tensor) for tensor in graph.output},
    )
    onnx.save(model, target, save_as_external_data=True, location=f"{target.name}.data")
    return signature


def _dtype_and_shape(tensor: onnx.ValueInfoProto) -> TensorType:
    tensor_type = tensor.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor_type.elem_type).name
    shape = [dimension.dim_value or _FREE_DIMENSION for dimension in tensor_type.shape.dim]
    return dtype, shape
