"""How an answer or an error says which request it is for.

Triton's Python backend can hand a stalled stage's late answer to the next request. So the client
gives each attempt an id of its own, and the stages repeat the id of the request that they really
worked on: in an output of every answer, and in a stamp at the start of every error's message.

Triton is the inference server that Wayra runs on. A stage is one of Wayra's steps within it, such
as tokenizing.
"""

import re
import secrets

from wayra.protocol.schema import Tensor

OUTPUT = Tensor("request_id", "string", (1,), "of the request that these results were made for")
"""The output in which an answer repeats the id."""

_NO_ID = "<id_unknown>"
_MAX_STAMPED_CHARACTERS = 128
_STAMP = re.compile(r"\[request id: ([^]]*)\] ")


def new(prefix: str = "") -> str:
    """Make an id that no other attempt has."""
    return prefix + secrets.token_hex(8)


def stamp(request_id: str) -> str:
    """Write the start of an error's message, in the form that Triton gives its own errors."""
    return f"[request id: {request_id[:_MAX_STAMPED_CHARACTERS] or _NO_ID}] "


def names_another(message: str, request_id: str) -> bool:
    """Return whether an error's message has the stamp of any other request."""
    return any(match[0] != stamp(request_id) for match in _STAMP.finditer(message))
