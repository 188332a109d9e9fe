"""A random sample of all the inputs' rows, and what it says of the time that all would take."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wayra.corpus.curate.scores import scan
from wayra.corpus.read import readers
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.corpus.run.job import RowBatch
from wayra.protocol.schema import Array


class Sample:
    """The same inputs always give the same rows."""

    def __init__(
        self, sources: Sequence[Source], read_options: readers.ReadOptions, size: int, quiet: bool
    ) -> None:
        self._fields, self.rows, self._characters = read_options.fields, 0, 0
        numbers = {source.label: number for number, source in enumerate(sources)}
        chance, began = np.random.default_rng(0), time.monotonic()
        held, count, bar = [np.empty((0, 3))], 0, 1.0  # each row's lot, source and place
        for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
            self.rows, self._characters = self.rows + len(rows), self._characters + self._size(rows)
            lots = chance.random(len(rows))
            drawn = np.column_stack([lots, [numbers[source.label]] * len(rows), rows.row_numbers])
            held.append(drawn[lots < bar])
            if (count := count + len(held[-1])) > 2 * size:
                held, count = [_lowest(held, size)], size
                bar = held[0][-1, 0]
        self._reading_seconds = time.monotonic() - began
        self._places: dict[str, set[int]] = {source.label: set() for source in sources}
        for _, number, place in _lowest(held, size).astype(int).tolist():
            self._places[sources[number].label].add(place)
        self._taken, self.began = 0, began

    def of(self, blocks: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """All are read before any is given, so that only their scoring is timed."""
        kept = []
        for block in blocks:
            places = self._places[block.output.source.label]
            chosen = [
                index for index, place in enumerate(block.rows.row_numbers) if place in places
            ]
            block.rows = block.rows.pick(chosen)
            self._taken += self._size(block.rows)
            kept.append(block)
        self.began = time.monotonic()
        yield from kept

    def seconds_for_all(self, seconds: float) -> float | None:
        """If the sample took `seconds`. None if this run scored no text."""
        if not self._taken:
            return None
        return max(seconds * self._characters / self._taken, self._reading_seconds)

    def _size(self, rows: Rows) -> int:
        values = (value for field in self._fields for value in rows.values(field))
        return sum(len(str(value)) for value in values if isinstance(value, str | list))


def _lowest(parts: list[Array], size: int) -> Array:
    table = np.concatenate(parts)
    return table.take(table[:, 0].argsort()[:size], axis=0)
