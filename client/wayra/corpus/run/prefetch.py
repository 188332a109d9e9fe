"""Running one stage of a job on a thread of its own, a bounded way ahead of the next stage.

A job is a chain of iterators over batches of rows. Wrapping one of them in `prefetch` lets it work
while its consumer does. The queue between the two is bounded both in batches and in bytes, so wide
rows can't fill the memory.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from queue import SimpleQueue

from wayra.corpus.write.base import RowBatch

_MAX_QUEUED_BYTES = 32 << 20
_JOIN_SECONDS = 1


def prefetch(batches: Iterator[RowBatch], max_batches: int) -> Generator[RowBatch, None, None]:
    """Yield the same batches, while another thread makes up to `max_batches` of them in advance.

    If `batches` raises an error, it is raised here after the batches that came before it. Closing
    this generator stops the thread.
    """
    queue = _BoundedQueue(max_batches)
    thread = threading.Thread(target=_produce, args=(batches, queue), daemon=True)
    thread.start()
    try:
        while (batch := queue.get()) is not None:
            yield batch
    finally:
        queue.abandon()
        # Arrow aborts the process if Python exits while a thread is inside it. A thread that takes
        # longer than this is only waiting, for a pipe or for the server.
        thread.join(_JOIN_SECONDS)


class _BoundedQueue:
    """A queue of batches from one producing thread to one consuming thread."""

    def __init__(self, max_batches: int) -> None:
        self._max_batches = max_batches
        self._items: SimpleQueue[RowBatch | BaseException | None] = SimpleQueue()
        self._batch_sizes: deque[int] = deque()
        self._changed = threading.Condition()
        self.is_abandoned = False

    def put(self, batch: RowBatch) -> None:
        """Add a batch, and then wait until there is room for the next one to be made."""
        with self._changed:
            self._batch_sizes.append(batch.memory_bytes)
            self._items.put(batch)
            self._changed.wait_for(self._may_continue)

    def end(self, error: BaseException | None = None) -> None:
        """Tell the consumer that no more batches follow, and the error if there was one."""
        self._items.put(error)

    def get(self) -> RowBatch | None:
        """Return the next batch, or None at the end, or raise the producer's error."""
        item = self._items.get()
        if isinstance(item, BaseException):
            raise item
        if item is not None:
            with self._changed:
                self._batch_sizes.popleft()
                self._changed.notify()
        return item

    def abandon(self) -> None:
        """Tell the producer that the consumer will take no more batches."""
        with self._changed:
            self.is_abandoned = True
            self._changed.notify()

    def _may_continue(self) -> bool:
        sizes = self._batch_sizes
        has_room = len(sizes) < self._max_batches and sum(sizes) < _MAX_QUEUED_BYTES
        return has_room or self.is_abandoned


def _produce(batches: Iterator[RowBatch], queue: _BoundedQueue) -> None:
    try:
        for batch in batches:
            queue.put(batch)
            if queue.is_abandoned:
                return
        queue.end()
    except BaseException as error:
        queue.end(error)
    finally:
        if isinstance(batches, Generator):
            batches.close()
