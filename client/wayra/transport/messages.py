"""The protobuf messages of `ModelInfer`, the one gRPC method of Triton's that the clients call.

They belong to the KServe v2 inference protocol, whose field numbers are fixed. Only the fields that
Wayra uses are declared, and protobuf skips any others. NVIDIA's `tritonclient` has them too, but
its pinned dependencies would keep the client off new Pythons and new protobuf releases. The classes
live in a pool of their own, so a program can import both.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

METHOD = "/inference.GRPCInferenceService/ModelInfer"

# Each field is (name, number, type), as a .proto file would declare it.
_MESSAGES = {
    "ModelInferRequest": [
        ("model_name", 1, "string"),
        ("id", 3, "string"),
        ("parameters", 4, "repeated NamedParameter"),  # which is how a map is sent
        ("inputs", 5, "repeated Tensor"),
        ("outputs", 6, "repeated RequestedOutput"),
        ("raw_input_contents", 7, "repeated bytes"),
    ],
    "ModelInferResponse": [
        ("id", 3, "string"),
        ("outputs", 5, "repeated Tensor"),
        ("raw_output_contents", 6, "repeated bytes"),
    ],
    "Tensor": [
        ("name", 1, "string"),
        ("datatype", 2, "string"),
        ("shape", 3, "repeated int64"),
        ("contents", 5, "TensorContents"),
    ],
    "TensorContents": [
        ("bool_contents", 1, "repeated bool"),
        ("int64_contents", 3, "repeated int64"),
        ("fp32_contents", 6, "repeated float"),
        ("bytes_contents", 8, "repeated bytes"),
    ],
    "RequestedOutput": [("name", 1, "string")],
    "NamedParameter": [("key", 1, "string"), ("value", 2, "Parameter")],
    "Parameter": [("uint64_param", 5, "uint64")],
}


def _build_pool() -> Any:
    """Declare the messages to protobuf, as the code that `protoc` generates would."""
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, declaration in fields:
            label, _, type_name = declaration.rpartition(" ")
            field = message.field.add(name=name, number=number)
            field.label = field_proto.LABEL_REPEATED if label else field_proto.LABEL_OPTIONAL
            if type_name in _MESSAGES:
                field.type = field_proto.TYPE_MESSAGE
                field.type_name = f".{type_name}"
            else:
                field.type = getattr(field_proto, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build_pool()
ModelInferRequest: Any = message_factory.GetMessageClass(
    _POOL.FindMessageTypeByName("ModelInferRequest")
)
ModelInferResponse: Any = message_factory.GetMessageClass(
    _POOL.FindMessageTypeByName("ModelInferResponse")
)
