"""Reads from Linux's /proc whether a process is dead, frozen or asleep, and its CPU time.

The watchdog uses `status_of` to judge the server's processes. The `info` model uses `StatFile` to
check the same processes on every request, for which psutil would be too slow. Both read
/proc/PID/stat, which is one line: `PID (NAME) STATE ...`, where STATE is one letter.
"""

import os
from dataclasses import dataclass
from pathlib import Path

_SLEEPING, _STOPPED, _ZOMBIE, _DEAD = b"S", b"T", b"Z", b"X"

# These count the fields that follow the name, from zero.
_STATE_FIELD, _USER_TICKS_FIELD, _SYSTEM_TICKS_FIELD = 0, 11, 12
_STACK_START_FIELD = 25
_BYTES_THROUGH_STATE = 64  # enough for the id, a name of at most 15 bytes, and the state


@dataclass(frozen=True)
class ProcessStatus:
    """What the kernel said about a process at one moment."""

    state: bytes
    cpu_seconds: float
    """The process has used this much CPU time since it began, in all its threads."""

    @property
    def dead(self) -> bool:
        """Whether the process has ended, even if its parent has not yet waited for it."""
        return self.state in (_ZOMBIE, _DEAD)

    @property
    def frozen(self) -> bool:
        """Whether a signal such as SIGSTOP has suspended the process."""
        return self.state == _STOPPED

    @property
    def sleeping(self) -> bool:
        """Whether its main thread waits for an event, as opposed to a core or the disk."""
        return self.state == _SLEEPING


def status_of(pid: int) -> ProcessStatus:
    """Read a process's status. A process that does not exist counts as dead."""
    try:
        fields = _after_name(Path(f"/proc/{pid}/stat").read_bytes()).split()
    except (FileNotFoundError, ProcessLookupError):
        fields = []
    if not fields:
        return ProcessStatus(_DEAD, cpu_seconds=0.0)
    ticks = int(fields[_USER_TICKS_FIELD]) + int(fields[_SYSTEM_TICKS_FIELD])
    return ProcessStatus(fields[_STATE_FIELD], cpu_seconds=ticks / os.sysconf("SC_CLK_TCK"))


def stack_start(pid: int) -> int:
    """Return the address at which the kernel put a process's arguments and environment."""
    return int(_after_name(Path(f"/proc/{pid}/stat").read_bytes()).split()[_STACK_START_FIELD])


class StatFile:
    """One process's stat file, which is kept open so that a check costs one system call."""

    def __init__(self, pid: int) -> None:
        self._descriptor: int | None
        try:
            self._descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        except FileNotFoundError:
            self._descriptor = None

    def dead_or_frozen(self) -> bool:
        """Say whether the process is dead or frozen. For speed, this makes no `ProcessStatus`."""
        if self._descriptor is None:
            return True
        try:
            line = os.pread(self._descriptor, _BYTES_THROUGH_STATE, 0)
        except OSError:  # the process is gone
            return True
        state = _after_name(line)[:1] or _DEAD
        return state in (_ZOMBIE, _DEAD, _STOPPED)


def _after_name(line: bytes) -> bytes:
    """Drop the id and the name from a stat line. The name may itself hold spaces and brackets."""
    return line.rpartition(b") ")[2]
