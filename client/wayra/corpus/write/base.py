"""The interface between a running job and its outputs.

A job has one `Output` for each source, that is, for each input. It reads the source's rows into
`RowBatch` objects, lets a transform such as scoring fill those in, and writes each to its output.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from wayra.corpus.read.locations import Location
from wayra.corpus.read.rows import Rows, append_columns
from wayra.corpus.read.sources import Source
from wayra.corpus.write.record import Record


class Output:
    """Where the rows of one source go. Subclasses write to a file or to standard output.

    A job calls `write` for each batch in order, then `finish` if it reached the source's end, and
    `close` in any case. This base class only keeps `record`, the account of the progress so far.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.record = Record(settings={}, input_stamp=None)

    @property
    def rejects(self) -> Location:
        """The JSON Lines file that holds the rows which could not be scored."""
        raise NotImplementedError

    @property
    def is_local_plain_jsonl(self) -> bool:
        """Whether the source and the output are both local files of uncompressed JSON Lines."""
        return False

    @property
    def is_delimited(self) -> bool:
        """Whether the output is CSV or TSV, in which a nested value is written as JSON."""
        return False

    def write(self, batch: "RowBatch") -> None:
        """Count a batch in `record`. A subclass calls this once it has written the batch."""
        self.record.row_number = max(self.record.row_number, batch.row_number)
        self.record.input_bytes += batch.size
        for name, count in batch.counts.items():
            self.record.counts[name] = self.record.counts.get(name, 0) + count

    def finish(self) -> None:
        """Complete the output, after its last batch."""

    def close(self) -> None:
        """Release any open files, whether or not the output is complete."""

    def schema(self) -> pa.Schema | None:
        """Return the columns of the finished output, if it is a Parquet file."""
        return None

    def widen(self, schema: pa.Schema) -> None:
        """Write a finished Parquet file again, with a schema that has more or wider columns."""


@dataclass(slots=True)
class RowBatch:
    """Rows on their way from a source to an output, with what the job's transform adds to them."""

    output: Output
    rows: Rows
    """The rows to write. A transform removes those that it rejects or filters out."""
    row_number: int
    """The row number of the last row that was read for this batch, even if it has been removed.

    Once the batch is written, a resumed job continues after that row. It is 0 if none was read.
    """
    size: float
    """How many bytes of the source this batch accounts for, in the progress bar."""
    last: bool = False
    """Whether this is the batch with no rows that marks the end of a source."""
    added: pa.Table | None = None
    """The new fields, such as scores, with one row for each of `rows`."""
    rejects: bytes = b""
    """The JSON Lines to append to the output's rejects."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """What to add to the job's totals, such as {"rows": 512, "rejects": 1}."""
    skip_reason: str | None = None
    """Why the source could not be read to its end. Only the last batch can have this."""

    def add(self, columns: pa.Table) -> None:
        """Put more new fields after any that an earlier step of the job added."""
        self.added = columns if self.added is None else append_columns(self.added, columns)
