"""Sending every source's rows through one unbroken stream of requests, and matching the answers."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from wayra._client import WayraClient
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.run import rejects
from wayra.corpus.run.job import RowBatch
from wayra.protocol import chat
from wayra.protocol.errors import WayraError
from wayra.protocol.schema import Tensors
from wayra.tasks.calls import Command
from wayra.transport.batching import Job
from wayra.transport.session import Part

_LOOKED_AT = 32
_HELD_BYTES = 64 << 20
"""Of rows that wait for answers. Requests are cut by their texts, and know of no other field."""


class Scorer:
    def __init__(
        self,
        command: Command,
        fields: dict[str, Field],
        options: dict[str, Any],
        prefix: str,
        left_out: set[str],
        model: str | None,
        separator: str,
    ) -> None:
        """`fields` says where a row has each of the task's texts. `left_out` names columns."""
        self._command, self._texts, self._prefix = command, tuple(fields), prefix
        self.fields, self.options = tuple(fields.values()), options
        self._left_out, self._model, self._separator = left_out, model, separator
        self._use([])

    def _use(self, labels: list[str]) -> None:
        """The added columns' names are known from the start, and their types with the labels."""
        schema, self._labels = self._command.schema, labels or [""]
        nothing = np.zeros(0, schema.record(len(self._labels)))
        results = {each.name: nothing[each.name] for each in schema.results}
        details = (each for each in schema.details if each.name in self.job(()).outputs)
        self._empty = self._added(
            results | {each.name: np.zeros(0, each.dtype) for each in details}
        )

    def require_free(self, rows: Rows, where: str) -> None:
        rows.require_free(self._empty.column_names, where, self._command.prefix_example)

    def look_at(self, rows: Rows) -> bool:
        """The first texts say whether all are chats. False if these rows have none."""
        if not (option := self._command.chat_option):
            return True
        parts = (rows.pick(slice(at, at + _LOOKED_AT)) for at in range(0, len(rows), _LOOKED_AT))
        column = chain.from_iterable(part.values(self.fields[0]) for part in parts)
        given = (each for each in column if each and each is not ABSENT)
        values = list(islice(given, _LOOKED_AT))
        self.options[option] = 2 * sum(map(chat.is_chat, values)) > len(values)
        return bool(values)

    def items(self, rows: Rows) -> Iterable[Any]:
        columns = [rows.values(field) for field in self.fields]
        if self.options.get(self._command.chat_option or ""):
            columns[0] = list(map(chat.as_json, columns[0]))
        if self._separator:
            own = self._texts.index(self._command.separated)
            columns[own] = [
                v + self._separator if v and type(v) is str else v for v in columns[own]
            ]
        if item := self._command.item:
            given = ([None if v is ABSENT else v for v in column] for column in columns)
            return (
                item(dict(zip(self._texts, row, strict=True))) for row in zip(*given, strict=True)
            )
        return columns[0] if len(columns) == 1 else zip(*columns, strict=True)

    def job(self, items: Iterable[Any], **options: Any) -> Job:
        schema = self._command.schema
        texts = tuple(each.name for each in schema.texts) if self._command.item else self._texts
        return Job(schema, items, self.options | options, texts, model=self._model)

    def score(self, client: WayraClient, blocks: Iterator[RowBatch]) -> Iterator[RowBatch]:
        model = client._session.model(self._command.schema.name, self._model)
        self._use(model.labels)
        first: list[RowBatch] = []
        weight = 0
        for block in blocks:
            if not (block.rows or first):
                self.require_free(block.rows, block.output.source.label)
                yield replace(block, added=self._empty)
                continue
            first.append(block)
            weight += block.rows.memory_bytes
            if block.rows and (self.look_at(block.rows) or weight > _HELD_BYTES):
                break
        blocks = chain(first, blocks)
        takes_buffers = model.student and len(self.fields) == 1
        waiting: deque[RowBatch] = deque()
        failures: list[WayraError] = []

        more = True

        def items() -> Iterator[Iterable[Any]]:
            """Ends early when wide rows pile up, which sends what there is and awaits it."""
            nonlocal more
            more, counted = False, 0
            try:
                for block in blocks:
                    self.require_free(block.rows, block.output.source.label)
                    waiting.append(block)
                    counted += block.rows.memory_bytes
                    buffer = block.rows.buffer(self.fields[0]) if takes_buffers else None
                    yield [buffer] if buffer else self.items(block.rows)
                    if counted > _HELD_BYTES:  # some have been answered since the last count
                        counted = sum(each.rows.memory_bytes for each in waiting)
                        if more := counted > _HELD_BYTES * 3 // 4:
                            return
            except WayraError as error:
                failures.append(error)  # the shards before a bad one are still completed

        def without_rows() -> Iterator[RowBatch]:
            while waiting and not waiting[0].rows:
                yield replace(waiting.popleft(), added=self._empty)

        while more:
            job = self.job(chain.from_iterable(items()))
            with closing(client._driver.parts(job)) as parts:
                for part in parts:
                    yield from without_rows()
                    for block in self._match(part, waiting):
                        yield block
                        yield from without_rows()
            yield from without_rows()
        if failures:
            raise failures[0]

    def _added(self, results: Tensors) -> pa.Table:
        columns = self._command.columns(results, self._labels).items()
        return pa.table({self._prefix + n: each for n, each in columns if n not in self._left_out})

    def _match(self, part: Part, waiting: deque[RowBatch]) -> Iterator[RowBatch]:
        """A request may begin and end anywhere within the blocks that wait for answers."""
        batch = part.batch
        answers = self._added(part.outputs) if batch.rows else self._empty
        index, end, answered = batch.start, batch.start + batch.size, 0
        while index < end:
            block = _take(waiting, end - index)
            size, errors = len(block.rows), batch.errors
            reasons = {i - index: errors[i].reason for i in errors if index <= i < index + size}
            rejects.reject(block, reasons, self.fields)
            good = slice(answered, answered + len(block.rows))
            block.added = answers[good]
            results = {name: values[good] for name, values in part.outputs.items()}
            counts = self._command.counts(results, self._labels) if block.rows else {}
            block.counts = {"rows": len(block.rows), "rejects": len(reasons), **counts}
            index, answered = index + size, good.stop
            yield block


def _take(waiting: deque[RowBatch], most: int) -> RowBatch:
    """Remove up to `most` rows from the front of the first block."""
    block = waiting[0]
    if len(block.rows) <= most:
        return waiting.popleft()
    head = block.rows.pick(slice(most))
    share = block.size * most / len(block.rows)
    waiting[0] = replace(block, rows=block.rows.pick(slice(most, None)), size=block.size - share)
    return replace(block, rows=head, place=head.row_numbers[-1], size=share)
