"""Decoding several parts of one file at once, such as Parquet's row groups, in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from wayra.corpus.read.rows import TableRows

_MAX_HEAD_BYTES = 64 << 20
"""This much of a part is decoded in advance. The rest of a larger one waits for its turn."""


class _Head(NamedTuple):
    """The first batches of a part, and what comes after them: more batches, or an error."""

    batches: deque[TableRows]
    rest: Iterator[TableRows]
    error: Exception | None = None


def chain_ahead(parts: Iterable[Iterator[TableRows]], threads: int) -> Iterator[TableRows]:
    """Yield the batches of one part after another, while threads begin on the next parts.

    A part's error is raised after all the batches that came before it.
    """
    pending: deque[Future[_Head]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            pending.append(pool.submit(_read_head, part))
            if len(pending) == threads:
                yield from _whole_part(pending.popleft().result())
        while pending:
            yield from _whole_part(pending.popleft().result())


def _read_head(part: Iterator[TableRows]) -> _Head:
    batches: deque[TableRows] = deque()
    size = 0
    try:
        for rows in part:
            batches.append(rows)
            size += rows.memory_bytes
            if size >= _MAX_HEAD_BYTES:
                break
    except Exception as error:
        return _Head(batches, part, error)
    return _Head(batches, part)


def _whole_part(head: _Head) -> Iterator[TableRows]:
    while head.batches:
        yield head.batches.popleft()
    if head.error:
        raise head.error
    yield from head.rest
