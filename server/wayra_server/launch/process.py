"""One run of `tritonserver`."""

import contextlib
import http.client
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

import psutil

from wayra.protocol.errors import SetupError
from wayra_server import pulse
from wayra_server.launch import placement
from wayra_server.launch.executable import Executable
from wayra_server.launch.janitor import Janitor
from wayra_server.launch.network import Network


class Triton:
    def __init__(
        self, executable: Executable, folder: Path, engine: str, network: Network, janitor: Janitor
    ) -> None:
        self.folder, self._network, self._janitor = folder, network, janitor
        flags = [
            f"--model-repository={folder / 'models'}",
            f"--backend-directory={executable.backends(folder)}",
            f"--backend-config=python,shm-region-prefix-name={janitor.shared_memory.name}",
            "--disable-auto-complete-config",
            "--model-load-thread-count=16",
            "--log-info=false",
            *network.flags(),
        ]
        if engine != "tensorrt":
            # Python stages exchange host memory only, so Triton's own pools would sit idle.
            flags += ["--pinned-memory-pool-byte-size=0", "--cuda-memory-pool-byte-size=0:0"]
        if executable.embedded:
            flags.append("--allow-gpu-metrics=false")  # it lacks the libraries for them
        environment = {
            "RAYON_NUM_THREADS": str(placement.tokenizer_threads(engine)),
            "OPENBLAS_NUM_THREADS": "1",
            **executable.environment(),
            pulse.RUN_FOLDER: str(folder),
            **({"CUDA_VISIBLE_DEVICES": ""} if engine == "cpu" else {}),
        }
        environment.pop("WAYRA_TOKEN", None)
        self._process = subprocess.Popen(
            [executable.path, *flags],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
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

    def children(self) -> list[pulse.Reading]:
        """Its stages' processes, also those that have not come far enough to show a pulse."""
        try:
            found = psutil.Process(self.pid).children()
        except psutil.NoSuchProcess:
            return []
        return [pulse.observe("a stage", child.pid) for child in found]

    def answers(self, question: str) -> bool:
        """Whether Triton says that it is `live`, or `ready`."""
        connection = http.client.HTTPConnection(
            self._network.http_url.removeprefix("http://"), timeout=1
        )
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
            for path in (
                *regions.parent.glob(f"{regions.name}*"),
                *self.folder.glob("*.pulse"),
                self.folder / pulse.CHECKED,
            ):
                path.unlink(missing_ok=True)

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._log.append(line)
                if self._echo and "no pinned memory pool" not in line:  # it has none on purpose
                    print(f"triton: {line}", end="", file=sys.stderr, flush=True)
