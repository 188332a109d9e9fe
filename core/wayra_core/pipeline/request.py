"""Reads and validates the inputs of a caller's request, before any work is spent on it.

A request maps names to arrays. A *text input* has one text for each of the request's *items*, as
an object array of UTF-8 `bytes`. For a student it may instead come as two arrays, which is
faster: the texts' bytes end to end (under the name plus `BYTES`), and the offsets between the
texts (under the name plus `OFFSETS`). An *option* is an array of one number, and may be absent.

Tasks call these functions as they prepare a request. Bad input raises `InputError`, with the
item's index where one item is at fault.

A *student* is a small model that `wayra distill` made, which reads bytes and not tokens.
"""

from collections.abc import Sequence

import numpy as np

from wayra.protocol.constants import BYTES, MAX_TEXT_BYTES, OFFSETS
from wayra.protocol.errors import InputError
from wayra_core import limits
from wayra_core.arrays import Array, Tensors

KNOWN_UTF8 = "known_utf8"
"""A client in process sets this option for texts that it encoded. No server has such an input."""


def text_columns(request: Tensors, names: Sequence[str]) -> list[list[str]]:
    """Check the named text inputs, and return a list of strings for each, all of one length."""
    check_limits(request, names)
    return [decode_texts(name, request[name].tolist()) for name in names]


def text_buffer(request: Tensors, name: str) -> tuple[Array, Array]:
    """Check a text input in either form, and return its bytes end to end and their offsets."""
    flat_names = {name + BYTES, name + OFFSETS}
    sent_names = {name, *flat_names} & request.keys()
    if sent_names not in ({name}, flat_names):
        raise InputError(f"give either {name}, or {name}{BYTES} and {name}{OFFSETS}")
    check_limits(request, [name])
    if name in request:
        data = np.frombuffer(b"".join(request[name].tolist()), np.uint8)
        offsets = np.concatenate([[0], _text_sizes(request, name).cumsum()])
    else:
        data = request[name + BYTES]
        offsets = _checked_offsets(request, name)
    if not bool_option(request, KNOWN_UTF8) and not _is_valid_utf8(data, offsets):
        # Decoding the texts one by one is slower, but raises an error that names the bad one.
        decode_texts(name, [text.tobytes() for text in np.split(data, offsets[1:-1])])
    return data, offsets


def decode_texts(name: str, values: list[bytes]) -> list[str]:
    """Decode the texts of the input `name`, and blame the first one that is not UTF-8."""
    try:
        return list(map(bytes.decode, values))
    except UnicodeDecodeError as error:
        reason = f"the {name} is not valid UTF-8 at byte {error.start}"
        raise InputError(reason, values.index(bytes(error.object))) from None


def count_items(request: Tensors, name: str) -> int:
    """Return the number of texts in a text input of either form."""
    if name in request:
        return len(request[name])
    return len(request.get(name + OFFSETS, ())) - 1


def text_bytes(request: Tensors) -> int:
    """Return the total size of all the request's texts, in either form."""
    total = 0
    for array in request.values():
        if array.dtype == object:
            total += sum(map(len, array.tolist()))
        elif array.dtype == np.uint8:
            total += array.size
    return total


def int_option(request: Tensors, name: str, default: int, maximum: int | None = None) -> int:
    """Return an option that must be a whole number from 1 to `maximum`."""
    if name not in request:
        return default
    value = int(request[name][0])
    if value < 1 or (maximum is not None and value > maximum):
        allowed = "at least 1" if maximum is None else f"from 1 to {maximum}"
        raise InputError(f"{name} must be {allowed}, not {value}")
    return value


def fraction_option(request: Tensors, name: str, default: float) -> float:
    """Return an option that must be from 0 to 1."""
    value = float(request[name][0]) if name in request else default
    if not 0 <= value <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value:g}")
    return value


def bool_option(request: Tensors, name: str) -> bool:
    """Return whether an option is present and true."""
    return name in request and bool(request[name][0])


def check_limits(request: Tensors, names: Sequence[str]) -> None:
    """Refuse text inputs that differ in length, or have too many texts or bytes.

    Names that the request lacks are ignored.
    """
    names = [name for name in names if name in request or name + OFFSETS in request]
    counts = [count_items(request, name) for name in names]
    if len(set(counts)) > 1:
        described = " and ".join(
            f"{count} in {name}" for name, count in zip(names, counts, strict=True)
        )
        raise InputError(f"the inputs must have one length, but there are {described}")
    if counts and counts[0] > limits.REQUEST_TEXTS:
        raise InputError(
            f"the request has {counts[0]:,} texts; the limit is {limits.REQUEST_TEXTS:,}"
        )

    total_bytes = text_bytes(request)
    if total_bytes <= MAX_TEXT_BYTES:
        return  # no single text can be too large, so the usual request skips the loop
    for name in names:
        for index, size in enumerate(_text_sizes(request, name).tolist()):
            if size > MAX_TEXT_BYTES:
                reason = f"the {name} has {size:,} bytes; the limit is {MAX_TEXT_BYTES:,}"
                raise InputError(reason, index)
    if total_bytes > limits.REQUEST_BYTES:
        raise InputError(
            f"the request has {total_bytes:,} bytes; the limit is {limits.REQUEST_BYTES:,}"
        )


def check_token_limit(n_tokens: int, remedy: str, n_items: int) -> None:
    """Refuse a request that would put too many tokens through the model.

    `remedy` ends the message. In a request of one item, the error blames that item: clients send
    a text this large by itself, and go on without it if it is blamed.
    """
    if n_tokens > limits.REQUEST_TOKENS:
        raise InputError(
            f"the request would put {n_tokens:,} tokens through the model; the limit is "
            f"{limits.REQUEST_TOKENS:,}, so {remedy}",
            0 if n_items == 1 else None,
        )


def _text_sizes(request: Tensors, name: str) -> Array:
    """Return the size in bytes of each text of an input."""
    if name in request:
        return np.fromiter(map(len, request[name].tolist()), np.int64, len(request[name]))
    return np.diff(_checked_offsets(request, name))


def _checked_offsets(request: Tensors, name: str) -> Array:
    offsets = request[name + OFFSETS]
    size = len(request.get(name + BYTES, ()))
    covers_the_bytes = len(offsets) > 0 and offsets[0] == 0 and offsets[-1] == size
    if not covers_the_bytes or (offsets[1:] < offsets[:-1]).any():
        raise InputError(f"{name}{OFFSETS} must rise from 0 to {size}, the size of {name}{BYTES}")
    return offsets


def _is_valid_utf8(data: Array, offsets: Array) -> bool:
    """Return whether every text in the buffer is valid UTF-8, without a loop over the texts."""
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False
    # The whole may be valid although a text ends inside a character. The next text then starts
    # with a continuation byte, 0b10xxxxxx.
    first_bytes = data[offsets[offsets < len(data)]]
    return not ((first_bytes & 0xC0) == 0x80).any()
