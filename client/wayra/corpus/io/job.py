"""Driving rows from the sources, through a transformation, into the outputs.

Reading, transforming and writing each have a thread, so that neither a slow read nor a checkpoint
nor the change from one shard to the next leaves the server without requests.
"""

import gc
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from queue import Empty, Queue
from typing import Any, TypeVar

import pyarrow as pa

from wayra.corpus.io import readers
from wayra.corpus.io.record import Record
from wayra.corpus.io.rows import JsonRows, Rows
from wayra.corpus.io.sources import Location, Source
from wayra.text.terminal import progress_bar

T = TypeVar("T")

_READ_AHEAD, _WRITE_BEHIND = 4, 32
_END = object()


class Output:
    def __init__(self, source: Source) -> None:
        self.source, self.record = source, Record({}, None)

    @property
    def rejects(self) -> Location:
        raise NotImplementedError

    def write(self, block: "Block") -> None:
        self.record.place = max(self.record.place, block.place)
        self.record.input_bytes += block.size
        for name, count in block.counts.items():
            self.record.counts[name] = self.record.counts.get(name, 0) + count

    def finish(self) -> None: ...
    def close(self) -> None: ...


@dataclass(slots=True)
class Block:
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


Transform = Callable[[Iterator[Block]], Iterator[Block]]


def run(
    outputs: Sequence[Output], reading: readers.Reading, transform: Transform, quiet: bool
) -> None:
    """Complete every output, each from where it stands."""
    sizes = [output.source.size for output in outputs]
    rows, started = 0.0, time.monotonic()
    results = _ahead(transform(_ahead(_read(outputs, reading), _READ_AHEAD)), _WRITE_BEHIND)
    with ExitStack() as stack:
        # Rows hold no cycles, yet at the usual threshold the collector keeps walking over them.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)
        for output in outputs:
            stack.callback(output.close)
        done = sum(output.record.input_bytes for output in outputs)
        bar = stack.enter_context(progress_bar(sizes, done, quiet))
        for block in stack.enter_context(closing(results)):
            if block.last:
                block.output.finish()
                continue
            block.output.write(block)
            rows += block.counts.get("rows", 0)
            rate = rows / (time.monotonic() - started)
            bar.set_postfix_str(f"{rows:,.0f} rows, {rate:,.0f}/s", refresh=False)
            bar.update(block.size)


def totals(outputs: Sequence[Output]) -> Counter[str]:
    """The counts of the whole job, earlier runs included."""
    counts: Counter[str] = Counter()
    for output in outputs:
        counts.update(output.record.counts)
    return counts


def _read(outputs: Sequence[Output], reading: readers.Reading) -> Iterator[Block]:
    for output in outputs:
        if output.record.complete:
            continue
        done = output.record.input_bytes
        for rows, offset in readers.read(output.source, reading, output.record.place):
            yield Block(output, rows, rows.places[-1] if rows else 0, max(0, offset - done))
            done = max(done, offset)
        yield Block(output, JsonRows(places=(), lines=(), objects=()), 0, 0, last=True)


def _ahead(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """The same items, and then the same error, made up to `depth` in advance by another thread."""
    queue: Queue[Any] = Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                queue.put(item)
                if abandoned.is_set():
                    return
            queue.put(_END)
        except BaseException as error:
            queue.put(error)
        finally:
            if isinstance(items, Generator):
                items.close()

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (item := queue.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(Empty):
            while True:
                queue.get_nowait()
        # Arrow aborts if Python exits beneath it. A thread that takes longer is only waiting.
        thread.join(1)
