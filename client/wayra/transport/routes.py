"""The three models that can answer a task's batch, and which one is asked."""

from enum import Enum

import numpy as np

from wayra.protocol import request_ids
from wayra.protocol.constants import BYTES, DIRECT, NOT_FINITE, OFFSETS, SLICED, TOO_LARGE
from wayra.protocol.errors import WayraError
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import Tensors
from wayra.transport import wire
from wayra.transport.batching import Batch, Job
from wayra.transport.buffers import Buffer
from wayra.transport.retry import NO_SUCH_MODEL

_INTERACTIVE_BYTES = 4096
_UNGROUPED_TEXTS = 8


class Route(Enum):
    DIRECT = DIRECT
    ENSEMBLE = ""
    SLICED = SLICED


def choose(job: Job, batch: Batch, model: ModelInfo, load: float, direct_bytes: int) -> Route:
    """`load` is the batch's work, counted in usual requests."""
    if job.schema.one_stage:
        return Route.SLICED
    if job.plain and batch.alone and batch.cost <= direct_bytes:
        return Route.DIRECT
    # An estimator pads to the longest text, and the sliced model groups texts by length.
    if load > 2 or (model.estimator and batch.rows > _UNGROUPED_TEXTS):
        return Route.SLICED
    return Route.ENSEMBLE


def after(route: Route, refusal: WayraError) -> Route:
    """The route that takes what this one refused. Raises the refusal if there is none."""
    # An overflow spreads to a text's neighbours, and the sliced model finds whose it is.
    if route is not Route.SLICED and (TOO_LARGE in str(refusal) or NOT_FINITE in str(refusal)):
        return Route.SLICED
    if route is Route.DIRECT and NO_SUCH_MODEL in str(refusal):
        return Route.ENSEMBLE  # this replica, or this start of the server, has no direct model
    raise refusal


def encode(
    route: Route, job: Job, batch: Batch, model: ModelInfo, with_id: bool, own_name: str
) -> wire.Request:
    """A default that has a name too has its direct model under that name alone."""
    if route is Route.DIRECT:
        request = wire.encode(own_name + DIRECT, {"texts": batch.values}, ["records"])
        request.inputs[0].shape.insert(0, 1)  # one row, so that Triton batches callers
        return request
    inputs: dict[str, wire.Value] = dict(job.options)
    if model.student and len(job.texts) == 1:
        buffer = batch.buffer or Buffer.of(batch.values)
        inputs |= {job.texts[0] + BYTES: buffer.data, job.texts[0] + OFFSETS: buffer.offsets}
    else:
        inputs |= zip(job.texts, batch.columns, strict=True)
    interactive = batch.alone and batch.cost <= _INTERACTIVE_BYTES
    outputs = [*job.outputs, "fingerprint", *[request_ids.OUTPUT.name] * with_id]
    return wire.encode(job.served_as + route.value, inputs, outputs, interactive=interactive)


def decode(
    route: Route, job: Job, model: ModelInfo, response: wire.Response, with_id: bool
) -> Tensors | None:
    """None for records that may be another request's: they must end with this one's id."""
    if route is not Route.DIRECT:
        return wire.decode(response)
    raw, own = response.raw_output_contents[0], response.id.encode()
    if with_id and not raw.endswith(own):
        return None
    records = np.frombuffer(raw.removesuffix(own), job.schema.record(len(model.labels)))
    outputs = {name: records[name] for name in job.outputs}
    return outputs | {"fingerprint": records["fingerprint"][0]}
