"""Recovers a byte student's weights from the ONNX graph that 0.2.0 exported.

A folder that 0.2.0 built for `cpu` or `tensorrt` has no other copy of them. The exporter kept
the names of the table and the biases. It transposed the matrices and dropped their names, and made
constants of a field's mean and deviation, so those are found by their places in the graph.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from wayra_core.arrays import Array

_NAMED = ("table", "usual", "context.bias", "context_out.bias")
_MATRICES = ("patch", "pair", "context", "context_out", "out")
"""The graph multiplies by these, in this order."""


def read_weights(path: Path) -> dict[str, Array]:
    """Return the weights as model.safetensors had them, or raise `ValueError` or `KeyError`."""
    try:
        graph = onnx.load(path).graph
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error)) from None
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = {name: constants[f"student.{name}"] for name in _NAMED}
    matrices = [
        constants[node.input[1]]
        for node in graph.node
        if node.op_type == "MatMul" and node.input[1] in constants
    ]
    for name, matrix in zip(_MATRICES, matrices, strict=True):
        weights[f"{name}.weight"] = matrix.T
    weights["spread"] = _find_spread(graph, constants)
    return weights


def _find_spread(graph: Any, constants: dict[str, Array]) -> Array:
    """Return a field's mean and deviation. A student of perplexity has 0 and 1, and ignores them.

    A field's graph ends in `concat((value * deviation + mean) * weight, weight)`. The exporter left
    out a product with 1 and a sum with 0.
    """
    producers = {output: node for node in graph.node for output in node.output}
    node = producers[producers[graph.output[0].name].input[0]]
    spread = {"Add": 0.0, "Mul": 1.0}
    if node.op_type == "Mul":
        node = producers[node.input[0]]
        for operation in spread:
            if node.op_type == operation:
                spread[operation] = constants[node.input[1]].item()
                node = producers[node.input[0]]
    return np.array(list(spread.values()))
