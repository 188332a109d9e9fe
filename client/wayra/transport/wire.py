"""Writing texts and arrays into Triton's gRPC requests, and reading arrays from its responses."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from wayra.protocol import request_ids
from wayra.protocol.constants import INTERACTIVE
from wayra.protocol.schema import REPLICA, Array, Tensors
from wayra.transport import messages
from wayra.transport.batching import InputValue

Request: TypeAlias = Any  # protobuf makes its classes at run time, so they have no static type
Response: TypeAlias = Any

_NUMPY_TYPES = {
    "BOOL": "bool",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "FP32": "float32",
    "FP64": "float64",
}
_TRITON_TYPES = {numpy_type: triton_type for triton_type, numpy_type in _NUMPY_TYPES.items()}
_LENGTH_BYTES = 4
"""In a raw BYTES tensor, each string follows its length, a little-endian integer of this size."""


def encode(
    model: str,
    inputs: Mapping[str, InputValue],
    outputs: Sequence[str],
    *,
    interactive: bool = False,
) -> Request:
    """Build a request to a Triton model. An `interactive` one passes bulk work in the queues."""
    request = messages.ModelInferRequest(model_name=model)
    # Triton takes either all of a request's inputs as raw bytes, or none of them.
    if np.ndarray in map(type, inputs.values()):
        for name, value in inputs.items():
            array = np.atleast_1d(value)
            datatype = _TRITON_TYPES[array.dtype.name]
            request.inputs.add(name=name, datatype=datatype, shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
    else:
        for name, value in inputs.items():
            _add_typed_input(request, name, value)
    for name in outputs:
        request.outputs.add(name=name)
    if interactive:
        request.parameters.add(key="priority").value.uint64_param = INTERACTIVE
    return request


def _add_typed_input(request: Request, name: str, value: Any) -> None:
    """Add an option or a column of texts. This form leaves the loop over texts to protobuf's C."""
    if isinstance(value, bool):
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


def decode(response: Response) -> Tensors:
    """Return a response's outputs by name, without the ids of the request and the replica."""
    tensors = {}
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        if output.name in (request_ids.OUTPUT.name, REPLICA.name):
            continue
        if output.datatype == "BYTES":
            tensors[output.name] = _decode_strings(raw)
        else:
            array = np.frombuffer(raw, _NUMPY_TYPES[output.datatype])
            tensors[output.name] = array.reshape(output.shape)
    return tensors


def _decode_strings(raw: bytes) -> Array:
    strings = []
    end = 0
    while end < len(raw):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(raw[start - _LENGTH_BYTES : start], "little")
        strings.append(raw[start:end])
    return np.array(strings, object)


def answers(request: Request, response: Response) -> bool:
    """Return whether a response has every output that was asked for, and no other request's id."""
    if len(response.outputs) < len(request.outputs):
        return False
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        if not raw and 0 not in output.shape:
            return False
        if output.name == request_ids.OUTPUT.name and raw[_LENGTH_BYTES:] != request.id.encode():
            return False
    return True


def asks_for_replica(request: Request) -> bool:
    """Return whether a request's answer will say which replica gave it."""
    return any(output.name == REPLICA.name for output in request.outputs)


def replica_of(response: Response) -> bytes:
    """Return the id of the replica that answered a request which asked for it."""
    names = [output.name for output in response.outputs]
    return bytes(response.raw_output_contents[names.index(REPLICA.name)])


def infer_method(channel: Any) -> Any:
    """Return the callable for `ModelInfer` on a blocking or an asyncio channel."""
    return channel.unary_unary(
        messages.METHOD,
        request_serializer=messages.ModelInferRequest.SerializeToString,
        response_deserializer=messages.ModelInferResponse.FromString,
    )
