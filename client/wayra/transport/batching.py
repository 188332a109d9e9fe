"""Cutting a call's items into batches, each of which becomes one request.

A `Job` is everything that one call asks for. `Job.batches` encodes its items as UTF-8 and groups
them by their estimated cost, so that each request keeps the model busy for about the same time. An
item that can't be sent keeps its position in its `Batch` as an error, and the others go on. A
transport turns each `Batch` into a `BatchResult`.

A student is a small, fast model made by `wayra distill`. It takes all its texts as one `Buffer`,
which is their bytes end to end with offsets.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from wayra.protocol import names
from wayra.protocol.batch_result import BatchResult
from wayra.protocol.buffers import Buffer
from wayra.protocol.constants import BYTES, OFFSETS
from wayra.protocol.errors import (
    InputError,
    ModelMismatchError,
    NotFiniteError,
    UnscorableError,
    WayraError,
)
from wayra.protocol.info import ModelInfo
from wayra.protocol.schema import FINGERPRINT, Array, Row, Schema, Tensors
from wayra.protocol.validation import checked_options, is_sequence, item_fault

InputValue: TypeAlias = Sequence[bytes] | Array | float
"""One input of a request: a column of texts, an array, or an option's value."""

_MAX_ITEMS_PER_BATCH = 2048
_MIN_TEXTS_FOR_BUFFERS = 64
"""A student's call of fewer texts goes item by item, so that it can count as a small call."""
_ROW_OVERHEAD = 8
"""Added to each item's cost, since its special tokens cost as much as a few bytes of text."""


class _EncodedTexts(Buffer):
    """A buffer of strs that were encoded here, and so are valid UTF-8."""


@dataclass(slots=True)
class Batch:
    """Consecutive items of a call, from index `start`: a row for each good one, or its error."""

    start: int
    width: int
    """The number of texts in a row."""
    values: list[bytes] = field(default_factory=list)
    """The rows' texts end to end. A tuple for each row would keep the garbage collector busy."""
    buffer: Buffer | None = None
    """The texts, in place of `values`, if they came as one buffer."""
    errors: dict[int, InputError] = field(default_factory=dict)
    cost: int = 0
    """The estimated work of the rows, in bytes of plain text."""
    is_whole_call: bool = False
    """Whether this is the call's only batch, which if small may take a server's quicker routes."""
    is_valid_utf8: bool = True
    """Whether the texts were encoded here. A caller's own `Buffer` may hold any bytes."""

    @property
    def row_count(self) -> int:
        return len(self.values) // self.width if self.buffer is None else len(self.buffer)

    @property
    def size(self) -> int:
        """The number of items, good and bad."""
        return self.row_count + len(self.errors)

    def reject_blamed(self, error: WayraError) -> bool:
        """Take out the rows that a failed request's error blames. Return whether it blames any."""
        if isinstance(error, InputError) and error.index is not None:
            self._reject([error.index], error.reason, InputError)
            return True
        if isinstance(error, NotFiniteError) and error.indices:
            self._reject(error.indices, error.reason, UnscorableError)
            return True
        return False

    def result(self, outputs: Tensors, model: ModelInfo) -> BatchResult:
        """Make the result from the answer for the rows, which is empty if there were none."""
        outputs = {name: array for name, array in outputs.items() if name != FINGERPRINT.name}
        # Grounding answers for a bad item too, with the reason in an output named "error".
        if "error" in outputs and (failed := outputs["error"].astype(bool)).any():
            for row in reversed(failed.nonzero()[0].tolist()):
                self._reject([row], outputs["error"][row].decode(), InputError)
            outputs = {name: array[~failed] for name, array in outputs.items()}
        return BatchResult(self.start, self.size, outputs, self.errors, model)

    def _reject(self, rows: list[int], reason: str, error_type: type[InputError]) -> None:
        """Turn rows into errors. They are counted among the rows that are still in the batch."""
        if self.buffer is not None:
            self.values = self.buffer.texts()
            self.buffer = None
        items = range(self.start, self.start + self.size)
        index_of_row = [index for index in items if index not in self.errors]
        for row in sorted(rows, reverse=True):
            self.errors[index_of_row[row]] = error_type(reason, index_of_row[row])
            del self.values[row * self.width : (row + 1) * self.width]


