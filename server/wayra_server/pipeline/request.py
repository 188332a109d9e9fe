"""Checking a caller's request, before any work is spent on it."""

from collections.abc import Sequence

from wayra.protocol.constants import TEXT_BYTES
from wayra.protocol.errors import InputError
from wayra_server import limits
from wayra_server.arrays import Tensors


def columns(request: Tensors, names: Sequence[str]) -> list[list[str]]:
    """The named BYTES inputs as text, all of one length."""
    check_limits(request, names)
    return [_decoded(name, request[name].tolist()) for name in names]


def check_limits(request: Tensors, names: Sequence[str]) -> None:
    raw = [request[name].tolist() for name in names]
    counts = list(map(len, raw))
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
        for name, values in zip(names, raw, strict=True):
            for index, length in enumerate(map(len, values)):
                if length > TEXT_BYTES:
                    reason = f"the {name} has {length:,} bytes; the limit is {TEXT_BYTES:,}"
                    raise InputError(reason, index)
        if size > limits.REQUEST_BYTES:
            raise InputError(
                f"the request has {size:,} bytes; the limit is {limits.REQUEST_BYTES:,}"
            )


def text_bytes(request: Tensors) -> int:
    return sum(sum(map(len, each.tolist())) for each in request.values() if each.dtype == object)


def number(request: Tensors, name: str, default: int, most: int | None = None) -> int:
    if name not in request:
        return default
    value = int(request[name][0])
    if value < 1 or (most is not None and value > most):
        allowed = "at least 1" if most is None else f"from 1 to {most}"
        raise InputError(f"{name} must be {allowed}, not {value}")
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


def _decoded(name: str, values: list[bytes]) -> list[str]:
    try:
        return list(map(bytes.decode, values))
    except UnicodeDecodeError as error:
        reason = f"the {name} is not valid UTF-8 at byte {error.start}"
        raise InputError(reason, values.index(bytes(error.object))) from None
