"""A packed module as an ONNX graph, for ONNX Runtime and TensorRT alike."""

import logging
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir
import torch

from wayra.protocol.log import log
from wayra_core.engines import causal_blocks, shapes
from wayra_core.manifest import FIRSTS, GRAPH, ModelSpec
from wayra_core.models import attention
from wayra_core.models.heads import FirstTokens, PackedModel

if TYPE_CHECKING:
    from wayra_core.models import Model

_OPSET, _FUSED_OPSET = 18, 23
"""The later has one node each for GELU, RMSNorm, rotation and attention. A CPU gains by those."""
_REDUCTIONS = ("Softmax", "LayerNormalization", "ReduceMean", "ReduceSum", "ReduceLogSumExp")
_HALF = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def export(model: "Model", dtype: str, folder: Path, *, for_plan: bool = True) -> ModelSpec:
    """A plan's tensors are Triton's own, so only other graphs may take `FIRSTS`."""
    spec, names = model.spec, list(model.spec.inputs)
    sizes = shapes.for_graph(spec, model.heads)
    log.info(f"exporting {spec.name} in {dtype}; this can take a few minutes")
    shape = 3, min(spec.window - 1, 11)
    example = tuple(torch.zeros(*shape, *spec.input_shape(n), dtype=torch.int32) for n in names)
    axes = {0: torch.export.Dim("rows"), 1: torch.export.Dim("width", max=spec.window)}
    module: Any = model.in_dtype(dtype)
    if isinstance(module, PackedModel) and not for_plan:
        attention.fuse(module.body)
    dynamic = [axes] * len(names)
    narrows = spec.head == "sequence" and not for_plan
    if narrows and (last := module.family.last_attention_output()):
        module, example = FirstTokens(module, last).eval(), (*example, torch.arange(2))
        names, dynamic = [*names, FIRSTS], [*dynamic, {0: torch.export.Dim("sequences")}]
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            example,
            input_names=names,
            output_names=[spec.output],
            dynamic_shapes=dynamic,
            opset_version=_OPSET if for_plan else _FUSED_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    if spec.head == "next_token":
        causal_blocks.split(program.model.graph)
    for node in list(program.model.graph):
        node.metadata_props.clear()  # stack traces, with the builder's paths in them
        if node.op_type in _REDUCTIONS and node.outputs[0].dtype in _HALF:
            _in_float32(node)
    program.save(folder / GRAPH, external_data=True)
    return replace(spec, **asdict(sizes))


def _in_float32(node: ir.Node) -> None:
    """A strongly typed network computes each node in the type that the graph gives it."""
    output = node.outputs[0]
    half = output.dtype
    assert half is not None
    for index, value in enumerate(node.inputs):
        if value is not None and value.dtype == half:
            node.prepend(widen := _cast(value, ir.DataType.FLOAT, f"{output.name}_input{index}"))
            node.replace_input_with(index, widen.outputs[0])
    uses = list(output.uses())
    node.append(narrow := _cast(output, half, f"{output.name}_half"))
    output.dtype = ir.DataType.FLOAT
    for user, index in uses:
        user.replace_input_with(index, narrow.outputs[0])


def _cast(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    result = ir.Value(name=name, shape=value.shape, type=ir.TensorType(dtype))
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=f"cast_{name}")
