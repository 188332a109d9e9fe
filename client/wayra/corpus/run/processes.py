"""Sharing a job's shards among processes, where one can't read and write them fast enough."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import wait
from typing import Any

from wayra.corpus.read import readers
from wayra.corpus.run import job
from wayra.corpus.run.job import Output, Transform
from wayra.corpus.write.shard import Shard
from wayra.protocol.cores import cores as cores
from wayra.protocol.errors import WayraError

_BYTES_EACH = 32 << 20
"""Of input, that repay the start of a process."""
_MOST, _SECONDS_TO_EXIT = 16, 5
CORES_EACH = 3
"""That one process which reads and writes keeps supplied with texts."""
CRASHED = "a process of this job was killed or crashed; the same command carries on"


def resumable(outputs: Sequence[Output]) -> bool:
    """Whether another process, now or later, can read their inputs and take them up."""
    return all(isinstance(each, Shard) and each.source.stamp for each in outputs)


def count(outputs: Sequence[Output], wanted: int, asked: int | None) -> int:
    """As many as were asked for, or else as are wanted and worth it; but no more than shards."""
    left = [each for each in outputs if not each.record.complete]
    if not resumable(left):
        return 1
    size = sum((each.source.size or 0) - each.record.input_bytes for each in left)
    return max(min(asked or min(wanted, int(size // _BYTES_EACH), _MOST), len(left)), 1)


def run(
    outputs: Sequence[Output],
    read_options: readers.ReadOptions,
    transform: Transform,
    quiet: bool,
    processes: int,
) -> None:
    """As `job.run`. The transform is pickled for each process, which takes whole shards."""
    if processes == 1:
        job.run(outputs, read_options, transform, quiet)
        return
    context = multiprocessing.get_context("spawn")
    taken, workers = context.Value("i", 0), {}
    with ExitStack() as stack:
        report = stack.enter_context(job.progress(outputs, quiet))
        for _ in range(processes):
            own, other = context.Pipe()
            workers[own] = worker = context.Process(target=_work, args=(other, taken))
            worker.start()
            other.close()
            stack.callback(worker.join)
            stack.callback(worker.kill)  # a shard survives that at any moment
        for pipe in workers:  # not as arguments, for which each start would wait in turn
            pipe.send((outputs, read_options, transform))
        while workers:
            ready = wait(list(workers))
            for pipe in [each for each in workers if each in ready]:
                try:
                    kind, *values = pipe.recv()
                except (EOFError, ConnectionError):
                    raise WayraError(CRASHED) from None
                if kind == "error":
                    raise values[0]
                if kind == "progress":
                    report(*values)
                    continue
                workers.pop(pipe).join(_SECONDS_TO_EXIT)
                for index, record in values:
                    outputs[index].record = record
    job.give_one_schema(outputs)


def _work(pipe: Any, taken: Any) -> None:
    follow_parent()
    outputs, read_options, transform = pipe.recv()
    order = sorted(range(len(outputs)), key=lambda index: -(outputs[index].source.size or 0))
    own: list[int] = []

    def take() -> Iterator[Output]:
        """The largest first, so that the processes end together."""
        while True:
            with taken.get_lock():
                taken.value = (turn := taken.value) + 1
            if turn >= len(order):
                return
            own.append(order[turn])
            yield outputs[order[turn]]

    try:
        job.drive(take(), read_options, transform, lambda *done: pipe.send(("progress", *done)))
        pipe.send(("done", *((index, outputs[index].record) for index in own)))
    except (WayraError, OSError) as error:
        pipe.send(("error", error))


def follow_parent() -> None:
    """A worker would outlive a parent that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