class Job:
    """The items of one call, and what is asked of them.

    Args:
        schema: The task.
        items: Each is a str, or a tuple of strs if there are several `inputs`. An `InputError`
            stands for an item that is known to be bad, and a `Buffer` for all the texts in it.
        options: The task's options by name. One that is None or False is left unset.
        inputs: The names of the texts in each item. Default: those that the task requires.
        outputs: The names of the results to fetch. Default: all. Any details that the options ask
            for are fetched too.
        model: The NAME in `wayra serve --TASK NAME=MODEL`. Default: the task's default model.
    """

    def __init__(
        self,
        schema: Schema,
        items: Iterable[Any],
        options: Mapping[str, Any],
        inputs: Sequence[str] = (),
        outputs: Sequence[str] = (),
        model: str | None = None,
    ) -> None:
        if model is not None and not isinstance(model, str):
            raise InputError(f"model must be the name of a served model, not {model!r}")
        self.schema = schema
        self.items = items
        self.options = checked_options(schema, options)
        self.inputs = tuple(inputs) or schema.required
        results = outputs or [result.name for result in schema.results]
        self.outputs = [*results, *schema.requested_details(self.options)]
        self.model = model
        self.served_as = names.served_as(schema.name, model)
        # A server's quick route for small calls takes no options, and only some optional texts.
        direct_tensors = {inputs: tensor for tensor, inputs in schema.direct_inputs().items()}
        self.direct_tensor = direct_tensors.get(self.inputs, "")
        self.allows_direct_route = bool(self.direct_tensor) and not self.options

    def batches(self, model: ModelInfo, text_limit: int) -> Iterator[Batch]:
        """Cut the items into batches of about `model.batch_bytes`, reading one item ahead.

        If the caller's iterable raises, the batch in hand is yielded first, so that every item
        before the failure gets its result.
        """
        # This loop is the client's limit on a GPU, so what it needs is looked up only once.
        width, options, item_cost = len(self.inputs), self.options, self.schema.item_cost
        encode = _row_encoder(width, text_limit)
        # Some models read a context only once for neighbouring items that have the same one. Such
        # items cost less, and a batch may run over its budget to keep them together.
        can_share = model.shares_contexts and width > 1
        items = self.items
        if model.student and width == 1 and isinstance(items, list):
            items = _as_buffers(items, model.batch_bytes, text_limit)
        batch, size = Batch(0, width), 0
        failure = None
        try:
            for item in items:
                row = encode(item)
                if row is None and isinstance(item, Buffer):
                    if size:
                        yield batch
                    start = batch.start + size
                    yield from _buffer_batches(item, start, model)
                    batch, size = Batch(start + len(item), width), 0
                    continue

                cost = item_cost(row, options, model) if row else 0
                budget, saved = model.batch_bytes, 0
                if can_share and row and batch.values:
                    saved = self.schema.shared_cost(row, batch.values[-1], model)
                    budget += self.schema.sharing_allowance(model) if saved else 0
                if size and (batch.cost + cost - saved > budget or size == _MAX_ITEMS_PER_BATCH):
                    yield batch
                    batch, size, saved = Batch(batch.start + size, width), 0, 0

                if row:
                    batch.values += row
                    batch.cost += cost - saved + _ROW_OVERHEAD
                else:
                    reason = item_fault(item, self.inputs, text_limit)
                    batch.errors[batch.start + size] = InputError(reason, batch.start + size)
                size += 1
        except Exception as error:
            failure = error
        if size:
            batch.is_whole_call = batch.start == 0
            yield batch
        if failure is not None:
            raise failure

    def request_inputs(self, batch: Batch, model: ModelInfo) -> dict[str, InputValue]:
        """Return the inputs, by name, of the request for a batch's rows."""
        inputs: dict[str, InputValue] = dict(self.options)
        if model.student and len(self.inputs) == 1:
            buffer = batch.buffer or Buffer.of(batch.values)
            inputs[self.inputs[0] + BYTES] = buffer.data
            inputs[self.inputs[0] + OFFSETS] = buffer.offsets
        else:
            for column, name in enumerate(self.inputs):
                inputs[name] = batch.values[column :: batch.width]
        return inputs


