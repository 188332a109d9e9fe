"""Reading and writing Thrift's compact protocol, in which a Parquet file's footer is stored.

No schema is needed. A struct is a dict from each field's id to its type and its value, so whatever
is read can be written again, whichever fields a later Parquet adds. Parquet uses no maps or sets.
"""

import io
from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, tuple[int, Any]]
"""A list's value is the type of its items, and those. A boolean field's value is in its type."""

_TRUE, _FALSE, _I8, _I16, _I32, I64, _DOUBLE, _BINARY, LIST, _SET, _MAP, STRUCT = range(1, 13)
_FIXED_SIZES = {_TRUE: 1, _FALSE: 1, _I8: 1, _DOUBLE: 8}
_LONG_LIST = 15


def decode(data: bytes) -> Struct:
    """Read the struct at the start of `data`."""
    return _read_struct(io.BytesIO(data))


def encode(struct: Struct) -> bytes:
    """Serialize a struct. A struct within it may also be given as its bytes."""
    parts = []
    previous_id = 0
    for field_id, (kind, value) in struct.items():
        if 0 < field_id - previous_id < 16:
            parts.append(bytes([(field_id - previous_id) << 4 | kind]))
        else:
            parts.append(bytes([kind]) + _encode_value(_I16, field_id))
        if kind not in (_TRUE, _FALSE):
            parts.append(_encode_value(kind, value))
        previous_id = field_id
    return b"".join(parts) + b"\0"


def _read_struct(stream: io.BytesIO) -> Struct:
    struct: Struct = {}
    field_id = 0
    while header := stream.read(1)[0]:
        id_step, kind = divmod(header, 16)
        field_id = field_id + id_step if id_step else _read_value(stream, _I16)
        struct[field_id] = kind, None if kind in (_TRUE, _FALSE) else _read_value(stream, kind)
    return struct


def _read_value(stream: io.BytesIO, kind: int) -> Any:
    if kind in (_I16, _I32, I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == _BINARY:
        return stream.read(_read_varint(stream))
    if kind == STRUCT:
        return _read_struct(stream)
    if kind == LIST:
        count, item_kind = divmod(stream.read(1)[0], 16)
        if count == _LONG_LIST:
            count = _read_varint(stream)
        return item_kind, [_read_value(stream, item_kind) for _ in range(count)]
    return stream.read(_FIXED_SIZES[kind])


def _encode_value(kind: int, value: Any) -> bytes:
    if kind in (_I16, _I32, I64):
        return _encode_varint((value << 1) ^ (value >> 63))
    if kind == _BINARY:
        return _encode_varint(len(value)) + bytes(value)
    if kind == LIST:
        item_kind, items = value
        header = bytes([min(len(items), _LONG_LIST) << 4 | item_kind])
        if len(items) >= _LONG_LIST:
            header += _encode_varint(len(items))
        return header + b"".join(_encode_value(item_kind, item) for item in items)
    return value if isinstance(value, bytes) else encode(value)


def _read_varint(stream: io.BytesIO) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
    return number | byte << shift


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
