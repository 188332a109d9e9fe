"""Triton's gRPC messages."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from tritonclient.grpc import service_pb2
from tritonclient.utils import deserialize_bytes_tensor, np_to_triton_dtype, triton_to_np_dtype

from wayra.protocol import request_ids
from wayra.protocol.constants import INTERACTIVE
from wayra.protocol.schema import Array, Tensors

Request: TypeAlias = Any  # service_pb2.ModelInferRequest, which has no type stubs
Response: TypeAlias = Any
Value: TypeAlias = Sequence[bytes] | Array | bool | int | float


def encode(
    model: str, inputs: Mapping[str, Value], outputs: Sequence[str], *, interactive: bool = False
) -> Request:
    """Build a request. Typed `contents` leave the loop over texts to protobuf's C code."""
    request = service_pb2.ModelInferRequest(model_name=model)
    raw = np.ndarray in map(type, inputs.values())  # Triton takes all inputs raw, or none
    for name, value in inputs.items():
        if raw or isinstance(value, np.ndarray):
            array = np.atleast_1d(value)
            datatype = np_to_triton_dtype(array.dtype)
            request.inputs.add(name=name, datatype=datatype, shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        elif isinstance(value, bool):
            tensor = request.inputs.add(name=name, datatype="BOOL", shape=[1])
            tensor.contents.bool_contents.append(value)
        elif isinstance(value, int):
            tensor = request.inputs.add(name=name, datatype="INT64", shape=[1])
            tensor.contents.int64_contents.append(value)
        elif isinstance(value, float):
            tensor = request.inputs.add(name=name, datatype="FP32", shape=[1])
            tensor.contents.fp32_contents.append(value)
        else:
            tensor = request.inputs.add(name=name, datatype="BYTES", shape=[len(value)])
            tensor.contents.bytes_contents.extend(value)
    for name in outputs:
        request.outputs.add(name=name)
    if interactive:
        request.parameters["priority"].uint64_param = INTERACTIVE
    return request


def decode(response: Response) -> Tensors:
    """All outputs but the request's id."""
    return {
        output.name: deserialize_bytes_tensor(raw)
        if output.datatype == "BYTES"
        else np.frombuffer(raw, triton_to_np_dtype(output.datatype)).reshape(output.shape)
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
        if output.name != request_ids.OUTPUT.name
    }


def answers(request: Request, response: Response) -> bool:
    """Whether it has all that was asked for, and names this request if it names one."""
    outputs = response.outputs
    if len(outputs) < len(request.outputs):
        return False
    for output, raw in zip(outputs, response.raw_output_contents, strict=True):
        if not raw and 0 not in output.shape:
            return False
        if output.name == request_ids.OUTPUT.name and raw[4:] != request.id.encode():
            return False  # the first four bytes are its length
    return True


def infer_method(channel: Any) -> Any:
    """The one RPC that the clients use, on a sync or an asyncio channel."""
    return channel.unary_unary(
        "/inference.GRPCInferenceService/ModelInfer",
        request_serializer=service_pb2.ModelInferRequest.SerializeToString,
        response_deserializer=service_pb2.ModelInferResponse.FromString,
    )
