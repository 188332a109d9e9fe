"""Sharing a job's files among processes, each of which reads and writes whole shards.

A shard is the output file of one input. Each worker process runs the job's usual pipeline once,
and claims another whole shard whenever its reader has finished the last. Its requests to the
server therefore never pause between shards. Through a pipe, a worker sends the parent its progress,
and at the end either its shards' resume records or an error.

`concurrent.futures.ProcessPoolExecutor` does not serve here. On Ctrl-C or an error, the workers
must stop at once, and before Python 3.14 an executor can only wait for its running tasks. It may
also miss the death of the worker that it started last until another task ends, and here a task
lasts as long as the job. Progress and the claiming of shards would need their own channels anyway.
"""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.run import job
from wayra.corpus.run.worker_lifetime import CRASH_MESSAGE, ctrl_c_deferred, follow_parent
from wayra.corpus.write.base import Output
from wayra.protocol.errors import WayraError

_WORKER_EXIT_SECONDS = 5


def run(
    outputs: Sequence[Output],
    read_options: ReadOptions,
    transform: job.Transform,
    quiet: bool,
    processes: int,
) -> None:
    """Complete every output, with this many worker processes.

    Each worker gets a pickled copy of the outputs and of the transform. The first error of any
    worker is raised here, and stops all of them.
    """
    context = multiprocessing.get_context("spawn")
    worker_by_pipe: dict[Any, BaseProcess] = {}
    with ExitStack() as stack:
        on_progress = stack.enter_context(job.show_progress(outputs, quiet))
        with ctrl_c_deferred():
            claimed_count = context.Value("i", 0)
            for _ in range(processes):
                parent_end, worker_end = context.Pipe()
                worker = context.Process(target=_worker_main, args=(worker_end, claimed_count))
                worker.start()
                worker_end.close()  # The worker's death now closes the pipe.
                worker_by_pipe[parent_end] = worker
                # On the way out, kill the worker and join it. A shard survives that at any moment.
                stack.callback(worker.join)
                stack.callback(worker.kill)
        # As arguments of the process, these would make each start wait for that worker's imports.
        for pipe in worker_by_pipe:
            with _closed_pipe_as_crash():
                pipe.send((outputs, read_options, transform))
        _await_workers(worker_by_pipe, outputs, on_progress)
    job.unify_schemas(outputs)


@contextmanager
def _closed_pipe_as_crash() -> Iterator[None]:
    """Raise `WayraError` if a worker's pipe has closed, between two messages or within one."""
    try:
        yield
    except (EOFError, OSError):
        raise WayraError(CRASH_MESSAGE) from None


def _await_workers(
    worker_by_pipe: dict[Any, BaseProcess],
    outputs: Sequence[Output],
    on_progress: job.ProgressCallback,
) -> None:
    """Handle the workers' messages until all are done, and copy their records into `outputs`."""
    running = dict(worker_by_pipe)
    while running:
        ready = wait(list(running))
        for pipe in [pipe for pipe in running if pipe in ready]:
            with _closed_pipe_as_crash():
                kind, payload = pipe.recv()
            if kind == "progress":
                on_progress(*payload)
            elif kind == "error":
                raise payload
            else:
                running.pop(pipe).join(_WORKER_EXIT_SECONDS)
                for index, record in payload.items():
                    outputs[index].record = record


def _worker_main(pipe: Any, claimed_count: Any) -> None:
    """Run in a worker: receive the job, and write shards until none is left to claim."""
    follow_parent()
    try:
        outputs, read_options, transform = pipe.recv()
    except (EOFError, ConnectionError):  # The parent was killed.
        return
    claimed_indices: list[int] = []

    def claim_outputs() -> Iterator[Output]:
        for index in _claim_indices(outputs, claimed_count):
            claimed_indices.append(index)
            yield outputs[index]

    def send_progress(input_bytes: float, rows: float) -> None:
        pipe.send(("progress", (input_bytes, rows)))

    try:
        job.run_pipeline(claim_outputs(), read_options, transform, send_progress)
        pipe.send(("done", {index: outputs[index].record for index in claimed_indices}))
    except (WayraError, OSError) as error:
        with suppress(ConnectionError):  # The parent was killed, which may be this very error.
            pipe.send(("error", error))


def _claim_indices(outputs: Sequence[Output], claimed_count: Any) -> Iterator[int]:
    """Yield the indices of outputs that no other worker has, by a counter that all of them share.

    The largest inputs are claimed first, so that the workers end at about the same time.
    """
    order = sorted(range(len(outputs)), key=lambda index: -(outputs[index].source.size or 0))
    while True:
        with claimed_count.get_lock():
            position = claimed_count.value
            claimed_count.value += 1
        if position >= len(order):
            return
        yield order[position]
