"""How stages and their launcher see one another: small files in the launcher's run folder.

Triton reports a dead or frozen stage as healthy, so each stage shows its own state here.
"""

import mmap
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import psutil

RUN_FOLDER = "WAYRA_RUN_FOLDER"
"""The variable that names the folder. Under a plain `tritonserver` there is none."""
CHECKED, STOPPING, CLOSED = "checked", "stopping", "closed"
"""Files that admit callers, then fail the health check, and at last refuse new requests."""

_RECORD = struct.Struct("dd")
_STATE_WITHIN = 64  # bytes of /proc/PID/stat: the id, a name of at most 15, then the state


class State(IntEnum):
    IDLE = 0
    WORKING = 1
    WAITING = 2
    """For another stage, which answers for itself."""


class Heartbeat:
    """One stage's side."""

    def __init__(self, stage: str) -> None:
        named = os.environ.get(RUN_FOLDER)
        self.folder = Path(named) if named else None
        self._checked = False
        self._in_hand, self._waiting, self._lock = 0, 0, threading.Lock()
        self._record = mmap.mmap(-1, _RECORD.size)
        if self.folder:
            path = self.folder / f"{stage}.{os.getpid()}.pulse"
            path.write_bytes(bytes(_RECORD.size))
            with path.open("r+b") as file:
                self._record = mmap.mmap(file.fileno(), 0)

    def beat(self, in_hand: int = 0, waiting: int = 0) -> None:
        """Show progress, and any change in how many threads work or wait."""
        with self._lock:
            self._in_hand += in_hand
            self._waiting += waiting
            state = State.WAITING if self._waiting else State(self._in_hand > 0)
            _RECORD.pack_into(self._record, 0, state, time.monotonic())

    def begin(self) -> None:
        """Count as working until the matching `end`, which may come from another thread."""
        self.beat(1)

    def end(self) -> None:
        self.beat(-1)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.beat(0, 1)
        try:
            yield
        finally:
            self.beat(0, -1)

    def admits(self, request_id: str) -> bool:
        """Until the self-check has passed, only its own requests, which name the folder."""
        self._checked = self._checked or self.told(CHECKED)
        return self._checked or self.folder is None or request_id.startswith(self.folder.name)

    def told(self, notice: str) -> bool:
        return self.folder is not None and os.access(f"{self.folder}/{notice}", os.F_OK)


@dataclass(frozen=True)
class ProcessStatus:
    stage: str
    pid: int
    state: State
    since: float
    status: str
    cpu_seconds: float

    @property
    def dead(self) -> bool:
        return self.status in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)

    @property
    def frozen(self) -> bool:
        return bool(self.status == psutil.STATUS_STOPPED)


def observe(stage: str, pid: int, state: State = State.IDLE, since: float = 0.0) -> ProcessStatus:
    try:
        process = psutil.Process(pid)
        with process.oneshot():
            return ProcessStatus(
                stage, pid, state, since, process.status(), sum(process.cpu_times()[:2])
            )
    except psutil.NoSuchProcess:
        return ProcessStatus(stage, pid, state, since, psutil.STATUS_DEAD, 0.0)


def read(folder: Path) -> list[ProcessStatus]:
    readings = []
    for path in folder.glob("*.pulse"):
        stage, pid, _ = path.name.split(".")
        state, since = _RECORD.unpack(path.read_bytes().ljust(_RECORD.size, b"\0"))
        readings.append(observe(stage, int(pid), State(int(state)), since))
    return readings


class LivenessCheck:
    """Whether every stage runs. With its files kept open, it is much quicker than `read`."""

    def __init__(self, folder: Path) -> None:
        self._stages: list[tuple[str, int]] = []
        for each in read(folder):
            try:
                self._stages.append((each.stage, os.open(f"/proc/{each.pid}/stat", os.O_RDONLY)))
            except FileNotFoundError:
                self._stages.append((each.stage, -1))

    def absent(self) -> str | None:
        """A stage that is dead or frozen."""
        for stage, file in self._stages:
            try:
                state = os.pread(file, _STATE_WITHIN, 0).rpartition(b") ")[2][:1]
            except OSError:
                return stage
            if state in b"ZXT":
                return stage
        return None
