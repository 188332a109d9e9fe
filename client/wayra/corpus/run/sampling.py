"""The `--sample N` option of the scoring commands: N random rows from all the inputs together.

The inputs are read twice. The first pass gives every row a random key, and remembers where the N
rows with the lowest keys are, which is a uniform sample. In the second pass the job reads the
inputs as usual, and the sample removes all other rows. The time that the sample takes to score
then gives an estimate for the whole corpus.

A source is one input, usually a file, and a row number says where a row is in its source.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from wayra.corpus.curate.scan import scan
from wayra.corpus.read import readers
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.corpus.write.base import RowBatch
from wayra.protocol.schema import Array


class Sample:
    """A random choice of rows. The same inputs always give the same rows, so a job can resume."""

    def __init__(
        self, sources: Sequence[Source], read_options: readers.ReadOptions, size: int, quiet: bool
    ) -> None:
        """Read all the sources, and choose `size` of their rows."""
        self.total_rows = 0
        """The number of rows in all the sources."""
        self.started_at = time.monotonic()
        """The time at which reading began, and later that at which scoring began."""
        self._text_fields = read_options.fields
        self._total_characters = 0
        self._sampled_characters = 0

        reservoir = _Reservoir(size)
        source_indices = {source.label: index for index, source in enumerate(sources)}
        for rows, source in scan(sources, replace(read_options, fields_only=True), quiet):
            self.total_rows += len(rows)
            self._total_characters += self._count_characters(rows)
            reservoir.add(source_indices[source.label], rows.row_numbers)
        self._reading_seconds = time.monotonic() - self.started_at

        self._chosen_row_numbers: dict[str, set[int]] = {source.label: set() for source in sources}
        for source_index, row_number in reservoir.chosen_rows():
            self._chosen_row_numbers[sources[source_index].label].add(row_number)

    def select(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Yield the job's batches with only the chosen rows left in them.

        All batches are read before the first is yielded, so that only their scoring is timed.
        """
        sampled_batches = []
        for batch in batches:
            chosen = self._chosen_row_numbers[batch.output.source.label]
            row_numbers = batch.rows.row_numbers
            indices = [index for index, number in enumerate(row_numbers) if number in chosen]
            batch.rows = batch.rows.pick(indices)
            self._sampled_characters += self._count_characters(batch.rows)
            sampled_batches.append(batch)
        self.started_at = time.monotonic()
        yield from sampled_batches

    def seconds_for_all(self, sample_seconds: float) -> float | None:
        """Estimate how long all rows would take to score, or return None if this run scored none.

        The sample's time is scaled by the amount of text. The estimate is never less than the time
        that it took just to read the sources.
        """
        if self._sampled_characters == 0:
            return None
        scoring_seconds = sample_seconds * self._total_characters / self._sampled_characters
        return max(scoring_seconds, self._reading_seconds)

    def _count_characters(self, rows: Rows) -> int:
        """Measure the text in the fields that are scored. A list, such as a chat, is text too."""
        characters = 0
        for field in self._text_fields:
            values = rows.values(field)
            characters += sum(len(str(value)) for value in values if isinstance(value, str | list))
        return characters


class _Reservoir:
    """Gives each row a random key, and keeps the `size` rows with the lowest in bounded memory."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._rng = np.random.default_rng(0)
        # Each of these tables has three columns: the key, the source's index and the row number.
        self._candidates = [np.empty((0, 3))]
        self._candidate_count = 0
        # A row whose key is not below this can no longer be among the lowest.
        self._threshold = 1.0

    def add(self, source_index: int, row_numbers: Sequence[int]) -> None:
        """Offer one batch of a source's rows."""
        keys = self._rng.random(len(row_numbers))
        table = np.column_stack([keys, np.full(len(keys), source_index), row_numbers])
        candidates = table[keys < self._threshold]
        self._candidates.append(candidates)
        self._candidate_count += len(candidates)
        # Sorting after every batch would be slow, so candidates pile up to twice the size first.
        if self._candidate_count > 2 * self._size:
            lowest = self._lowest()
            self._candidates = [lowest]
            self._candidate_count = self._size
            self._threshold = lowest[-1, 0]

    def chosen_rows(self) -> list[list[int]]:
        """Return a [source index, row number] pair for each row of the sample."""
        pairs: list[list[int]] = self._lowest()[:, 1:].astype(int).tolist()
        return pairs

    def _lowest(self) -> Array:
        """Return the `size` candidates with the lowest keys, in ascending order of key."""
        table = np.concatenate(self._candidates)
        keys = table[:, 0]
        return table.take(keys.argsort()[: self._size], axis=0)