def require_same_model(name: str, first: str | None, now: str | None, source: str) -> None:
    """Refuse a model with another fingerprint than the first one, so that scores never mix."""
    if now != first:
        raise ModelMismatchError(
            f"{source} first served {name} (fingerprint {first}) and now answers with fingerprint "
            f"{now}; give every replica the same model, revision, window and chat template, or "
            "make a new client if the change is meant"
        )


def _as_buffers(items: list[Any], batch_bytes: int, text_limit: int) -> Iterator[Any]:
    """Join runs of texts into buffers, since a Python loop takes as long as a student's scoring.

    A run that has a bad item is yielded item by item, so that each gets its own error.
    """
    if len(items) < _MIN_TEXTS_FOR_BUFFERS:
        yield from items
        return
    start = 0
    run_length = _MAX_ITEMS_PER_BATCH
    while start < len(items):
        run = items[start : start + run_length]
        try:
            ends = np.fromiter(map(len, run), np.int64, len(run)).cumsum()
            # Some characters take several bytes, so a little of the batch is left for those.
            del run[max(int(ends.searchsorted(batch_bytes * 7 // 8)), 1) :]
            buffer = _EncodedTexts.of(list(map(str.encode, run)))
        except (TypeError, ValueError):
            buffer = None
        if buffer is not None and len(buffer.data) <= text_limit:
            yield buffer
        else:
            yield from run
        start += len(run)
        run_length = min(max(2 * len(run), _MIN_TEXTS_FOR_BUFFERS), _MAX_ITEMS_PER_BATCH)


def _buffer_batches(buffer: Buffer, start: int, model: ModelInfo) -> Iterator[Batch]:
    is_valid_utf8 = isinstance(buffer, _EncodedTexts)
    for part in buffer.split(model.batch_bytes, _MAX_ITEMS_PER_BATCH):
        yield Batch(start, width=1, buffer=part, cost=len(part.data), is_valid_utf8=is_valid_utf8)
        start += len(part)


def _row_encoder(width: int, text_limit: int) -> Callable[[Any], Row | None]:
    """Choose the function that encodes an item of `width` texts, or returns None for a bad one.

    Single texts and pairs have their own, which are several times as fast as the general one.
    `str.encode` raises TypeError for what is not a str, and ValueError for a lone surrogate.
    """

    def encode_text(item: Any) -> Row | None:
        try:
            text = str.encode(item)
        except (TypeError, ValueError):
            return None
        return (text,) if len(text) <= text_limit else None

    def encode_pair(item: Any) -> Row | None:
        if type(item) is not tuple and not is_sequence(item):
            return None
        try:
            first, second = item
            first, second = str.encode(first), str.encode(second)
        except (TypeError, ValueError):
            return None
        return (first, second) if len(first) <= text_limit and len(second) <= text_limit else None

    def encode_several(item: Any) -> Row | None:
        if not is_sequence(item):
            return None
        try:
            row = tuple(map(str.encode, item))
        except (TypeError, ValueError):
            return None
        return row if len(row) == width and max(map(len, row)) <= text_limit else None

    if width == 1:
        return encode_text
    return encode_pair if width == 2 else encode_several
