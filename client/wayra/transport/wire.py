"""Triton's gRPC messages."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from tritonclient.grpc import service_pb2
from tritonclient.utils import triton_to_np_dtype

from wayra.protocol.constants import INTERACTIVE
from wayra.protocol.schema import Tensors

Request: TypeAlias = Any  # service_pb2.ModelInferRequest, which has no type stubs
Response: TypeAlias = Any
Value: TypeAlias = Sequence[bytes] | bool | int


def encode(
    model: str, inputs: Mapping[str, Value], outputs: Sequence[str], *, interactive: bool = False
) -> Request:
    """Build a request. Typed `contents` leave the loop over texts to protobuf's C code."""
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, value in inputs.items():
        if isinstance(value, bool):
            tensor = request.inputs.add(name=name, datatype="BOOL", shape=[1])
            tensor.contents.bool_contents.append(value)
        elif isinstance(value, int):
            tensor = request.inputs.add(name=name, datatype="INT64", shape=[1])
            tensor.contents.int64_contents.append(value)
        else:
            tensor = request.inputs.add(name=name, datatype="BYTES", shape=[len(value)])
            tensor.contents.bytes_contents.extend(value)
    for name in outputs:
        request.outputs.add(name=name)
    if interactive:
        request.parameters["priority"].uint64_param = INTERACTIVE
    return request


def decode(response: Response) -> Tensors:
    """Read a response whose outputs are all numeric."""
    return {
        output.name: np.frombuffer(raw, triton_to_np_dtype(output.datatype)).reshape(output.shape)
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
    }


def infer_method(channel: Any) -> Any:
    """The one RPC that the clients use, on a sync or an asyncio channel."""
    return channel.unary_unary(
        "/inference.GRPCInferenceService/ModelInfer",
        request_serializer=service_pb2.ModelInferRequest.SerializeToString,
        response_deserializer=service_pb2.ModelInferResponse.FromString,
    )
