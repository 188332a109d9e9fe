"""Exports a model to an ONNX graph, for the `cpu` engine (ONNX Runtime) and the `tensorrt` engine.

The model is a PyTorch module that takes packed rows: int32 `[rows, width]` tensors, in which
several sequences may share a row. Both dimensions stay dynamic in the graph. A *plan* is what
TensorRT compiles a graph into. Built folders depend on the names of the graph's inputs and output,
which come from the model's `ModelSpec`.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from wayra.protocol.log import log
from wayra_core.engines import causal_blocks, shapes
from wayra_core.manifest import GRAPH, SEQUENCE_STARTS, ModelSpec
from wayra_core.models import attention, loading
from wayra_core.models.heads import FirstTokenClassifier, PackedModel

_PLAN_OPSET = 18
_CPU_OPSET = 23
"""This opset has one node each for GELU, RMSNorm, rotation and attention, which a CPU gains by."""
_EXAMPLE_ROWS = 3
_EXAMPLE_WIDTH = 11
_REDUCTIONS = ("Softmax", "LayerNormalization", "ReduceMean", "ReduceSum", "ReduceLogSumExp")
_HALF_TYPES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_EXPORTER_LOGGERS = ("torch.onnx", "onnxscript", "onnx_ir")


@torch.inference_mode(False)  # tracing must not depend on the mode of the caller's thread
def export(model: PackedModel, dtype: str, folder: Path, *, for_plan: bool = True) -> ModelSpec:
    """Write the graph of `model` into `folder`, and return its spec with the shapes that it takes.

    The graph is for TensorRT if `for_plan` is true, and otherwise for ONNX Runtime. `model` is
    converted to `dtype` in place.
    """
    spec = model.spec
    graph_shapes = shapes.for_graph(spec, model.heads)
    log.info(f"exporting {spec.name} in {dtype}; this can take a few minutes")
    with _quiet_exporter():
        program = _trace(model.in_dtype(dtype), spec, for_plan)
        graph = program.model.graph
        if spec.head == "next_token":
            causal_blocks.split_attention(graph)
        for node in list(graph):
            node.metadata_props.clear()  # they hold stack traces, with the builder's paths in them
            if node.op_type in _REDUCTIONS and node.outputs[0].dtype in _HALF_TYPES:
                _compute_in_float32(node)
        program.save(folder / GRAPH, external_data=True)
    return replace(spec, **asdict(graph_shapes))


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the libraries' warnings, on which a user can't act, and then restore their settings."""
    with ExitStack() as stack:
        stack.enter_context(loading.quiet_transformers())  # it also keeps other threads out
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for name in _EXPORTER_LOGGERS:
            logger = logging.getLogger(name)
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def _trace(module: Any, spec: ModelSpec, for_plan: bool) -> torch.onnx.ONNXProgram:
    """Run PyTorch's exporter on `module`, with example inputs of zeros."""
    input_names = list(spec.inputs)
    width = min(spec.window - 1, _EXAMPLE_WIDTH)
    examples = [torch.zeros(_EXAMPLE_ROWS, width, dtype=torch.int32) for _ in input_names]
    axes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("width", max=spec.window)}
    dynamic_shapes = [axes] * len(input_names)

    if not for_plan:
        attention.fuse(module.body)
    # A classifier saves work if it is told where its sequences begin. A plan can't take that
    # further input, because its inputs are the very tensors that Triton passes between stages.
    if spec.head == "sequence" and not for_plan:
        attention_output = module.family.last_attention_output()
        if attention_output is not None:
            module = FirstTokenClassifier(module, attention_output).eval()
            input_names.append(SEQUENCE_STARTS)
            examples.append(torch.arange(2))
            dynamic_shapes.append({0: torch.export.Dim("sequences")})

    program = torch.onnx.export(
        module,
        tuple(examples),
        input_names=input_names,
        output_names=[spec.output],
        dynamic_shapes=dynamic_shapes,
        opset_version=_PLAN_OPSET if for_plan else _CPU_OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program


def _compute_in_float32(node: ir.Node) -> None:
    """Cast a half-precision node's inputs to float32, and cast its output back.

    TensorRT computes each node in exactly the type that the graph gives it, and long sums lose too
    much in half precision.
    """
    output = node.outputs[0]
    half_type = output.dtype
    assert half_type is not None
    for index, value in enumerate(node.inputs):
        if value is not None and value.dtype == half_type:
            upcast = _cast_node(value, ir.DataType.FLOAT, f"{output.name}_input{index}")
            node.prepend(upcast)
            node.replace_input_with(index, upcast.outputs[0])
    consumers = list(output.uses())  # listed before the cast below becomes one of them
    downcast = _cast_node(output, half_type, f"{output.name}_half")
    node.append(downcast)
    output.dtype = ir.DataType.FLOAT
    for consumer, index in consumers:
        consumer.replace_input_with(index, downcast.outputs[0])


def _cast_node(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    result = ir.Value(name=name, shape=value.shape, type=ir.TensorType(dtype))
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=f"cast_{name}")
