"""Tells a dead or hung server from one that is only busy.

The supervisor polls a `Watchdog`, and restarts Triton when it reports a fault. The watchdog judges
Triton's own process and the process of each *stage*, which is one of Wayra's Python models. It has
two sources: the kernel's view of a process, and the stage's *heartbeat*, which says whether the
stage is working and when it last made progress. There are four faults:

- The process is dead.
- It has been frozen, as by SIGSTOP, for some seconds.
- It hangs: it has work, but has slept for some seconds, with no heartbeat and no use of the CPU.
- It has stalled: it has work and may be using the CPU, but has had no heartbeat for minutes.
"""

import time
from typing import NamedTuple

from wayra_server.triton.supervision import heartbeat, procfs
from wayra_server.triton.supervision.heartbeat import LastBeat, State
from wayra_server.triton.supervision.process import TritonProcess
from wayra_server.triton.supervision.procfs import ProcessStatus

MAX_FROZEN_SECONDS = 5.0
"""A shorter freeze costs the callers less than a restart would."""
_MAX_HANG_SECONDS = 5.0
"""This can be short, because a busy process uses some CPU even while it waits for a GPU."""
_MAX_STALL_SECONDS = 600.0
_IDLE_CPU_SECONDS = 0.05
"""Health threads and clock ticks add up to this much CPU time in a process that does nothing."""


class _Activity(NamedTuple):
    """When a sleeping process was last seen to be active, and the counters that it had then."""

    seen_at: float
    beat_time: float
    cpu_seconds: float


class Watchdog:
    """Watches one run of Triton. All its times are those of `time.monotonic()`."""

    def __init__(self, triton: TritonProcess) -> None:
        self._triton = triton
        self._last_poll = time.monotonic()
        self._unresponsive_since: float | None = None
        # These two are keyed by process id.
        self._frozen_since: dict[int, float] = {}
        self._last_activity: dict[int, _Activity] = {}

    def find_fault(self) -> str | None:
        """Say why the server must be restarted, or return None. Call it several times a second."""
        exit_status = self._triton.exit_status
        if exit_status is not None:
            return f"Triton ended with status {exit_status}"
        now = time.monotonic()
        if now - self._last_poll > _MAX_HANG_SECONDS:
            # This process was paused too, as in a suspended machine, so nothing was observed.
            self._frozen_since.clear()
            self._last_activity.clear()
        self._last_poll = now
        for beat in (self._beat_of_triton(now), *heartbeat.read(self._triton.run_folder)):
            if fault := self._fault_of_process(beat, now):
                return fault
        return None

    def _beat_of_triton(self, now: float) -> LastBeat:
        """Make a heartbeat for Triton's own process, which writes none, from its health check.

        While Triton does not answer, it counts as working, with no progress since it fell silent.
        """
        if self._triton.passes_health_check("live"):
            self._unresponsive_since = None
            return LastBeat("Triton", self._triton.pid, State.IDLE, now)
        if self._unresponsive_since is None:
            self._unresponsive_since = now
        return LastBeat("Triton", self._triton.pid, State.WORKING, self._unresponsive_since)

    def _fault_of_process(self, beat: LastBeat, now: float) -> str | None:
        status = procfs.status_of(beat.pid)
        if status.dead:
            return f"{beat.stage} died"
        if self._track_freeze(beat.pid, status, now) > MAX_FROZEN_SECONDS:
            return f"{beat.stage} is frozen"
        if self._track_hang(beat, status, now) > _MAX_HANG_SECONDS:
            return f"{beat.stage} hangs"
        if beat.state == State.WORKING and now - beat.time > _MAX_STALL_SECONDS:
            return f"{beat.stage} has finished no step in {_MAX_STALL_SECONDS:.0f} s"
        return None

    def _track_freeze(self, pid: int, status: ProcessStatus, now: float) -> float:
        """Record this poll, and return the seconds for which the process has been frozen."""
        if not status.frozen:
            self._frozen_since.pop(pid, None)
            return 0.0
        return now - self._frozen_since.setdefault(pid, now)

    def _track_hang(self, beat: LastBeat, status: ProcessStatus, now: float) -> float:
        """Record this poll, and return the seconds for which the process has slept on its work."""
        if beat.state != State.WORKING or not status.sleeping:
            self._last_activity.pop(beat.pid, None)
            return 0.0
        previous = self._last_activity.get(beat.pid)
        if (
            previous is None
            or beat.time != previous.beat_time
            or status.cpu_seconds - previous.cpu_seconds > _IDLE_CPU_SECONDS
        ):
            self._last_activity[beat.pid] = _Activity(now, beat.time, status.cpu_seconds)
            return 0.0
        return now - previous.seen_at
