"""Adding a task's results to a stream of rows.

Rows arrive in batches as they were read, and the client cuts their texts into requests of another
size. So that the model never waits, all the rows of all the inputs go through one unbroken call.
Each batch waits in a queue until its answers come, and is then passed on with its added columns.
A row that can't be scored is moved to its batch's rejects.

A request holds either chats or plain texts. So a new call begins where the batches change from one
to the other, and a batch that has both is scored by itself, in two calls.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from wayra import BatchResult, WayraClient
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run import rejects
from wayra.corpus.write.base import RowBatch
from wayra.corpus.write.record import CHATS
from wayra.protocol.errors import InputError, WayraError
from wayra.protocol.info import ModelInfo
from wayra.protocol.perplexity import NO_TEMPLATE
from wayra.protocol.schema import Schema, Tensors

_MAX_WAITING_BYTES = 64 << 20
"""The most memory that rows may hold while they wait. The client sees only their texts' sizes."""


class RowTask(Protocol):
    """What the scorer needs to know of a task. Each scoring command implements it."""

    schema: ClassVar[Schema]
    """The task's name, and the tensors that it takes and returns."""
    prefix_example: ClassVar[str]
    """The --prefix that an error suggests when the rows already have a field that would be added.
    """
    fields: dict[str, Field]
    """Where a row holds each of the task's texts."""

    def call(
        self, client: WayraClient, items: Iterable[Any], model: str | None, are_chats: bool
    ) -> Iterator[BatchResult]:
        """Score the items lazily. `model` names a served model, or is None for the default."""

    def chats(self, rows: Rows) -> dict[int, Any]:
        """Return the rows that are scored as chats, by index, each as a request carries it."""

    def items(self, rows: Rows) -> Iterable[Any]:
        """Give each row's item, which is what is scored: its text, or a tuple of its texts."""

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the Arrow arrays to add, by field name."""

    def counts(self, results: Tensors, labels: list[str]) -> Mapping[str, float]:
        """Return what to add to the job's totals."""


class _Content(Enum):
    """What the rows of a batch are."""

    TEXTS = auto()
    CHATS = auto()
    BOTH = auto()


@dataclass(frozen=True, slots=True)
class _Prepared:
    """A batch, with the item for each of its rows."""

    batch: RowBatch
    items: Iterable[Any]
    content: _Content
    chat_indices: list[int]


