"""The middle stage in Python: callers' rows in, one run of an engine, rows out."""

from collections.abc import Callable

import numpy as np

from wayra.protocol.constants import STAGE_DOWN
from wayra.protocol.errors import InputError, ServerError, UnavailableError
from wayra_core.arrays import Array, Tensors, counting
from wayra_core.manifest import ModelSpec
from wayra_core.packed import Engine, Packed


class Forward:
    def __init__(self, spec: ModelSpec, engine: Engine) -> None:
        self._spec, self._engine = spec, engine
        self._widest = spec.widths[-1]

    def check(self, request: Tensors) -> None:
        """Refuse shapes that the tokenizer never emits. Anyone can address this stage."""
        first, *others = (request[name].shape[:2] for name in self._spec.inputs)
        if any(shape != first for shape in others) or not 0 < first[1] <= self._widest:
            raise InputError(f"the inputs must have one shape, from 1 to {self._widest} wide")
        if "position_ids" in request and request["position_ids"][0, 0] > 0:
            raise InputError("position_ids must start at 0")  # or it would join another's text

    def start(self, requests: list[Tensors]) -> Callable[[], list[Tensors]]:
        """Raises `InputError` if any request holds a value out of range. The result waits."""
        spec = self._spec
        if spec.padded:
            estimates = [self._estimate(request) for request in requests]
            return lambda: estimates
        planes = [np.concatenate([r[name] for r in requests], axis=None) for name in spec.inputs]
        shapes, contents = [request["position_ids"].shape for request in requests], None
        _check_range("input_ids", planes[0], 0, spec.vocab_size)
        if spec.token_width:
            contents, nothing = planes[0].reshape(-1, spec.token_width), np.zeros_like(planes[1])
            planes = [nothing, planes[1], nothing]
        slots = self._token_slots(table := np.array(planes))
        batch = Packed(
            spec.head, table.take(slots, 1), contents if contents is None else contents[slots]
        )
        output_slots = slots[batch.has_output]
        wait = start_within_memory(self._engine, batch) if len(output_slots) else None

        def finish() -> list[Tensors]:
            flat = np.zeros((table.shape[1], *spec.value_shape), np.float32)
            if wait:
                flat[output_slots] = values = wait()
                if len(requests) > 1 and not np.isfinite(values).all():
                    # An overflow spreads to its neighbours, which are other callers' here.
                    raise UnavailableError(f"{STAGE_DOWN}: a text in the same pass overflowed")
            responses, start = [], 0
            for rows, width in shapes:
                values = flat[start : (start := start + rows * width)]
                responses.append({spec.output: values.reshape(rows, width, *spec.value_shape)})
            return responses

        return finish

    def _token_slots(self, table: Array) -> Array:
        """The slots that are not padding, once every value is known to be safe to look up."""
        spec = self._spec
        _, positions, extras = table
        slots = np.flatnonzero(positions != -1)
        _check_range("position_ids", positions, -1, spec.window)
        if spec.head == "next_token":
            _check_range("target_ids", extras, -1, spec.vocab_size)
        else:
            _check_range("token_type_ids", extras[slots], 0, spec.token_types)
        steps = positions[1:] - positions[:-1]
        if ((positions[1:] > 0) & (steps > 1 if spec.shared_prefix else steps != 1)).any():
            raise InputError("position_ids must count up from 0 in each sequence")
        return slots

    def _estimate(self, request: Tensors) -> Tensors:
        spec = self._spec
        _check_range("input_ids", request["input_ids"], 0, spec.vocab_size)
        mask = request["attention_mask"] != 0
        mask[:, 0] = True  # a row that only fills the shape still gets a value
        ids, positions = request["input_ids"][mask], counting(mask.sum(axis=1))
        batch = Packed(spec.head, np.array([ids, positions, np.zeros_like(ids)], np.int32))
        values = start_within_memory(self._engine, batch)().astype(spec.output_type)
        return {spec.output: values if spec.output_rank == 1 else values[:, None]}


def start_within_memory(engine: Engine, batch: Packed) -> Callable[[], Array]:
    """Halve a batch, between sequences, for as long as the engine runs out of memory."""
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


def _check_range(name: str, values: Array, least: int, beyond: int) -> None:
    if values.size and (values.min() < least or values.max() >= beyond):
        raise InputError(f"{name} must lie from {least} to {beyond - 1}")
