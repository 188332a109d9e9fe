"""Wraps one run of the `tritonserver` process: its start, its health, its log and its end.

The supervisor gets a new `TritonProcess` for each start and restart. Triton in turn starts a child
process for each *stage*, which is one of Wayra's Python models. They all share one process group,
so that one signal ends them all.
"""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import threading
from collections import deque
from pathlib import Path
from typing import Literal

import psutil

from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_server.triton.supervision import heartbeat, procfs
from wayra_server.triton.supervision.hidden_flags import HiddenFlags
from wayra_server.triton.supervision.janitor import Janitor

_KEPT_LOG_LINES = 200
_HEALTH_TIMEOUT_SECONDS = 1.0
_LOG_END_TIMEOUT_SECONDS = 1.0
_HARMLESS_COMPLAINTS = (
    "no pinned memory pool",  # Triton is given none on purpose.
    "CudaDriverHelper has not been initialized",  # It says this wherever there is no GPU.
    "/hold' from LD_PRELOAD cannot be preloaded",  # This is the empty FIFO of `hidden_flags`.
)


class TritonProcess:
    """A `tritonserver` that starts when this object is made, and runs until `kill`.

    Args:
        command: The command line.
        secret_flags: More flags, which are kept out of the process list.
        environment: The whole environment. It names the run folder, which is the temporary
            folder that holds the stages' heartbeats.
        http_url: Where the server will answer health checks.
        janitor: The helper process that kills the server if this process dies first.
    """

    def __init__(
        self,
        command: list[str],
        secret_flags: list[str],
        environment: dict[str, str],
        http_url: str,
        janitor: Janitor,
    ) -> None:
        self.run_folder = Path(environment[heartbeat.RUN_FOLDER_VARIABLE])
        self._http_address = http_url.removeprefix("http://")
        self._janitor = janitor
        hidden = HiddenFlags(secret_flags, self.run_folder)
        if secret_flags:
            environment = hidden.prepare(Path(command[0]), environment)
        self._process = subprocess.Popen(
            [*command, *hidden.placeholders],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            umask=0o077,  # keeps other users out of the shared memory that texts pass through
        )
        self.pid = self._process.pid
        janitor.watch(self.pid)
        self._killed = False
        self._relaying_log = False
        self._recent_log: deque[str] = deque(maxlen=_KEPT_LOG_LINES)
        self._log_reader = threading.Thread(target=self._read_log, daemon=True)
        self._log_reader.start()
        if secret_flags:
            try:
                hidden.release(self.pid)
            except (OSError, psutil.Error) as error:
                self.kill()
                raise SetupError(
                    f"Triton did not start: can't give it the token: {error}"
                ) from None

    @property
    def exit_status(self) -> int | None:
        """The status that Triton ended with, or None while it runs."""
        return self._process.poll()

    def has_dead_or_frozen_stage(self) -> bool:
        """Check all of Triton's children, including stages too young to have a heartbeat."""
        try:
            children = psutil.Process(self.pid).children()
        except psutil.NoSuchProcess:
            return False
        statuses = (procfs.status_of(child.pid) for child in children)
        return any(status.dead or status.frozen for status in statuses)

    def passes_health_check(self, check: Literal["live", "ready"]) -> bool:
        """Ask Triton whether it is live (it responds) or ready (it has loaded every model)."""
        connection = http.client.HTTPConnection(self._http_address, timeout=_HEALTH_TIMEOUT_SECONDS)
        try:
            connection.request("GET", f"/v2/health/{check}")
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def abandon_start(self, symptom: str) -> SetupError:
        """Kill a server that did not become ready, and return an error that says why it did not.

        `symptom` is what the caller saw. If a model failed to load, that is named in its place,
        since Triton then ends the other stages and itself.
        """
        self.kill()
        self._log_reader.join(_LOG_END_TIMEOUT_SECONDS)
        messages = [_message_of(line) for line in list(self._recent_log) if line.strip()]
        load_errors = [message for message in messages if message.startswith("failed to load")]
        if load_errors:
            return SetupError(f"Triton did not start: {load_errors[0]}")
        last_words = f"; its log ends with: {messages[-1]}" if messages else ""
        return SetupError(f"Triton did not start: {symptom}{last_words}")

    def stop_preemption(self) -> None:
        """Keep each of Triton's threads from taking the core of the thread that woke it.

        A model that finishes a batch wakes its batcher, and only then counts as free. A batcher
        that runs in between finds no free model, and sleeps on a full queue for up to 0.5 s.
        Under Linux's SCHED_BATCH policy, a thread that wakes does not preempt another.
        """
        changed: set[int] = set()
        # A thread inherits its parent's policy, so one that begins meanwhile can have the old one.
        while remaining := self._thread_ids() - changed:
            for thread_id in remaining:
                # This fails if the thread has ended, or if a sandbox has only one policy.
                with contextlib.suppress(OSError):
                    os.sched_setscheduler(thread_id, os.SCHED_BATCH, os.sched_param(0))
            changed |= remaining

    def relay_log(self) -> None:
        """Pass Triton's further output on to Wayra's log.

        This is off at first, because a starting Triton warns of much that does not matter.
        """
        self._relaying_log = True

    def kill(self) -> None:
        """End the server and its stages at once, and remove their shared memory and heartbeats."""
        self._relaying_log = False
        if self._killed:  # by now another process may have its id
            return
        self._killed = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._janitor.watch(None)
        prefix = self._janitor.shared_memory_prefix
        for region in list(prefix.parent.glob(f"{prefix.name}*")):
            region.unlink(missing_ok=True)
        heartbeat.reset(self.run_folder)

    def _thread_ids(self) -> set[int]:
        try:
            return {thread.id for thread in psutil.Process(self.pid).threads()}
        except psutil.NoSuchProcess:
            return set()

    def _read_log(self) -> None:
        """Read Triton's output until it ends, so that the pipe never fills. A thread runs this."""
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if any(harmless in line for harmless in _HARMLESS_COMPLAINTS):
                    continue
                self._recent_log.append(line)
                if self._relaying_log:
                    log.warning(f"triton: {line.rstrip()}")


def _message_of(line: str) -> str:
    """Return what a line of Triton's log says, without its time and place, or any traceback."""
    # A line reads 'E0131 12:00:00.000000 42 file.cc:123] "message"', with escaped line breaks.
    message = re.sub(r"^[A-Z]\d+ [^]]*\] ", "", line)
    return message.strip().strip('"').split("\\n")[0]
