"""Checking a caller's request, before any work is spent on it."""

from collections.abc import Sequence

import numpy as np

from wayra.protocol.constants import BYTES, OFFSETS, TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra_core import limits
from wayra_core.arrays import Array, Tensors


def columns(request: Tensors, names: Sequence[str]) -> list[list[str]]:
    """The named BYTES inputs as text, all of one length."""
    check_limits(request, names)
    return [decoded(name, request[name].tolist()) for name in names]


def buffer(request: Tensors, name: str) -> tuple[Array, Array]:
    """A text input as its bytes end to end, and their offsets, in whichever way it was sent."""
    parts = {name + BYTES, name + OFFSETS}
    if {name, *parts} & request.keys() not in ({name}, parts):
        raise InputError(f"give either {name}, or {name}{BYTES} and {name}{OFFSETS}")
    check_limits(request, [name])
    if name in request:
        data = np.frombuffer(b"".join(request[name].tolist()), np.uint8)
        offsets = np.concatenate([[0], _sizes(request, name).cumsum()])
    else:
        data, offsets = request[name + BYTES], request[name + OFFSETS]
        _sizes(request, name)
    try:
        str(data.data, "utf-8")
        # The whole may be valid, and yet a text end within a character.
        whole = not (data[offsets[offsets < len(data)]] & 0xC0 == 0x80).any()
    except UnicodeDecodeError:
        whole = False
    if not whole:
        decoded(name, [each.tobytes() for each in np.split(data, offsets[1:-1])])
    return data, offsets


def _sizes(request: Tensors, name: str) -> Array:
    if name in request:
        return np.fromiter(map(len, request[name].tolist()), np.int64, len(request[name]))
    offsets, size = request[name + OFFSETS], len(request.get(name + BYTES, ()))
    if not len(offsets) or offsets[0] or offsets[-1] != size or (offsets[1:] < offsets[:-1]).any():
        raise InputError(f"{name}{OFFSETS} must rise from 0 to {size}, the size of {name}{BYTES}")
    return np.diff(offsets)


def items(request: Tensors, name: str) -> int:
    return len(request[name]) if name in request else len(request.get(name + OFFSETS, ())) - 1


def check_limits(request: Tensors, names: Sequence[str]) -> None:
    names = [name for name in names if name in request or name + OFFSETS in request]
    counts = [items(request, name) for name in names] or [0]
    if len(set(counts)) > 1:
        found = " and ".join(
            f"{count} in {name}" for name, count in zip(names, counts, strict=True)
        )
        raise InputError(f"the inputs must have one length, but there are {found}")
    if counts[0] > limits.REQUEST_TEXTS:
        raise InputError(
            f"the request has {counts[0]:,} texts; the limit is {limits.REQUEST_TEXTS:,}"
        )
    if (size := text_bytes(request)) > TEXT_BYTES:
        for name in names:
            for index, length in enumerate(_sizes(request, name).tolist()):
                if length > TEXT_BYTES:
                    reason = f"the {name} has {length:,} bytes; the limit is {TEXT_BYTES:,}"
                    raise InputError(reason, index)
        if size > limits.REQUEST_BYTES:
            raise InputError(
                f"the request has {size:,} bytes; the limit is {limits.REQUEST_BYTES:,}"
            )


def text_bytes(request: Tensors) -> int:
    return sum(
        sum(map(len, each.tolist())) if each.dtype == object else each.size
        for each in request.values()
        if each.dtype.char in "OB"
    )


def number(request: Tensors, name: str, default: int, most: int | None = None) -> int:
    if name not in request:
        return default
    value = int(request[name][0])
    if value < 1 or (most is not None and value > most):
        allowed = "at least 1" if most is None else f"from 1 to {most}"
        raise InputError(f"{name} must be {allowed}, not {value}")
    return value


def share(request: Tensors, name: str, default: float) -> float:
    value = float(request[name][0]) if name in request else default
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value:g}")
    return value


def flag(request: Tensors, name: str) -> bool:
    return name in request and bool(request[name][0])


def check_work(tokens: int, remedy: str, items: int) -> None:
    """Clients send a text this large by itself, and go on without it if it is blamed."""
    if tokens > limits.REQUEST_TOKENS:
        raise InputError(
            f"the request would put {tokens:,} tokens through the model; the limit is "
            f"{limits.REQUEST_TOKENS:,}, so {remedy}",
            0 if items == 1 else None,
        )


def decoded(name: str, values: list[bytes]) -> list[str]:
    try:
        return list(map(bytes.decode, values))
    except UnicodeDecodeError as error:
        reason = f"the {name} is not valid UTF-8 at byte {error.start}"
        raise InputError(reason, values.index(bytes(error.object))) from None
