"""A runtime that runs out of the host's memory raises `MemoryError`, so its batch is halved."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from wayra_core.engines.rows import RowsEngine
from wayra_core.manifest import Manifest
from wayra_core.packed import Packed

TOO_MANY_VALUES = 2**55


def allocate_in_pytorch(inputs):
    return torch.empty(TOO_MANY_VALUES)


def allocate_in_onnx_runtime(inputs):
    graph = helper.make_graph(
        [helper.make_node("ConstantOfShape", ["shape"], ["zeros"])],
        "zeros",
        [helper.make_tensor_value_info("shape", TensorProto.INT64, [1])],
        [helper.make_tensor_value_info("zeros", TensorProto.FLOAT, None)],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"shape": np.array([TOO_MANY_VALUES])})


def multiply_unlike_shapes(inputs):
    return torch.ones(2) * torch.ones(3)


@pytest.mark.parametrize(
    ("model", "error"),
    [
        (allocate_in_pytorch, MemoryError),
        (allocate_in_onnx_runtime, MemoryError),
        (multiply_unlike_shapes, RuntimeError),
    ],
)
def test_only_a_failed_allocation_is_a_memory_error(repository, model, error):
    spec = Manifest.load(repository).models["nli"]
    batch = Packed(spec.head, np.array([[5, 6], [0, 1], [0, 0]], np.int32))
    with pytest.raises(error):
        RowsEngine(spec, model, 1024, 0.5, lambda: None).start(batch)
