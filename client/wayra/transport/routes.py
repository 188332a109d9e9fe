"""Choosing which of a served model's three Triton models a batch is sent to.

- The ensemble takes a usual batch through its tokenize, forward and reduce stages in one pass.
- The sliced model takes a batch of any size, and calls the forward stage once for each slice.
- The direct model takes a small call through all three steps in one process, which is quickest.
  Its request is one row of texts, and its answer is one tensor of packed records.

A batch's cost is its estimated work, in bytes of text. An estimator is a ready-made model that
gives a whole text's perplexity without scoring its tokens.
"""

from enum import Enum

import numpy as np

from wayra.protocol import request_ids
from wayra.protocol.constants import DIRECT, SLICED
from wayra.protocol.errors import (
    NotFiniteError,
    RequestTooLargeError,
    UnknownModelError,
    WayraError,
)
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import FINGERPRINT, Tensors
from wayra.transport import wire
from wayra.transport.batching import Batch, Job

_INTERACTIVE_BYTES = 4096
"""A call of one batch that costs no more than this goes ahead of bulk work in the queues."""
_MAX_ENSEMBLE_LOAD = 2
"""A batch with more work than this many usual requests is unlikely to fit in one pass."""
_MAX_UNGROUPED_TEXTS = 8
"""The most texts that go to an estimator's ensemble, where each is padded to the longest."""


class Route(Enum):
    """Each value is the suffix that the route adds to the served model's name."""

    DIRECT = DIRECT
    ENSEMBLE = ""
    SLICED = SLICED


def choose(
    job: Job, batch: Batch, model: ModelInfo, load: float, direct_bytes: int | None
) -> Route:
    """Choose the route to try first.

    Args:
        load: The batch's work, as a multiple of a usual request's.
        direct_bytes: The largest cost that the direct model takes, or None if there is none.
    """
    if not job.schema.has_ensemble:
        return Route.SLICED
    fits_direct_model = direct_bytes is not None and batch.cost <= direct_bytes
    if fits_direct_model and job.allows_direct_route and batch.is_whole_call:
        return Route.DIRECT
    if load > _MAX_ENSEMBLE_LOAD:
        return Route.SLICED
    # An estimator pads every text to the longest, and the sliced model groups texts by length.
    if model.estimator and batch.row_count > _MAX_UNGROUPED_TEXTS:
        return Route.SLICED
    return Route.ENSEMBLE


def fallback(route: Route, refusal: WayraError) -> Route | None:
    """Return the route that takes what this one refused, or None if no other would."""
    # A float16 overflow in one text also spoils the texts that are packed beside it. The sliced
    # model runs those again one by one, and so finds the text that caused it.
    if route is not Route.SLICED and isinstance(refusal, RequestTooLargeError | NotFiniteError):
        return Route.SLICED
    if route is Route.DIRECT and isinstance(refusal, UnknownModelError):
        return Route.ENSEMBLE  # this replica, or this start of the server, has no direct model
    return None


def encode(route: Route, job: Job, batch: Batch, model: ModelInfo, own_name: str) -> wire.Request:
    """Build the request. `own_name` is the model's served name, even if the job used its alias."""
    if route is Route.DIRECT:
        request = wire.encode(own_name + DIRECT, {job.direct_tensor: batch.values}, ["records"])
        request.inputs[0].shape.insert(0, 1)  # as one row, so that Triton batches callers together
        return request
    return wire.encode(
        job.served_as + route.value,
        job.request_inputs(batch, model),
        [*job.outputs, FINGERPRINT.name, request_ids.OUTPUT.name],
        interactive=batch.is_whole_call and batch.cost <= _INTERACTIVE_BYTES,
    )


def decode(route: Route, job: Job, model: ModelInfo, response: wire.Response) -> Tensors | None:
    """Return the job's outputs and the fingerprint, or None if they may be another request's."""
    if route is not Route.DIRECT:
        return wire.decode(response)
    raw = response.raw_output_contents[0]
    request_id = response.id.encode()
    if not raw.endswith(request_id):  # the direct model puts the id after the last record
        return None
    records = np.frombuffer(raw.removesuffix(request_id), job.schema.record(len(model.labels)))
    outputs = {name: records[name] for name in job.outputs}
    outputs[FINGERPRINT.name] = records[FINGERPRINT.name][0]
    return outputs
