"""Adding the signals to a job's rows, on every core."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows, joined
from wayra.corpus.run import processes, rejects
from wayra.corpus.run.job import RowBatch
from wayra.corpus.signals import language, shares
from wayra.corpus.signals.junk import JunkModel
from wayra.protocol import chat
from wayra.protocol.constants import TEXT_BYTES
from wayra.protocol.errors import InputError, WayraError
from wayra.transport.batching import text_fault

VERSION = 1
"""Of the signals' values. A job is not resumed across a change of them."""
_ALONE = 2_000_000
"""Characters that take less time than starting other processes."""


def compute(texts: list[str], with_language: bool) -> pa.Table:
    counts, lengths = shares.counts(texts), np.fromiter(map(len, texts), np.int64, len(texts))
    blank = np.fromiter((not text or text.isspace() for text in texts), bool, len(texts))
    columns = {
        "repetition": pa.array(counts[:, 0] / np.maximum(lengths, 1)),
        "junk": pa.array(np.where(blank, 1.0, JunkModel.shipped()(counts, lengths))),
    }
    if with_language:
        columns = {"language": pa.array(map(language.identify, texts), pa.string())} | columns
    return pa.table(columns)


@dataclass(frozen=True)
class Signals:
    text: Field
    prefix: str
    with_language: bool

    @cached_property
    def names(self) -> list[str]:
        return [self.prefix + name for name in compute([], self.with_language).column_names]

    @property
    def settings(self) -> dict[str, object]:
        return {"--signals": VERSION, "--no-language": not self.with_language or None}

    def require_free(self, rows: Rows, where: str) -> None:
        try:
            rows.require_free(self.names, where, "new_")
        except InputError as error:
            own = f'"{self.prefix}language"' in str(error)
            raise InputError(f"{error}{', or keep its own with --no-language' * own}") from None

    def alone(self, blocks: Iterator[RowBatch], cores: int) -> Iterator[RowBatch]:
        """`add`, where no scorer has rejected the rows that have no text."""
        return self.add(self._with_texts(blocks), cores)

    def _with_texts(self, blocks: Iterator[RowBatch]) -> Iterator[RowBatch]:
        for block in blocks:
            faults = (
                text_fault("text", text, TEXT_BYTES)
                for text in map(chat.prose, block.rows.values(self.text))
            )
            reasons = {index: fault for index, fault in enumerate(faults) if fault}
            rejects.reject(block, reasons, [self.text])
            block.counts = {"rows": len(block.rows), "rejects": len(reasons)}
            yield block

    def add(self, blocks: Iterator[RowBatch], cores: int) -> Iterator[RowBatch]:
        """Every row must have a text. Blocks that came before an error are still given."""
        waiting: deque[tuple[RowBatch, Callable[[], pa.Table]]] = deque()
        seen, names = 0, self.names

        def finished() -> RowBatch:
            block, result = waiting.popleft()
            columns = result().rename_columns(names)
            block.added = columns if block.added is None else joined(block.added, columns)
            return block

        pool = ProcessPoolExecutor(
            cores, multiprocessing.get_context("spawn"), processes.follow_parent
        )
        try:
            for block in blocks:
                self.require_free(block.rows, block.output.source.label)
                texts = list(map(chat.prose, block.rows.values(self.text))) if block.rows else []
                work, seen = (
                    partial(compute, texts, self.with_language),
                    seen + sum(map(len, texts)),
                )
                shared = cores > 1 and seen > _ALONE
                waiting.append((block, pool.submit(work).result if shared else work))
                while len(waiting) > 2 * cores * shared:
                    yield finished()
            while waiting:
                yield finished()
        except BrokenExecutor:
            raise WayraError(processes.CRASHED) from None
        except Exception:
            while waiting:
                yield finished()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
