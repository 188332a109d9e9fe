"""Driving rows from the sources, through a transformation, into the outputs.

Reading, transforming and writing each have a thread, so that neither a slow read nor a checkpoint
nor the change from one shard to the next leaves the server without requests. One local file of
plain JSON Lines has little of that to wait for, and its rows are Python objects that are slow to
pass between cores, so it stays on one thread.
"""

import gc
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from queue import SimpleQueue
from typing import Any

import pyarrow as pa

from wayra.corpus.read import json_text, readers, schemas
from wayra.corpus.read.locations import Location
from wayra.corpus.read.rows import JsonRows, Rows
from wayra.corpus.read.sources import Source
from wayra.corpus.write.record import BAD_FILES, Record
from wayra.protocol.errors import InputError
from wayra.terminal import note, progress_bar

_READ_AHEAD, _WRITE_BEHIND = 4, 32
_QUEUED_BYTES = 32 << 20
_END = object()


class Output:
    def __init__(self, source: Source) -> None:
        self.source, self.record = source, Record({}, None)

    @property
    def rejects(self) -> Location:
        raise NotImplementedError

    @property
    def is_plain(self) -> bool:
        """Whether uncompressed JSON Lines go from a local file to a local file."""
        return False

    def write(self, block: "RowBatch") -> None:
        self.record.place = max(self.record.place, block.place)
        self.record.input_bytes += block.size
        for name, count in block.counts.items():
            self.record.counts[name] = self.record.counts.get(name, 0) + count

    def schema(self) -> pa.Schema | None:
        """The columns of the finished output, if its format has any."""
        return None

    def widen(self, schema: pa.Schema) -> None:
        """Write the finished output again, with these columns."""

    def finish(self) -> None: ...
    def close(self) -> None: ...


@dataclass(slots=True)
class RowBatch:
    """Rows bound for an output. They account for `size` bytes of the source, up to `place`."""

    output: Output
    rows: Rows
    place: int
    size: float
    last: bool = False
    """Marks the end of a source, and has no rows."""
    added: pa.Table | None = None
    rejects: bytes = b""
    counts: Mapping[str, float] = field(default_factory=dict)
    skipped: str | None = None
    """Why the source could not be read to its end. Only on the last block."""


Transform = Callable[[Iterator[RowBatch]], Iterator[RowBatch]]
Report = Callable[[float, float], None]
"""Told of the input's bytes and the rows that have just been written."""


def run(
    outputs: Sequence[Output],
    read_options: readers.ReadOptions,
    transform: Transform,
    quiet: bool,
    corpora: Sequence[Sequence[Output]] = (),
) -> None:
    """Complete every output, each from where it stands.

    A transform that also writes to other outputs names all in `corpora`, a list for each folder.
    """
    with progress(outputs, quiet) as report:
        alone = len(outputs) == 1 and outputs[0].is_plain
        drive(outputs, read_options, transform, report, threads=not alone)
    for corpus in corpora or [outputs]:
        give_one_schema(corpus)


@contextmanager
def progress(outputs: Sequence[Output], quiet: bool) -> Iterator[Report]:
    rows, started = 0.0, time.monotonic()
    done = sum(output.record.input_bytes for output in outputs)

    def report(size: float, more_rows: float) -> None:
        nonlocal rows
        rows += more_rows
        rate = rows / (time.monotonic() - started)
        bar.set_postfix_str(f"{rows:,.0f} rows, {rate:,.0f}/s", refresh=False)
        bar.update(size)

    with progress_bar([output.source.size for output in outputs], done, quiet) as bar:
        yield report


def drive(
    outputs: Iterable[Output],
    read_options: readers.ReadOptions,
    transform: Transform,
    report: Report,
    *,
    threads: bool = True,
) -> None:
    with ExitStack() as stack:
        # Rows hold no cycles, yet at the usual threshold the collector keeps walking over them.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        opened = stack.enter_context(ExitStack())
        begun = (opened.enter_context(closing(output)) for output in outputs)
        ahead = _ahead if threads else _in_turn
        results = ahead(transform(ahead(_read(begun, read_options), _READ_AHEAD)), _WRITE_BEHIND)
        for block in stack.enter_context(closing(results)):
            if block.last:
                if block.skipped:
                    block.output.write(_bad_file(block))
                block.output.finish()
                continue
            block.output.write(block)
            report(block.size, block.counts.get("rows", 0))


def give_one_schema(outputs: Sequence[Output]) -> None:
    """Which fields a corpus has, and their types, is known only once all of it is read."""
    if len(outputs) < 2:
        return
    found = [(each, own) for each in outputs if (own := each.schema()) is not None]
    filled = [own for _, own in found if own.names]
    try:
        schema = reduce(schemas.widened, filled) if filled else pa.schema([])
        for output, own in found:
            if not own.equals(schema):
                output.widen(schema.with_metadata(own.metadata or {}))
    except InputError as error:
        note(f"the Parquet shards are whole, but can't all be given one schema: {error}")


def totals(outputs: Sequence[Output]) -> Counter[str]:
    """The counts of the whole job, earlier runs included."""
    counts: Counter[str] = Counter()
    for output in outputs:
        counts.update(output.record.counts)
    return counts


def _read(outputs: Iterable[Output], read_options: readers.ReadOptions) -> Iterator[RowBatch]:
    for output in outputs:
        if output.record.complete:
            continue
        done = output.record.input_bytes
        for rows, offset in readers.read(output.source, read_options, output.record.place):
            yield RowBatch(output, rows, rows.row_numbers[-1] if rows else 0, max(0, offset - done))
            done = max(done, offset)
        skipped = (read_options.skipped or {}).get(output.source.label)
        nothing = JsonRows(row_numbers=(), lines=(), objects=())
        yield RowBatch(output, nothing, 0, 0, last=True, skipped=skipped)


def _bad_file(last: RowBatch) -> RowBatch:
    output = last.output
    entry = {"file": output.source.label, "after": output.record.place, "reason": last.skipped}
    rejects = json_text.dumps(entry) + b"\n"
    return RowBatch(output, last.rows, 0, 0, rejects=rejects, counts={BAD_FILES: 1})


def _in_turn(blocks: Iterator[RowBatch], depth: int) -> Generator[RowBatch, None, None]:
    yield from blocks


def _ahead(blocks: Iterator[RowBatch], depth: int) -> Generator[RowBatch, None, None]:
    """The same blocks, and then the same error, made in advance by another thread."""
    queue: SimpleQueue[Any] = SimpleQueue()
    weights: deque[int] = deque()
    room, abandoned = threading.Condition(), threading.Event()

    def has_room() -> bool:
        return abandoned.is_set() or (len(weights) < depth and sum(weights) < _QUEUED_BYTES)

    def produce() -> None:
        try:
            for block in blocks:
                with room:
                    weights.append(block.rows.memory_bytes)
                    queue.put(block)
                    room.wait_for(has_room)
                if abandoned.is_set():
                    return
            queue.put(_END)
        except BaseException as error:
            queue.put(error)
        finally:
            if isinstance(blocks, Generator):
                blocks.close()

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (item := queue.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            with room:
                weights.popleft()
                room.notify()
            yield item
    finally:
        with room:
            abandoned.set()
            room.notify()
        # Arrow aborts if Python exits beneath it. A thread that takes longer is only waiting.
        thread.join(1)
