"""Lets the server's stages and their launcher see one another, through small files.

A *stage* is one of Wayra's Python models inside Triton, and has a process of its own. The
*launcher* is the `wayra serve` process, which starts Triton and watches it. Triton reports a dead
or frozen stage as healthy, so the launcher can't rely on asking Triton. Instead, the two sides
share the launcher's temporary *run folder*:

- Each stage keeps a *heartbeat* there, in the file `STAGE.PID.heartbeat`. It holds the stage's
  `State`, and the time at which the stage last made progress.
- The launcher creates empty *notice* files there, which tell the stages when to accept requests.

Under a plain `tritonserver` there is no launcher and no run folder, and every request is accepted.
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

from wayra_server.triton.supervision import procfs

RUN_FOLDER_VARIABLE = "WAYRA_RUN_FOLDER"
"""This environment variable tells the stages where the run folder is."""

CHECKED = "checked"
"""This notice says that the server's scores have passed the self-check, so callers are admitted."""
STOPPING = "stopping"
"""This notice makes the health check fail, so that callers turn to another server."""
CLOSED = "closed"
"""This notice, which is the last, makes the stages refuse new requests."""

_SUFFIX = ".heartbeat"
_RECORD = struct.Struct("dd")
"""A heartbeat file holds a `State`, and then the `time.monotonic()` of the last beat."""


class State(IntEnum):
    """What a stage is doing."""

    IDLE = 0
    WORKING = 1
    WAITING = 2
    """The stage waits for another stage, whose own heartbeat shows whether that one hangs."""


class Heartbeat:
    """A stage's side of the run folder: it writes its heartbeat, and reads the notices.

    Any thread of the stage may call these methods.
    """

    def __init__(self, stage: str) -> None:
        run_folder = os.environ.get(RUN_FOLDER_VARIABLE)
        self.run_folder = Path(run_folder) if run_folder else None
        self._self_check_passed = False
        self._lock = threading.Lock()
        self._working_count = 0
        self._waiting_count = 0
        # The record is mapped into memory, so that a beat needs no system call.
        if self.run_folder is None:
            self._record = mmap.mmap(-1, _RECORD.size)  # nobody reads this one
        else:
            path = self.run_folder / f"{stage}.{os.getpid()}{_SUFFIX}"
            path.write_bytes(bytes(_RECORD.size))
            with path.open("r+b") as file:
                self._record = mmap.mmap(file.fileno(), 0)

    def beat(self, *, working_change: int = 0, waiting_change: int = 0) -> None:
        """Record that the stage made progress, and any change in how many jobs work or wait."""
        with self._lock:
            self._working_count += working_change
            self._waiting_count += waiting_change
            if self._waiting_count:
                state = State.WAITING
            elif self._working_count > 0:
                state = State.WORKING
            else:
                state = State.IDLE
            _RECORD.pack_into(self._record, 0, state, time.monotonic())

    def begin(self) -> None:
        """Count as working until the matching `end`, which may come from another thread."""
        self.beat(working_change=1)

    def end(self) -> None:
        """Finish the work that one call of `begin` announced."""
        self.beat(working_change=-1)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count as waiting for another stage, so that using no CPU is not taken for a hang."""
        self.beat(waiting_change=1)
        try:
            yield
        finally:
            self.beat(waiting_change=-1)

    def admits(self, request_id: str) -> bool:
        """Say whether the stage may serve this request yet.

        Until the launcher's self-check has passed, only the requests of that check are served.
        Their ids begin with the name of the run folder.
        """
        if self._self_check_passed or self.run_folder is None:
            return True
        if self.has_notice(CHECKED):
            self._self_check_passed = True
            return True
        return request_id.startswith(self.run_folder.name)

    def has_notice(self, notice: str) -> bool:
        """Say whether the launcher has posted a notice: `CHECKED`, `STOPPING` or `CLOSED`."""
        # Every request asks this, and `os.access` on a string is quicker than `Path.exists`.
        return self.run_folder is not None and os.access(f"{self.run_folder}/{notice}", os.F_OK)


@dataclass(frozen=True)
class LastBeat:
    """The latest heartbeat of one process, as another process reads it."""

    stage: str
    pid: int
    state: State
    time: float
    """The beat came at this `time.monotonic()`. It is 0 before the stage's first beat."""


def read(run_folder: Path) -> list[LastBeat]:
    """Read the heartbeat of every stage that has begun to load."""
    beats = []
    for path in run_folder.glob(f"*{_SUFFIX}"):
        stage, _, pid = path.stem.rpartition(".")
        record = path.read_bytes().ljust(_RECORD.size, b"\0")  # a new file is briefly empty
        state, beat_time = _RECORD.unpack(record)
        beats.append(LastBeat(stage, int(pid), State(int(state)), beat_time))
    return beats


def reset(run_folder: Path) -> None:
    """Remove a dead server's heartbeats, and make the next server pass a self-check of its own."""
    for path in [*run_folder.glob(f"*{_SUFFIX}"), run_folder / CHECKED]:
        path.unlink(missing_ok=True)


class LivenessCheck:
    """Tells whether every stage's process is running, quickly enough to ask on each request.

    The `info` model, which is the server's health check, makes one once all stages have loaded.
    """

    def __init__(self, run_folder: Path) -> None:
        self._stat_files = [(beat.stage, procfs.StatFile(beat.pid)) for beat in read(run_folder)]

    def find_down_stage(self) -> str | None:
        """Return the name of a stage that is dead or frozen, or None if all are running."""
        for stage, stat_file in self._stat_files:
            if stat_file.dead_or_frozen():
                return stage
        return None
