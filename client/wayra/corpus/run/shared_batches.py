"""Sharing a job's batches among processes, so that even one large file uses every core.

The job's own process only reads and writes. It gathers consecutive batches into a *chunk*, and
gives that to a worker, which parses the rows, transforms them, and serializes and compresses them.
The results are written in the order of the input, so checkpoints are as in a job of one process.

A worker takes a second or two to start. Until one has, the job's own process does the same work.
"""

import gc
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.read.rows import NO_ROWS
from wayra.corpus.run import job
from wayra.corpus.run.workers import WorkerPool
from wayra.corpus.write.base import Output, RowBatch
from wayra.protocol.errors import WayraError

_CHUNK_BYTES = 2 << 20
_MAX_BATCHES_PER_CHUNK = 256
_BYTES_BEFORE_WORKERS = 4 << 20
"""No worker is started for less than this. It matters for a pipe, whose size is not known."""
_PENDING_CHUNKS_PER_WORKER = 3
_WORKERS_PER_DECODER = 5
"""One thread decodes Parquet at least as fast as this many workers score it with a student."""

_Chunk: TypeAlias = list[RowBatch]


class _ChunkResult(NamedTuple):
    """The finished batches of a chunk, and the error that came after them, if any."""

    batches: list[RowBatch]
    error: Exception | None


class _OutputCopy(Output):
    """What a worker needs to know of an output, which itself has open files."""

    def __init__(self, output: Output, index: int) -> None:
        super().__init__(replace(output.source, files=(), pipe_copy=None))
        self.serializer = output.serializer
        self.index = index


def run(
    outputs: Sequence[Output],
    read_options: ReadOptions,
    transform: job.Transform,
    quiet: bool,
    processes: int,
) -> None:
    """Complete every output, with this many workers. Each gets a pickled copy of the transform."""
    read_options = replace(read_options, parquet_threads=1 + processes // _WORKERS_PER_DECODER)
    with (
        job.show_progress(outputs, quiet) as on_progress,
        closing(WorkerPool(partial(_finish_chunk, transform), processes)) as pool,
    ):
        shared = _SharedTransform(outputs, transform, pool, processes)
        job.run_pipeline(outputs, read_options, shared.apply, on_progress, parse=False)
    job.unify_schemas(outputs)


class _SharedTransform:
    """Runs a transform in a pool, and turns unparsed batches into serialized ones."""

    def __init__(
        self,
        outputs: Sequence[Output],
        transform: job.Transform,
        pool: WorkerPool[_Chunk, _ChunkResult],
        worker_count: int,
    ) -> None:
        self._outputs = outputs
        self._copies = {output: _OutputCopy(output, index) for index, output in enumerate(outputs)}
        self._transform = transform
        self._pool = pool
        self._max_pending = _PENDING_CHUNKS_PER_WORKER * worker_count
        self._pending: deque[tuple[Future[_ChunkResult], int]] = deque()
        """The results that are not yet passed on, in order, each with its chunk's size."""
        self._bytes_seen = 0

    def apply(self, batches: Iterator[RowBatch]) -> Iterator[RowBatch]:
        """Yield the finished batches in order.

        If there is an error, the batches that came before it are still yielded, so that the job
        can write them. No later one is, since a resumed job goes on after the last written row.
        """
        for chunk, read_error in _gather_chunks(batches):
            self._begin(chunk)
            while self._pending and (read_error or self._oldest_is_due()):
                yield from self._take_oldest()
            if read_error:
                raise read_error
        while self._pending:
            yield from self._take_oldest()

    def _begin(self, chunk: _Chunk) -> None:
        size = sum(batch.memory_bytes for batch in chunk)
        chunk = [replace(batch, output=self._copies[batch.output]) for batch in chunk]
        if self._bytes_seen >= _BYTES_BEFORE_WORKERS:
            self._pool.start(first_task=[])
        self._bytes_seen += size
        if self._pool.is_ready():
            future = self._pool.submit(chunk)
        else:
            future = Future()
            future.set_result(_finish_chunk(self._transform, chunk))
        self._pending.append((future, size))

    def _oldest_is_due(self) -> bool:
        """Return whether the oldest result is ready, or must be waited for to bound the memory."""
        oldest, _ = self._pending[0]
        pending_bytes = sum(max(size, _CHUNK_BYTES) for _, size in self._pending)
        return oldest.done() or pending_bytes > self._max_pending * _CHUNK_BYTES

    def _take_oldest(self) -> Iterator[RowBatch]:
        future, _ = self._pending.popleft()
        batches, error = future.result()
        for batch in batches:
            assert isinstance(batch.output, _OutputCopy)
            yield replace(batch, output=self._outputs[batch.output.index])
        if error:
            raise error


def _gather_chunks(batches: Iterator[RowBatch]) -> Iterator[tuple[_Chunk, WayraError | None]]:
    """Yield the batches in chunks. If reading fails, the last chunk comes with the error."""
    chunk: _Chunk = []
    size = 0
    try:
        for batch in batches:
            chunk.append(batch)
            size += batch.memory_bytes
            if size >= _CHUNK_BYTES or len(chunk) == _MAX_BATCHES_PER_CHUNK:
                yield chunk, None
                chunk, size = [], 0
    except WayraError as error:
        yield chunk, error
    else:
        yield chunk, None


def _finish_chunk(transform: job.Transform, chunk: _Chunk) -> _ChunkResult:
    """Parse, transform and serialize some batches. The results hold no rows, but only bytes."""
    gc.set_threshold(job.GC_THRESHOLD_ALLOCATIONS)
    finished = []
    try:
        for batch in transform(map(_parsed, chunk)):
            serialized = None if batch.last else batch.serialize()
            finished.append(replace(batch, rows=NO_ROWS, added=None, serialized=serialized))
    except (WayraError, OSError) as error:
        return _ChunkResult(finished, error)
    return _ChunkResult(finished, None)


def _parsed(batch: RowBatch) -> RowBatch:
    if batch.unparsed is None:
        return batch
    return replace(batch, rows=batch.unparsed.parse(), unparsed=None)
