"""One run of `tritonserver`."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import threading
from collections import deque
from pathlib import Path

import psutil

from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_server.triton.supervision import heartbeat
from wayra_server.triton.supervision.janitor import Janitor


class Triton:
    def __init__(
        self, command: list[str], environment: dict[str, str], http_url: str, janitor: Janitor
    ) -> None:
        self.folder = Path(environment[heartbeat.RUN_FOLDER])
        self._http_url, self._janitor = http_url, janitor
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            umask=0o077,  # for the shared memory that texts pass through
        )
        self.pid = self._process.pid
        janitor.watch(self.pid)
        self._log: deque[str] = deque(maxlen=200)
        self._echo = self._cleared = False
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def children(self) -> list[heartbeat.ProcessStatus]:
        """Its stages' processes, also those that have not come far enough to show a pulse."""
        try:
            found = psutil.Process(self.pid).children()
        except psutil.NoSuchProcess:
            return []
        return [heartbeat.observe("a stage", child.pid) for child in found]

    def answers(self, question: str) -> bool:
        """Whether Triton says that it is `live`, or `ready`."""
        connection = http.client.HTTPConnection(self._http_url.removeprefix("http://"), timeout=1)
        try:
            connection.request("GET", f"/v2/health/{question}")
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def start_failure(self) -> SetupError:
        self.kill()
        self._reader.join(1)
        errors = [
            re.sub(r"^E\d+ [^]]*\] ", "", line) for line in self._log if re.match(r"E\d+ ", line)
        ]
        # Its complaints about having no GPU come first on every machine without one.
        telling = [line for line in errors if "failed to load" in line] or reversed(self._log)
        reason = next(iter(telling), "a stage died or froze").strip().strip('"').split("\\n")[0]
        return SetupError(f"Triton did not start: {reason}")

    def stop_preemption(self) -> None:
        """Keep a thread of Triton's from taking the core of the thread that woke it.

        A model that finishes a batch wakes its batcher, and only then counts as free. A batcher
        that looks in between sleeps on a full queue for up to 0.5 s.
        """
        done: set[int] = set()
        with contextlib.suppress(psutil.NoSuchProcess):
            # A thread inherits its parent's policy, so one begun meanwhile can have the old one.
            while new := {thread.id for thread in psutil.Process(self.pid).threads()} - done:
                for thread in new:
                    with contextlib.suppress(OSError):  # it ended, or a sandbox has one policy
                        os.sched_setscheduler(thread, os.SCHED_BATCH, os.sched_param(0))
                done |= new

    def echo_log(self) -> None:
        """From now on. While starting, Triton warns of much that does not matter."""
        self._echo = True

    def kill(self) -> None:
        """End the server and its stages, and remove what they shared."""
        self._echo = False
        if not self._cleared:  # by now its id may be another's
            self._cleared = True
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._janitor.watch(None)
            regions = self._janitor.shared_memory
            shared = regions.parent.glob(f"{regions.name}*")
            for path in (*shared, *self.folder.glob("*.pulse"), self.folder / heartbeat.CHECKED):
                path.unlink(missing_ok=True)

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._log.append(line)
                if self._echo and "no pinned memory pool" not in line:  # it has none on purpose
                    log.warning(f"triton: {line.rstrip()}")
