"""Adding a task's results to a stream of rows.

Rows arrive in batches as they were read, and the client cuts their texts into requests of another
size. So that the model never waits, all the rows of all the inputs go through one unbroken call.
Each batch waits in a queue until its answers come, and is then passed on with its added columns.
A row that can't be scored is moved to its batch's rejects.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from wayra import BatchResult, WayraClient
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run import rejects
from wayra.corpus.write.base import RowBatch
from wayra.protocol.errors import WayraError
from wayra.protocol.schema import Schema, Tensors

_MAX_WAITING_BYTES = 64 << 20
"""The most memory that rows may hold while they wait. The client sees only their texts' sizes."""


class RowTask(Protocol):
    """What the scorer needs to know of a task. Each scoring command implements it."""

    schema: ClassVar[Schema]
    prefix_example: ClassVar[str]
    fields: dict[str, Field]
    """Where a row holds each of the task's texts."""
    options: dict[str, Any]

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the texts in each item."""

    def learn_from(self, rows: Rows) -> bool:
        """Set any options that depend on the first rows. Return False to be shown more rows."""

    def items(self, rows: Rows) -> Iterable[Any]:
        """Give the task's item for each row."""

    def columns(self, results: Tensors, labels: list[str]) -> dict[str, Any]:
        """Make the Arrow arrays to add, by field name."""

    def counts(self, results: Tensors, labels: list[str]) -> Mapping[str, float]:
        """Return what to add to the job's totals."""


class Scorer:
    """Scores rows for one task.

    Args:
        prefix: Is put before the name of each added column.
        model: The NAME of a served model, or None for the task's default.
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

        # The task may need to see some rows before the first request is made.
        first_batches: list[RowBatch] = []
        first_bytes = 0
        for batch in batches:
            if not batch.rows and not first_batches:
                self.check_no_name_clash(batch.rows, batch.output.source.label)
                yield replace(batch, added=self._no_results)
                continue
            first_batches.append(batch)
            first_bytes += batch.rows.memory_bytes
            if batch.rows and (
                self._task.learn_from(batch.rows) or first_bytes > _MAX_WAITING_BYTES
            ):
                break

        takes_buffers = model.student and len(self._fields) == 1
        feed = _Feed(self, chain(first_batches, batches), takes_buffers)
        while not feed.is_finished:
            results = client.iter_batches(
                self._task.schema.name,
                chain.from_iterable(feed.items()),
                inputs=self._task.inputs,
                model=self._model,
                **self._task.options,
            )
            for result in results:
                yield from self._attach(result, feed.waiting)
            yield from self._pass_on_empty(feed.waiting)
        if feed.failure:
            raise feed.failure

    def items(self, rows: Rows, takes_buffers: bool) -> Iterable[Any]:
        """Give the rows' items. A student gets a whole Arrow column as one buffer where it can."""
        buffer = rows.buffer(self._fields[0]) if takes_buffers else None
        return [buffer] if buffer else self._task.items(rows)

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
            yield replace(waiting.popleft(), added=self._no_results)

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
            batch.added = added[own_outputs]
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

    def __init__(self, scorer: Scorer, batches: Iterator[RowBatch], takes_buffers: bool) -> None:
        self.waiting: deque[RowBatch] = deque()
        self.is_finished = False
        self.failure: WayraError | None = None
        """Why reading stopped. It is raised only after the rows before it have been passed on."""
        self._scorer = scorer
        self._batches = batches
        self._takes_buffers = takes_buffers

    def items(self) -> Iterator[Iterable[Any]]:
        """Yield each batch's items, until the input ends or the waiting rows take too much memory.

        Ending early makes the client send what it has, and wait for the answers. The next call of
        this method then carries on.
        """
        waiting_bytes = 0
        try:
            for batch in self._batches:
                self._scorer.check_no_name_clash(batch.rows, batch.output.source.label)
                self.waiting.append(batch)
                waiting_bytes += batch.rows.memory_bytes
                yield self._scorer.items(batch.rows, self._takes_buffers)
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
    return replace(batch, rows=head, row_number=head.row_numbers[-1], size=head_bytes)
