"""Many callers with one pair each. They run in several processes, or Python would be the limit."""

import asyncio
import itertools
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

from wayra import AsyncWayraClient, WayraClient, WayraError

Pairs = list[tuple[str, str]]
Call = tuple[float, float, bool]
"""When it ended, in seconds from the common start; how long it took; whether it succeeded."""

WARM_UP_SECONDS = 1.0
_SPAWN_SECONDS = 6.0


def calls(
    client: WayraClient, pairs: Pairs, callers: int, processes: int, seconds: float
) -> list[Call]:
    """Those that ended after the warm-up. Each one that began within `seconds` is waited for."""
    start = time.monotonic() + _SPAWN_SECONDS
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        futures = [
            pool.submit(
                _process,
                client,
                pairs[n::processes],
                len(range(n, callers, processes)),
                start,
                seconds,
            )
            for n in range(processes)
        ]
        return [call for future in futures for call in future.result() if call[0] >= 0]


def _process(
    like: WayraClient, pairs: Pairs, callers: int, start: float, seconds: float
) -> list[Call]:
    found: list[Call] = []
    waiting, zero = itertools.cycle(pairs), start + WARM_UP_SECONDS

    async def caller(client: AsyncWayraClient) -> None:
        while (began := time.monotonic()) < zero + seconds:
            try:
                succeeded = bool(await client.nli([next(waiting)]))
            except WayraError:
                succeeded = False
            found.append((time.monotonic() - zero, time.monotonic() - began, succeeded))

    async def everyone() -> None:
        async with AsyncWayraClient(like.url, token=like._session.endpoint.token) as client:
            await client.info()
            await asyncio.sleep(start - time.monotonic())
            await asyncio.gather(*(caller(client) for _ in range(callers)))

    asyncio.run(everyone())
    return found
