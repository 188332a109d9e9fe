"""How large the batches of rows are that every file format's reader yields.

Batches are small, so that a job's memory does not grow with the size of its files.
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

TARGET_BATCH_BYTES = 512 << 10
MAX_ROWS_PER_BATCH = 4096


def group_by_size(sized_items: Iterable[tuple[T, int]]) -> Iterator[list[T]]:
    """Group a stream of (item, size in bytes) pairs into lists of items, one list per batch."""
    batch: list[T] = []
    batch_bytes = 0
    for item, size in sized_items:
        batch.append(item)
        batch_bytes += size
        if batch_bytes >= TARGET_BATCH_BYTES or len(batch) == MAX_ROWS_PER_BATCH:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch
