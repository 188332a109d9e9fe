"""The main loop of a job: read batches of rows, transform them, and write them.

Each `Output` knows its source, which is its input, and has a record of how far it has got. A job
reads each unfinished output's source from that point on. All the batches, of one source after
another, pass through a single transform, such as scoring or filtering, and each batch names the
output that it is written to.

Reading, transforming and writing each have a thread, so that neither a slow read nor a checkpoint
nor the change from one file to the next leaves the server without requests. A single local file of
plain JSON Lines has little of that to wait for, and its rows are Python objects that are slow to
pass between cores, so it stays on one thread.
"""

import gc
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import reduce
from typing import TypeAlias

import pyarrow as pa

from wayra.corpus.read import json_text, readers
from wayra.corpus.read.json_lines import UnparsedRows
from wayra.corpus.read.rows import NO_ROWS
from wayra.corpus.run.prefetch import prefetch
from wayra.corpus.write import schemas
from wayra.corpus.write.base import Output, RowBatch
from wayra.corpus.write.record import BAD_FILES
from wayra.protocol.errors import InputError
from wayra.terminal import note, progress_bar

Transform: TypeAlias = Callable[[Iterator[RowBatch]], Iterator[RowBatch]]
"""Turns the batches that were read into those to write. It must keep their order, and pass on the
empty batch that ends each source."""
ProgressCallback: TypeAlias = Callable[[float, float], None]
"""Is called after each write, with the bytes of input and the number of rows that it covered."""

_READ_AHEAD_BATCHES = 4
_WRITE_BEHIND_BATCHES = 32
GC_THRESHOLD_ALLOCATIONS = 200_000


def run(
    outputs: Sequence[Output],
    read_options: readers.ReadOptions,
    transform: Transform,
    quiet: bool,
    corpora: Sequence[Sequence[Output]] = (),
) -> None:
    """Complete every output in this process, with a progress bar unless `quiet` is set.

    Afterwards the outputs that are Parquet files are given one schema. A transform may write to
    more outputs than are read for, as a filter does with its dropped rows. `corpora` then lists
    all of them, in one group for each output folder, and each group gets its own schema.
    """
    is_one_plain_file = len(outputs) == 1 and outputs[0].is_local_plain_jsonl
    with show_progress(outputs, quiet) as on_progress:
        run_pipeline(outputs, read_options, transform, on_progress, threads=not is_one_plain_file)
    for corpus in corpora or [outputs]:
        unify_schemas(corpus)


def run_pipeline(
    outputs: Iterable[Output],
    read_options: readers.ReadOptions,
    transform: Transform,
    on_progress: ProgressCallback,
    *,
    threads: bool = True,
    parse: bool = True,
) -> None:
    """Read, transform and write the rows of each output.

    An output is taken from `outputs` only when reading reaches it, so that several processes can
    draw on one list. All that were taken are closed at the end, even after an error.
    Without `parse`, rows of JSON reach the transform in their batch's `unparsed`.
    """
    with ExitStack() as stack:
        # Rows hold no cycles, yet at the usual threshold the collector keeps walking over them.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(GC_THRESHOLD_ALLOCATIONS)
        # The outputs have a stack of their own, so that they close after the threads have stopped.
        open_outputs = stack.enter_context(ExitStack())
        taken_outputs = (open_outputs.enter_context(closing(output)) for output in outputs)

        batches = _read_batches(taken_outputs, read_options, parse)
        if threads:
            transformed = transform(prefetch(batches, _READ_AHEAD_BATCHES))
            results = prefetch(transformed, _WRITE_BEHIND_BATCHES)
        else:
            results = _as_generator(transform(batches))
        stack.callback(results.close)

        for batch in results:
            if batch.last:
                _finish_output(batch)
            else:
                batch.output.write(batch)
                on_progress(batch.size, batch.counts.get("rows", 0))


@contextmanager
def show_progress(outputs: Sequence[Output], quiet: bool) -> Iterator[ProgressCallback]:
    """Show a progress bar over the sources' bytes, and yield the function that advances it."""
    start_time = time.monotonic()
    rows_written = 0.0
    source_sizes = [output.source.size for output in outputs]
    bytes_done_earlier = sum(output.record.input_bytes for output in outputs)
    with progress_bar(source_sizes, bytes_done_earlier, quiet) as bar:

        def on_progress(input_bytes: float, rows: float) -> None:
            nonlocal rows_written
            rows_written += rows
            rate = rows_written / (time.monotonic() - start_time)
            bar.set_postfix_str(f"{rows_written:,.0f} rows, {rate:,.0f}/s", refresh=False)
            bar.update(input_bytes)

        yield on_progress


def unify_schemas(outputs: Sequence[Output]) -> None:
    """Give all the finished Parquet outputs one schema, so that their folder loads as one table.

    Which fields a corpus has, and their types, is known only once all of it is read. So the files
    that lack a column, or have a narrower type, are written again here.
    """
    if len(outputs) < 2:
        return
    schema_by_output = {}
    for output in outputs:
        schema = output.schema()
        if schema is not None:
            schema_by_output[output] = schema
    with_columns = [schema for schema in schema_by_output.values() if schema.names]
    try:
        unified = reduce(schemas.unify, with_columns) if with_columns else pa.schema([])
        for output, schema in schema_by_output.items():
            if not schema.equals(unified):
                output.widen(unified.with_metadata(schema.metadata or {}))
    except InputError as error:
        note(f"the Parquet shards are whole, but can't all be given one schema: {error}")


def totals(outputs: Sequence[Output]) -> Counter[str]:
    """Return the job's counts, such as "rows" and "rejects", with those of earlier runs."""
    counts: Counter[str] = Counter()
    for output in outputs:
        counts.update(output.record.counts)
    return counts


def _read_batches(
    outputs: Iterable[Output], read_options: readers.ReadOptions, parse: bool
) -> Iterator[RowBatch]:
    """Yield the remaining rows of each output's source, and then an empty batch marked `last`."""
    read = readers.read if parse else readers.read_unparsed
    for output in outputs:
        if output.record.complete:
            continue
        bytes_done = output.record.input_bytes
        for rows, bytes_read in read(output.source, read_options, output.record.row_number):
            last_row_number = rows.row_numbers[-1] if rows.row_numbers else 0
            new_bytes = max(0, bytes_read - bytes_done)
            if isinstance(rows, UnparsedRows):
                yield RowBatch(output, NO_ROWS, last_row_number, new_bytes, unparsed=rows)
            else:
                yield RowBatch(output, rows, last_row_number, new_bytes)
            bytes_done = max(bytes_done, bytes_read)
        skip_reason = (read_options.skipped or {}).get(output.source.label)
        yield RowBatch(output, NO_ROWS, row_number=0, size=0, last=True, skip_reason=skip_reason)


def _finish_output(last_batch: RowBatch) -> None:
    """Complete an output. If its source was a bad file, say so at the end of its rejects first."""
    output = last_batch.output
    if last_batch.skip_reason:
        entry = {
            "file": output.source.label,
            "after": output.record.row_number,
            "reason": last_batch.skip_reason,
        }
        rejects = json_text.dumps(entry) + b"\n"
        counts = {BAD_FILES: 1}
        output.write(
            RowBatch(output, last_batch.rows, row_number=0, size=0, rejects=rejects, counts=counts)
        )
    output.finish()


def _as_generator(batches: Iterator[RowBatch]) -> Generator[RowBatch, None, None]:
    """Wrap any iterator in a generator, which has a `close` and passes it on."""
    yield from batches
