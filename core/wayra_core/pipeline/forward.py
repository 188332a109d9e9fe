"""The forward step for an engine in this process: rows of tokens in, the model's outputs out.

A request to this step has the model's `[rows, width]` input tensors, in which a position of -1
marks padding. Engines take tokens laid end to end with no padding, as a `Packed` batch. So this
module joins the requests, checks them, drops the padding, runs the engine once, and puts the
outputs back into each request's shape.

A *slot* is one cell of those tensors. An *estimator* differs from other models: it is a ready-made
graph that takes one masked text in each row, and gives its perplexity.
"""

from collections.abc import Callable

import numpy as np

from wayra.protocol.errors import RestartingError, ServerError, StageInputError
from wayra_core.arrays import Array, Tensors, positions_within
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine, Packed


class EngineForward:
    """Runs requests of rows through an engine. Only one thread at a time may call `start`."""

    def __init__(self, spec: ModelSpec, engine: Engine) -> None:
        self._spec = spec
        self._engine = engine

    def check(self, request: Tensors) -> None:
        """Refuse shapes that the tokenizer never emits. Any caller of a server can send them."""
        widest = self._spec.widths[-1]
        shape, *other_shapes = (request[name].shape[:2] for name in self._spec.inputs)
        if any(other != shape for other in other_shapes) or not 0 < shape[1] <= widest:
            raise StageInputError(f"the inputs must have one shape, from 1 to {widest} wide")
        if "position_ids" in request and request["position_ids"][0, 0] > 0:
            # Its first tokens would continue the last text of another caller's request.
            raise StageInputError("position_ids must start at 0")

    def start(self, requests: list[Tensors]) -> Callable[[], list[Tensors]]:
        """Start one pass for all the requests, and return a function that waits for their outputs.

        Raises:
            StageInputError: A request holds an id or a position that is out of range.
        """
        spec = self._spec
        if spec.is_estimator:
            estimates = [self._estimate(request) for request in requests]
            return lambda: estimates
        shapes = [request["position_ids"].shape for request in requests]
        batch, token_slots = self._pack(requests)
        output_slots = token_slots[batch.has_output]
        wait = start_within_memory(self._engine, batch) if len(output_slots) else None

        def finish() -> list[Tensors]:
            slot_count = sum(rows * width for rows, width in shapes)
            outputs = np.zeros((slot_count, *spec.value_shape), np.float32)
            if wait:
                values = wait()
                if len(requests) > 1 and not np.isfinite(values).all():
                    # An overflow spreads to its neighbours, which are other callers' texts here.
                    # This error makes each of them try again.
                    raise RestartingError("a text in the same pass overflowed; send this again")
                outputs[output_slots] = values
            responses = []
            start = 0
            for rows, width in shapes:
                own_outputs = outputs[start : start + rows * width]
                responses.append({spec.output: own_outputs.reshape(rows, width, *spec.value_shape)})
                start += rows * width
            return responses

        return finish

    def _pack(self, requests: list[Tensors]) -> tuple[Packed, Array]:
        """Return the requests' tokens end to end, and the slot in all their rows that each had."""
        spec = self._spec
        flat_inputs = [
            np.concatenate([request[name] for request in requests], axis=None)
            for name in spec.inputs
        ]
        _check_range("input_ids", flat_inputs[0], 0, spec.vocab_size)
        table = np.array(flat_inputs)
        token_slots = self._token_slots(table)
        return Packed(spec.head, table.take(token_slots, 1)), token_slots

    def _token_slots(self, table: Array) -> Array:
        """Find the slots that are not padding, and check that their values are safe to look up."""
        spec = self._spec
        _, positions, targets_or_types = table
        token_slots = np.flatnonzero(positions != -1)
        _check_range("position_ids", positions, -1, spec.window)
        if spec.head == "next_token":
            _check_range("target_ids", targets_or_types, -1, spec.vocab_size)
        else:
            _check_range("token_type_ids", targets_or_types[token_slots], 0, spec.token_types)
        steps = positions[1:] - positions[:-1]
        # Positions may fall back where another continuation of a shared prefix begins.
        is_wrong_step = steps > 1 if spec.shared_prefix else steps != 1
        if ((positions[1:] > 0) & is_wrong_step).any():
            raise StageInputError("position_ids must count up from 0 in each sequence")
        return token_slots

    def _estimate(self, request: Tensors) -> Tensors:
        """Run an estimator, which has one sequence in each row and gives one value for it."""
        spec = self._spec
        _check_range("input_ids", request["input_ids"], 0, spec.vocab_size)
        mask = request["attention_mask"] != 0
        mask[:, 0] = True  # a row that only fills the shape still gets a value
        ids = request["input_ids"][mask]
        positions = positions_within(mask.sum(axis=1))
        batch = Packed(spec.head, np.array([ids, positions, np.zeros_like(ids)], np.int32))
        values = start_within_memory(self._engine, batch)().astype(spec.output_type)
        return {spec.output: values if spec.output_rank == 1 else values[:, None]}


def start_within_memory(engine: Engine, batch: Packed) -> Callable[[], Array]:
    """Start a batch, halving it between sequences for as long as the engine runs out of memory."""
    try:
        return engine.start(batch)
    except MemoryError:
        pass  # leaving the handler frees the tensors that the traceback holds
    starts = batch.starts
    if len(starts) == 1:
        raise ServerError(
            f"out of memory for one sequence of {len(batch)} tokens; try a smaller --window"
        )
    middle = int(starts[len(starts) // 2])
    halves = (batch.take(slice(middle)), batch.take(slice(middle, None)))
    values = [start_within_memory(engine, half)() for half in halves if half.has_output.any()]
    return lambda: np.concatenate(values)


def _check_range(name: str, values: Array, start: int, stop: int) -> None:
    if values.size and (values.min() < start or values.max() >= stop):
        raise StageInputError(f"{name} must lie from {start} to {stop - 1}")
