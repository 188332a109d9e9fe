"""Loads a server with many callers, each of which sends one NLI pair after another.

`serving.py` calls `generate_load`. The callers are asyncio tasks that are spread over several
processes, because one Python process would be slower than the server. Those processes import
this module, so it must not import PyTorch.
"""

import asyncio
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from wayra import AsyncWayraClient, WayraError

CallRecord = tuple[float, float, bool]
"""When a call ended, in seconds after the warm-up; the seconds it took; and whether it succeeded.
It is a plain tuple for speed.
"""

_SPAWN_SECONDS = 6.0
"""The time that the processes get to start and connect, so that all can begin together."""
_WARM_UP_SECONDS = 1.0


def generate_load(
    url: str,
    token: str,
    pairs: list[tuple[str, str]],
    *,
    caller_count: int,
    process_count: int,
    seconds: float,
) -> list[CallRecord]:
    """Call the server at `url` for `seconds` after a warm-up, and return a record of each call.

    Calls that ended during the warm-up are left out. Every call that began in time is waited for.
    """
    start_time = time.monotonic() + _SPAWN_SECONDS
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
        futures = []
        for rank in range(process_count):
            # Pairs and callers are dealt to the processes in turn.
            pair_share = pairs[rank::process_count]
            caller_share = len(range(rank, caller_count, process_count))
            future = pool.submit(
                _run_process,
                AsyncWayraClient(url, token=token),  # it connects on first use, in its process
                pairs=pair_share,
                caller_count=caller_share,
                start_time=start_time,
                seconds=seconds,
            )
            futures.append(future)
        records = [record for future in futures for record in future.result()]
    return [record for record in records if record[0] >= 0]


def _run_process(
    client: AsyncWayraClient,
    pairs: list[tuple[str, str]],
    caller_count: int,
    start_time: float,
    seconds: float,
) -> list[CallRecord]:
    """Run one process's callers from `start_time`, a reading of `time.monotonic`."""
    records: list[CallRecord] = []
    rotation = itertools.cycle(pairs)
    warm_time = start_time + _WARM_UP_SECONDS
    stop_time = warm_time + seconds

    async def keep_calling() -> None:
        while (call_start := time.monotonic()) < stop_time:
            try:
                succeeded = bool(await client.nli([next(rotation)]))
            except WayraError:
                succeeded = False
            call_end = time.monotonic()
            records.append((call_end - warm_time, call_end - call_start, succeeded))

    async def run_callers() -> None:
        async with client:
            await client.info()  # connects before the clock starts
            await asyncio.sleep(start_time - time.monotonic())
            await asyncio.gather(*(keep_calling() for _ in range(caller_count)))

    asyncio.run(run_callers())
    return records
