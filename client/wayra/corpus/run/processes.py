"""Choosing how many processes a job uses, and how they share its work.

If the input's files can be dealt out evenly, each process reads and writes whole files, as
`shared_files.py` describes. Nothing then passes between processes, so their number has no limit.
Otherwise they share the batches of one file after another, as `shared_batches.py` describes.
"""

import heapq
from collections.abc import Sequence

from wayra.corpus.read.readers import ReadOptions
from wayra.corpus.run import job, shared_batches, shared_files
from wayra.corpus.write.base import Output
from wayra.corpus.write.shard import Shard

_MIN_BYTES_PER_PROCESS = 32 << 20
"""Start another process only for at least this many bytes of input."""
_USUAL_COMPRESSION_RATIO = 3
_MAX_PROCESSES_PER_READER = 24
"""One process that reads and writes can't keep more than about this many supplied with batches."""
_MIN_BUSY_SHARE = 0.8
"""Whole files are dealt out if that keeps the processes busy for this share of the job."""


def resumable(outputs: Sequence[Output]) -> bool:
    """Return whether another process, now or later, could take over all of these outputs.

    That needs outputs that are files, and inputs that are not pipes. A pipe has no stamp.
    """
    return all(isinstance(output, Shard) and output.source.stamp for output in outputs)


def count(outputs: Sequence[Output], wanted: int, asked: int | None) -> int:
    """Return how many processes to use.

    `asked` is the value of --processes. Without it, the result is `wanted`, the number that the
    command could keep busy, or fewer if too little input is left to repay starting them.
    """
    if asked:
        return asked
    if any(output.source.size is None for output in outputs):
        return min(wanted, _MAX_PROCESSES_PER_READER)
    sizes = _bytes_left(outputs)
    processes = max(1, min(wanted, int(sum(sizes) // _MIN_BYTES_PER_PROCESS)))
    if processes <= _MAX_PROCESSES_PER_READER:
        return processes
    if resumable(outputs) and _busy_processes(sizes, processes) > _MAX_PROCESSES_PER_READER:
        return processes
    return _MAX_PROCESSES_PER_READER


def run(
    outputs: Sequence[Output],
    read_options: ReadOptions,
    transform: job.Transform,
    quiet: bool,
    processes: int,
) -> None:
    """Complete every output, with this many worker processes, or in this process if that is 1.

    Each worker gets a pickled copy of the transform. An error in any of them is raised here.
    """
    sizes = _bytes_left(outputs)
    least_busy = _MIN_BUSY_SHARE * min(processes, _MAX_PROCESSES_PER_READER)
    if processes == 1 or not sizes:
        job.run(outputs, read_options, transform, quiet)
    elif resumable(outputs) and _busy_processes(sizes, processes) >= least_busy:
        shared_files.run(outputs, read_options, transform, quiet, min(processes, len(sizes)))
    else:
        shared_batches.run(outputs, read_options, transform, quiet, processes)


def _bytes_left(outputs: Sequence[Output]) -> list[float]:
    """Estimate how many bytes each unfinished output has yet to read, once they are unpacked."""
    sizes = []
    for output in outputs:
        if output.record.complete:
            continue
        source = output.source
        size = max((source.size or 0) - output.record.input_bytes, 1)
        is_compressed = source.format.codec or source.format.kind == "parquet"
        sizes.append(size * _USUAL_COMPRESSION_RATIO if is_compressed else size)
    return sizes


def _busy_processes(sizes: list[float], processes: int) -> float:
    """Return how many processes work on average, if each takes the largest file that is left."""
    loads = [0.0] * min(processes, len(sizes))
    for size in sorted(sizes, reverse=True):
        heapq.heapreplace(loads, loads[0] + size)
    return sum(loads) / max(loads)