class Scorer:
    """Scores rows for one task.

    Args:
        prefix: Is put before the name of each added column.
        model: The name that a model is served under, such as "es", or None for the task's default.
    """

    def __init__(self, task: RowTask, prefix: str, model: str | None) -> None:
        self._task = task
        self._fields = tuple(task.fields.values())
        self._prefix = prefix
        self._model = model
        self._set_labels([])

    def check_no_name_clash(self, rows: Rows, location: str) -> None:
        """Refuse rows that already have a field with the name of an added one."""
        rows.check_no_name_clash(self._no_results.column_names, location, self._task.prefix_example)

    def score(self, client: WayraClient, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Yield the same rows in the same order, with the results as their `added` columns."""
        model = client.model_info(self._task.schema.name, self._model)
        self._set_labels(model.labels)

        for content, run in groupby(self._prepare(batches, model), attrgetter("content")):
            if content is _Content.BOTH:
                for prepared in run:
                    yield from self._score_mixed(client, prepared)
            else:
                yield from self._score_run(client, run, are_chats=content is _Content.CHATS)

    def _prepare(self, batches: Iterator[RowBatch], model: ModelInfo) -> Iterator[_Prepared]:
        """Make each batch's items, and note whether they are chats, plain texts or both.

        A student, which is a model made by `wayra distill`, gets an Arrow column as one buffer
        where it can. If the model has no chat template, each chat's item is an error, and is
        rejected.
        """
        takes_buffers = model.student and len(self._fields) == 1
        content = _Content.TEXTS
        for batch in batches:
            rows = batch.rows
            self.check_no_name_clash(rows, batch.output.source.label)
            chats = self._task.chats(rows)
            if chats and not model.chat_fingerprint:
                chats = dict.fromkeys(chats, InputError(f"{model.name} {NO_TEMPLATE}"))

            items: Iterable[Any]
            if not rows:
                items = []  # It goes with the batch before it, so that the call goes on.
            elif not chats:
                content = _Content.TEXTS
                buffer = rows.buffer(self._fields[0]) if takes_buffers else None
                items = [buffer] if buffer else self._task.items(rows)
            elif len(chats) == len(rows):
                content = _Content.CHATS
                items = chats.values()
            else:
                content = _Content.BOTH
                items = [
                    chats.get(index, item) for index, item in enumerate(self._task.items(rows))
                ]
            yield _Prepared(batch, items, content, list(chats))

    def _call(
        self, client: WayraClient, items: Iterable[Any], are_chats: bool
    ) -> Iterator[BatchResult]:
        return self._task.call(client, items, self._model, are_chats)

    def _score_run(
        self, client: WayraClient, run: Iterator[_Prepared], are_chats: bool
    ) -> Iterator[RowBatch]:
        """Stream batches that hold only chats, or none."""
        feed = _Feed(run)
        while not feed.is_finished:
            for result in self._call(client, chain.from_iterable(feed.items()), are_chats):
                for batch in self._attach(result, feed.waiting):
                    if are_chats and batch.rows:
                        batch.counts = {**batch.counts, CHATS: len(batch.rows)}
                    yield batch
            yield from self._pass_on_empty(feed.waiting)
        if feed.failure:
            raise feed.failure

    def _score_mixed(self, client: WayraClient, prepared: _Prepared) -> Iterator[RowBatch]:
        """Score one batch's chats and its plain texts apart, and restore their order."""
        items = list(prepared.items)
        if not items:
            prepared.batch.add(self._no_results)
            yield prepared.batch
            return
        text_indices = sorted(set(range(len(items))) - set(prepared.chat_indices))
        errors: dict[int, InputError] = {}
        scored_indices: list[int] = []
        answers: list[Tensors] = []
        for are_chats, indices in ((False, text_indices), (True, prepared.chat_indices)):
            for result in self._call(client, [items[index] for index in indices], are_chats):
                errors |= {indices[number]: error for number, error in result.errors.items()}
                answers += [result.outputs] if result.row_count else []
            scored_indices += [index for index in indices if index not in errors]

        order = np.argsort(scored_indices)
        outputs = {
            name: np.concatenate([answer[name] for answer in answers])[order]
            for name in (answers[0] if answers else ())
        }
        merged = BatchResult(0, len(items), outputs, errors, result.model)
        (batch,) = self._attach(merged, deque([prepared.batch]))
        batch.counts = {**batch.counts, CHATS: len(set(prepared.chat_indices) - errors.keys())}
        yield batch

    def _set_labels(self, labels: list[str]) -> None:
        """Work out the added columns of no rows. Their names need no labels, but their types do."""
        self._labels = labels or [""]
        schema = self._task.schema
        no_records = np.zeros(0, schema.record(len(self._labels)))
        results = {result.name: no_records[result.name] for result in schema.results}
        results |= {detail.name: np.zeros(0, detail.dtype) for detail in schema.details}
        self._no_results = self._added_columns(results)

    def _added_columns(self, results: Tensors) -> pa.Table:
        columns = self._task.columns(results, self._labels)
        return pa.table({self._prefix + name: column for name, column in columns.items()})

    def _pass_on_empty(self, waiting: deque[RowBatch]) -> Iterator[RowBatch]:
        """Yield the batches at the front that have no rows, such as the one that ends an input."""
        while waiting and not waiting[0].rows:
            batch = waiting.popleft()
            batch.add(self._no_results)
            yield batch

    def _attach(self, result: BatchResult, waiting: deque[RowBatch]) -> Iterator[RowBatch]:
        """Yield the rows that one request answers. It may begin and end anywhere within batches."""
        added = self._added_columns(result.outputs) if result.row_count else self._no_results
        first_item = result.start
        end = result.start + result.size
        first_output = 0
        yield from self._pass_on_empty(waiting)
        while first_item < end:
            batch = _take_rows(waiting, end - first_item)
            item_count = len(batch.rows)
            reasons = {
                index - first_item: error.reason
                for index, error in result.errors.items()
                if first_item <= index < first_item + item_count
            }
            rejects.reject(batch, reasons, self._fields)
            own_outputs = slice(first_output, first_output + len(batch.rows))
            batch.add(added[own_outputs])
            counts: dict[str, float] = {"rows": len(batch.rows), "rejects": len(reasons)}
            if batch.rows:
                outputs = {name: values[own_outputs] for name, values in result.outputs.items()}
                counts |= self._task.counts(outputs, self._labels)
            batch.counts = counts
            first_item += item_count
            first_output = own_outputs.stop
            yield batch
            yield from self._pass_on_empty(waiting)


class _Feed:
    """Hands the client the items of each batch, and keeps the batch until its answers come."""

    def __init__(self, batches: Iterator[_Prepared]) -> None:
        self.waiting: deque[RowBatch] = deque()
        self.is_finished = False
        self.failure: WayraError | None = None
        """Why reading stopped. It is raised only after the rows before it have been passed on."""
        self._batches = batches

    def items(self) -> Iterator[Iterable[Any]]:
        """Yield each batch's items, until the input ends or the waiting rows take too much memory.

        Ending early makes the client send what it has, and wait for the answers. The next call of
        this method then carries on.
        """
        waiting_bytes = 0
        try:
            for prepared in self._batches:
                self.waiting.append(prepared.batch)
                waiting_bytes += prepared.batch.rows.memory_bytes
                yield prepared.items
                if waiting_bytes > _MAX_WAITING_BYTES:
                    # Count again, since some batches have been answered in the meantime.
                    waiting_bytes = sum(batch.rows.memory_bytes for batch in self.waiting)
                    if waiting_bytes > _MAX_WAITING_BYTES * 3 // 4:
                        return
        except WayraError as error:
            self.failure = error
        self.is_finished = True


def _take_rows(waiting: deque[RowBatch], max_rows: int) -> RowBatch:
    """Remove up to `max_rows` rows from the front of the first batch, and return them."""
    batch = waiting[0]
    if len(batch.rows) <= max_rows:
        return waiting.popleft()
    head = batch.rows.pick(slice(max_rows))
    tail = batch.rows.pick(slice(max_rows, None))
    head_bytes = batch.size * max_rows / len(batch.rows)  # its share of the input, for progress
    waiting[0] = replace(batch, rows=tail, size=batch.size - head_bytes)
    if batch.added is not None:
        waiting[0].added = batch.added[max_rows:]
        batch.added = batch.added[:max_rows]
    return replace(batch, rows=head, row_number=head.row_numbers[-1], size=head_bytes)
