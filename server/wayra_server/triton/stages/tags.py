"""How a stage shows the next one which request its outputs were made for.

After a stall, Triton can hand a stage's late answer to the next request. So a stage appends a tag,
a hash of the request's id, to a tensor that it passes on anyway: a tensor of its own would delay
every call. The next stage checks the tag and removes it. A request with no id gets no tag.

A *stage* is one of Wayra's Python models inside Triton, such as the one that tokenizes.
"""

import hashlib

import numpy as np

from wayra.protocol.errors import RestartingError
from wayra_core.arrays import Array
from wayra_core.manifest import ModelSpec

_TAG_BYTES = 8


def attach(array: Array, request_id: str, axis: int) -> Array:
    """Return the array with the request's tag appended along an axis."""
    if not request_id:
        return array
    return np.concatenate([array, _tag(array, request_id, axis)], axis)


def detach(array: Array, request_id: str, axis: int) -> Array:
    """Return the array without its tag, or raise if the tag is not this request's."""
    if not request_id:
        return array
    tag = _tag(array, request_id, axis)
    earlier_axes = (slice(None),) * axis
    if array[*earlier_axes, -tag.shape[axis] :].tobytes() != tag.tobytes():
        raise RestartingError("a stage is down: it gave the outputs of another request")
    return array[*earlier_axes, : -tag.shape[axis]]


def checked_scores(scores: Array, request_id: str, spec: ModelSpec) -> Array:
    """Check and remove the tag of a forward model's output, if that output has one.

    A plan, which is a model compiled by TensorRT, needs none, since it runs inside Triton. An
    estimator is a ready-made graph that gives one perplexity for each text. Its output has no room
    for a tag if it is served with the fixed shape that the first format of built folders declares.
    """
    has_no_room = spec.is_estimator and scores.shape[1:] in ((), (1,))
    if spec.is_plan or has_no_room:
        return scores
    return detach(scores, request_id, axis=1)


def _tag(array: Array, request_id: str, axis: int) -> Array:
    """Make the hash into values of the array's type, repeated to match its other dimensions."""
    digest = hashlib.blake2b(request_id.encode(), digest_size=_TAG_BYTES).digest()
    values = np.frombuffer(digest, array.dtype)
    tag = np.empty((*array.shape[:axis], len(values), *array.shape[axis + 1 :]), array.dtype)
    tag.swapaxes(axis, -1)[:] = values
    return tag
