"""How an answer or an error says which request it is for.

Triton's Python backend can hand a stalled stage's late answer to the next request. So each attempt
has an id of its own, which the stages repeat from the request that they really worked on.
"""

import re
import secrets

from wayra.protocol.schema import Tensor

OUTPUT = Tensor("request_id", "string", (1,), "of the request that these results were made for")

_NONE, _LONGEST = "<id_unknown>", 128
_STAMP = re.compile(r"\[request id: ([^]]*)\] ")


def new(prefix: str = "") -> str:
    return prefix + secrets.token_hex(8)


def stamp(request_id: str) -> str:
    """The start of an error's message. The form is Triton's own, which released clients drop."""
    return f"[request id: {request_id[:_LONGEST] or _NONE}] "


def names_another(message: str, request_id: str) -> bool:
    return any(found[0] != stamp(request_id) for found in _STAMP.finditer(message))
