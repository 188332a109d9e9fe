"""Telling a dead or hung server from a busy one."""

import time

import psutil

from wayra_server.triton.supervision import heartbeat
from wayra_server.triton.supervision.process import Triton

FROZEN_SECONDS = 5.0
"""A shorter stall costs its callers less than a restart would."""
_DEADLOCK_SECONDS = 5.0
"""With work in hand and no CPU used. A busy process uses some, also while it waits for a GPU."""
_STALL_SECONDS = 600.0
"""Using the CPU, but finishing no step."""
_IDLE_CPU_SECONDS = 0.05  # what health threads and clock ticks add up to


class Watchdog:
    def __init__(self, triton: Triton) -> None:
        self._triton = triton
        self._silent_since: float | None = None
        self._frozen_since: dict[int, float] = {}
        self._last_moved: dict[int, tuple[float, float, float]] = {}
        self._last_look = time.monotonic()

    def fault(self) -> str | None:
        """Why the server must be restarted, if it must. Call it several times a second."""
        triton = self._triton
        if (status := triton.status) is not None:
            return f"Triton ended with status {status}"
        now = time.monotonic()
        if now - self._last_look > _DEADLOCK_SECONDS:
            # This process was paused too, as in a suspended machine, so nothing was observed.
            self._frozen_since.clear()
            self._last_moved.clear()
        self._last_look = now
        self._silent_since = None if triton.answers("live") else self._silent_since or now
        state = heartbeat.State.WORKING if self._silent_since else heartbeat.State.IDLE
        server = heartbeat.observe("Triton", triton.pid, state, self._silent_since or now)
        faults = (self._judge(reading, now) for reading in (server, *heartbeat.read(triton.folder)))
        return next(filter(None, faults), None)

    def _judge(self, reading: heartbeat.ProcessStatus, now: float) -> str | None:
        if reading.dead:
            return f"{reading.stage} died"
        if not reading.frozen:
            self._frozen_since.pop(reading.pid, None)
        elif now - self._frozen_since.setdefault(reading.pid, now) > FROZEN_SECONDS:
            return f"{reading.stage} is frozen"
        if reading.state != heartbeat.State.WORKING or reading.status != psutil.STATUS_SLEEPING:
            self._last_moved.pop(reading.pid, None)
        else:
            when, beat, cpu = self._last_moved.get(reading.pid, (now, -1.0, 0.0))
            if beat != reading.since or reading.cpu_seconds - cpu > _IDLE_CPU_SECONDS:
                self._last_moved[reading.pid] = now, reading.since, reading.cpu_seconds
            elif now - when > _DEADLOCK_SECONDS:
                return f"{reading.stage} hangs"
        if reading.state == heartbeat.State.WORKING and now - reading.since > _STALL_SECONDS:
            return f"{reading.stage} has finished no step in {_STALL_SECONDS:.0f} s"
        return None
