"""How a stage shows the next one which request its outputs were made for.

The tag follows the values of a tensor that is passed anyway: one of its own would delay a call.
Requests without an id can't be told apart, so they get none.
"""

import hashlib

import numpy as np

from wayra.protocol.constants import STAGE_DOWN
from wayra.protocol.errors import UnavailableError
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec

_BYTES = 8


def attach(array: Array, request_id: str, axis: int) -> Array:
    return np.concatenate([array, _tag(array, request_id, axis)], axis) if request_id else array


def detach(array: Array, request_id: str, axis: int) -> Array:
    if not request_id:
        return array
    tag = _tag(array, request_id, axis)
    before = (slice(None),) * axis
    if array[*before, -tag.shape[axis] :].tobytes() != tag.tobytes():
        raise UnavailableError(f"{STAGE_DOWN}: it gave the outputs of another request")
    return array[*before, : -tag.shape[axis]]


def checked_scores(scores: Array, request_id: str, spec: ModelSpec) -> Array:
    """A plan needs no tag, since it runs inside Triton. Release 1's estimators have no room."""
    no_room = spec.padded and scores.shape[1:] in ((), (1,))
    return scores if spec.is_plan or no_room else detach(scores, request_id, 1)


def _tag(array: Array, request_id: str, axis: int) -> Array:
    digest = hashlib.blake2b(request_id.encode(), digest_size=_BYTES).digest()
    values = np.frombuffer(digest, array.dtype)
    tag = np.empty((*array.shape[:axis], len(values), *array.shape[axis + 1 :]), array.dtype)
    tag.swapaxes(axis, -1)[:] = values
    return tag
