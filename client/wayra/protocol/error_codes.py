"""Carrying an error through Triton, which passes on nothing of it but a status and a message.

A stage ends each message with the error's code, and with the indices of any items to blame:

    index 3: the text is not valid UTF-8 at byte 0 [code: invalid_input 3]

The client rebuilds the exception from that ending, and so never interprets the wording. Only the
very end is read, so a caller's text that the message quotes can't pass for a code.

Triton is the inference server that Wayra runs on. A stage is one of Wayra's steps within it, such
as tokenizing.
"""

import re

from wayra.protocol.errors import (
    InputError,
    NotFiniteError,
    OverloadedError,
    RequestTooLargeError,
    RestartingError,
    ServerError,
    StageInputError,
    UnavailableError,
    WayraError,
)

_ENDING = re.compile(r" \[code: (?P<code>[a-z_]+)(?P<indices>( \d+)*)\]\Z")
_ERROR_TYPES: dict[str, type[WayraError]] = {
    error_type.code: error_type
    for error_type in (
        InputError,
        RequestTooLargeError,
        StageInputError,
        UnavailableError,
        RestartingError,
        OverloadedError,
        NotFiniteError,
    )
}
"""The errors that a stage raises on purpose. Any other code arrives as a `ServerError`."""


def encode(error: WayraError) -> str:
    """Write the error's message, followed by its code and the indices that it blames."""
    indices: list[int] = []
    if isinstance(error, NotFiniteError):
        indices = error.indices
    elif isinstance(error, InputError) and error.index is not None:
        indices = [error.index]
    return f"{error} [code: {' '.join([error.code, *map(str, indices)])}]"


def decode(message: str) -> WayraError | None:
    """Rebuild the error that `encode` wrote. Return None for a message of Triton's own."""
    ending = _ENDING.search(message)
    if ending is None:
        return None
    text = message[: ending.start()]
    error_type = _ERROR_TYPES.get(ending["code"], ServerError)
    indices = [int(index) for index in ending["indices"].split()]
    # These two write the indices into their text. With an empty reason, only that part is left.
    if error_type is NotFiniteError:
        return NotFiniteError(text.removesuffix(str(NotFiniteError("", indices))), indices)
    if issubclass(error_type, InputError) and indices:
        return error_type(text.removeprefix(str(InputError("", indices[0]))), indices[0])
    return error_type(text)
