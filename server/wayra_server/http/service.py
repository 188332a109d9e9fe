"""Starts the workers of the HTTP service, and replaces any that dies or hangs.

This runs in `wayra serve`, which holds the listening sockets. So a connection that comes while a
worker is being replaced waits for the new one, and is not refused. Each worker has a socket of its
own on the same port, and the kernel spreads connections evenly over those.
"""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from wayra.protocol.access import address_family
from wayra.protocol.cores import cores
from wayra.protocol.errors import SetupError
from wayra.protocol.log import log
from wayra_server.http.metrics import MetricsServer
from wayra_server.http.settings import Settings

_CORES_PER_WORKER = 2
_MAX_USUAL_WORKERS = 8
_BACKLOG = 2048

_START_TIMEOUT_SECONDS = 120.0
_MAX_SILENT_SECONDS = 30.0
"""A worker beats every second, except while it parses or writes a very large body."""
_RESTART_PAUSE_SECONDS = 0.5
_STOP_TIMEOUT_SECONDS = 8.0
"""With Triton's 50 s to drain, this stays within the minute that the deployments allow a stop."""


def usual_worker_count(engine: str) -> int:
    """Return how many workers to start when the user has not given a number.

    One Python process keeps up with a CPU's models, but a GPU answers more calls than that.
    """
    if engine == "cpu":
        return 1
    return min(max(cores() // _CORES_PER_WORKER, 1), _MAX_USUAL_WORKERS)


class HttpService:
    """The workers, which start when this object is made, and run until `kill`.

    Args:
        folder: A private folder, in which the workers keep their metrics.
    """

    def __init__(self, settings: Settings, worker_count: int, folder: Path) -> None:
        address = (settings.host, settings.port)
        family = address_family(settings.host)
        listeners = [
            socket.create_server(
                address,
                family=family,
                backlog=_BACKLOG,
                reuse_port=True,
                dualstack_ipv6=settings.host == "::",
            )
            for _ in range(worker_count)
        ]
        self._metrics = MetricsServer(settings, family, folder)
        self._tls = settings.tls
        self._copy_certificate()
        environment = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(folder)}
        environment["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a thread for every core
        self._workers = [_Worker(listener, settings, environment) for listener in listeners]

    def wait_until_ready(self) -> None:
        """Wait until every worker takes requests, or raise `SetupError` if one could not start."""
        for worker in self._workers:
            worker.first_start_ended.wait()
            if worker.start_failure:
                raise SetupError(f"the HTTP service did not start: {worker.start_failure}")

    def before_triton_starts(self) -> None:
        """Replace the workers if the certificate was renewed, since Triton will use the new one."""
        if self._copy_certificate():
            for worker in self._workers:
                worker.kill_process()

    def stop(self) -> None:
        """Let the workers send the answers that they are working on, and end. Call `kill` next."""
        for worker in self._workers:
            worker.ask_to_stop()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for worker in self._workers:
            worker.thread.join(max(deadline - time.monotonic(), 0))

    def kill(self) -> None:
        """End the workers at once, and free the ports."""
        for worker in self._workers:
            worker.ask_to_stop()
            worker.kill_process()
            worker.thread.join()
        self._metrics.stop()

    def _copy_certificate(self) -> bool:
        """Refresh the copy by which the workers verify Triton, and return whether it changed."""
        if self._tls is None:
            return False
        certificate = Path(self._tls.certificate).read_bytes()
        copy = Path(self._tls.trusted_copy)
        has_changed = not copy.exists() or copy.read_bytes() != certificate
        if has_changed:
            copy.write_bytes(certificate)
        return has_changed


class _Worker:
    """One listening socket, and a thread that keeps a process serving it."""

    def __init__(
        self, listener: socket.socket, settings: Settings, environment: dict[str, str]
    ) -> None:
        self._listener = listener
        self._settings = settings
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self._is_stopping = False
        self._lock = threading.Lock()
        """Is held to start a process and to stop, so that none starts after the stop."""
        self.first_start_ended = threading.Event()
        """Is set once the first process takes requests, or has failed with `start_failure`."""
        self.start_failure: str | None = None
        self.thread = threading.Thread(target=self._keep_running, daemon=True)
        self.thread.start()

    def ask_to_stop(self) -> None:
        """Close the socket, send the process SIGTERM, and see that no other process is started."""
        with self._lock:
            self._is_stopping = True
            self._listener.close()
            if self._process:
                self._process.terminate()

    def kill_process(self) -> None:
        """End the present process. Unless the service is stopping, another takes its place."""
        with self._lock:
            if self._process:
                self._process.kill()

    def _keep_running(self) -> None:
        """Run one process after another until the stop. If the first never starts, give up."""
        while True:
            try:
                fault = self._run_one_process()
            except OSError as error:
                fault = f"could not be run ({error})"
            if not self.first_start_ended.is_set():
                self.start_failure = f"its process {fault}"
                self.first_start_ended.set()
                return
            if self._is_stopping:
                return
            log.warning(f"an HTTP worker {fault}; restarting it")
            time.sleep(_RESTART_PAUSE_SECONDS)

    def _run_one_process(self) -> str:
        """Start a process, and watch its heartbeats until it ends or hangs. Say which it did."""
        with self._lock:
            if self._is_stopping:
                return "was stopped"
            descriptor = self._listener.fileno()
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "wayra_server.http.worker", str(descriptor)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[descriptor],
                env=self._environment,
                start_new_session=True,  # Ctrl-C must not end it before the calls in flight do
            )
        assert process.stdin is not None and process.stdout is not None
        with process:
            with suppress(BrokenPipeError):  # it has ended already, which is reported below
                process.stdin.write(msgspec.json.encode(self._settings) + b"\n")
            timeout = _START_TIMEOUT_SECONDS
            while select.select([process.stdout], [], [], timeout)[0]:
                if not process.stdout.read(4096):
                    return f"ended with status {process.wait()}"
                self.first_start_ended.set()
                timeout = _MAX_SILENT_SECONDS
            process.kill()
            return "hangs"
