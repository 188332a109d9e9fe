"""Starts Triton, restarts it when it fails, and lets it finish its calls before it stops.

`wayra serve` calls a `Supervisor`'s `start`, then `keep_serving` until a signal comes, then `drain`
and `kill`. The supervisor relies on three things:

- The *self-check* sends test inputs through the new server, and compares the scores with those
  that were stored when the models were built. A `Checker` is the client that runs it.
- A `Watchdog` finds the faults of Triton's process and of its *stages*, Wayra's Python models.
- In a folder that they share, each stage keeps a *heartbeat*, which says whether it is working,
  and the supervisor posts *notices*: empty files that tell the stages when to accept requests.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeVar

from wayra.protocol.errors import OverloadedError, SetupError, UnavailableError, WayraError
from wayra.protocol.log import log
from wayra_server.triton.supervision import heartbeat
from wayra_server.triton.supervision.checker import Checker
from wayra_server.triton.supervision.process import TritonProcess
from wayra_server.triton.supervision.watchdog import MAX_FROZEN_SECONDS, Watchdog

T = TypeVar("T")

_SERVING_POLL_SECONDS = 0.2
_START_AND_STOP_POLL_SECONDS = 0.05
_START_TIMEOUT_SECONDS = 1800.0  # enough for large weights on a slow disk

_MAX_FAILURES_IN_A_ROW = 10
"""The supervisor gives up at this many faults. A restart that fails counts twice."""
_STABLE_SECONDS = 5.0
"""A server that serves for this long starts the count of failures again."""
_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 3.0

_DRAINED_AFTER_IDLE_SECONDS = 0.5
_REFUSE_REQUESTS_AFTER_SECONDS = 20.0
_DRAIN_TIMEOUT_SECONDS = 50.0

PROBE_INTERVAL_SECONDS = {"tensorrt": 5.0}
"""These engines are sent a text to score this often, to see that they still work.

A TensorRT plan runs inside Triton's own process, so it has no heartbeat that would show a hang.
"""


class Supervisor:
    """Keeps one server running, through any number of runs of Triton.

    Args:
        launch: Starts a new Triton process.
        checker: Makes a client of that process for the self-check.
        engine: The name of the engine that runs the models.
    """

    def __init__(
        self, launch: Callable[[], TritonProcess], checker: Callable[[], Checker], engine: str
    ) -> None:
        self._launch = launch
        self._make_checker = checker
        self._engine = engine
        self._triton: TritonProcess | None = None
        self._checker: Checker | None = None
        """This is set only while the server has passed its self-check and is serving."""

    def start(self, *, quick: bool = False) -> list[str]:
        """Start Triton, check its scores, and admit callers. Return a line about each model.

        With `quick`, the self-check sends each model only one input.

        Raises:
            WayraError: Triton did not start, or it failed the self-check. Call `kill` then.
        """
        triton = self._launch()
        self._triton = triton
        wait_until_ready(triton)
        triton.relay_log()
        triton.stop_preemption()

        checker = self._make_checker()
        watchdog = Watchdog(triton)
        self_check = _run_in_background(partial(checker.verify, quick))
        while not self_check.done():
            if fault := watchdog.find_fault():
                raise triton.abandon_start(f"{fault} during the self-check")
            time.sleep(_START_AND_STOP_POLL_SECONDS)
        try:
            report = self_check.result()
        except UnavailableError as error:
            raise triton.abandon_start("it did not answer the self-check") from error
        (triton.run_folder / heartbeat.CHECKED).touch()
        self._checker = checker
        return report

    def keep_serving(self, ready: Callable[[], None]) -> None:
        """Restart the server after each fault, and call `ready` each time that it is back.

        This ends only by an exception: one that a signal handler raises, or `SetupError` if the
        server keeps failing.
        """
        failures = 0
        while True:
            serving_since = time.monotonic()
            fault = self._wait_for_fault()
            if time.monotonic() - serving_since > _STABLE_SECONDS:
                failures = 0
            failures = self._restart(fault, failures)
            # `ready` prints a line, and whoever waited for the first may have closed the pipe.
            with suppress(OSError):
                ready()

    def drain(self) -> None:
        """Wait for the calls in flight to finish, so that `kill` fails none of them.

        Triton's own shutdown can't be used: it stops the inner stages first, which fails the
        requests that are on their way through them. Here the health check fails at once, but new
        requests are served for a while yet, since one call of a client may be many requests.
        """
        if self._checker is None or self._triton is None:
            return
        log.info("stopping once the calls in flight are done; interrupt again to stop now")
        run_folder = self._triton.run_folder
        started_at = time.monotonic()
        watchdog = Watchdog(self._triton)
        (run_folder / heartbeat.STOPPING).touch()
        # The Python stages look idle while a TensorRT plan works through its queue. A request that
        # joins the back of each queue shows when the work before it is done.
        last_in_queue = _run_in_background(partial(self._checker.pass_through, behind_bulk=True))
        while True:
            waited = time.monotonic() - started_at
            if waited >= _DRAIN_TIMEOUT_SECONDS or watchdog.find_fault():
                return
            if waited > _REFUSE_REQUESTS_AFTER_SECONDS:
                (run_folder / heartbeat.CLOSED).touch()
            idle_seconds = _seconds_all_stages_idle(run_folder)
            if last_in_queue.done() and idle_seconds > _DRAINED_AFTER_IDLE_SECONDS:
                return
            time.sleep(_START_AND_STOP_POLL_SECONDS)

    def kill(self) -> None:
        """End the server at once, if there is one."""
        self._checker = None
        if self._triton:
            self._triton.kill()

    def _wait_for_fault(self) -> str:
        """Watch the server until it must be restarted, and return the reason."""
        assert self._triton is not None and self._checker is not None
        watchdog = Watchdog(self._triton)
        send_probe = partial(self._checker.pass_through, behind_bulk=False)
        probe_interval = PROBE_INTERVAL_SECONDS.get(self._engine)
        probe: Future[None] | None = None
        last_probe_at = time.monotonic()
        while True:
            if fault := watchdog.find_fault():
                return fault
            if probe is not None and probe.done():
                error = probe.exception()
                if error and not isinstance(error, OverloadedError):  # a full queue is no fault
                    return f"a probe text failed ({error})"
                probe = None
                last_probe_at = time.monotonic()
            probe_is_due = probe_interval and time.monotonic() - last_probe_at > probe_interval
            if probe is None and probe_is_due:
                probe = _run_in_background(send_probe)
            time.sleep(_SERVING_POLL_SECONDS)

    def _restart(self, fault: str, failures: int) -> int:
        """Restart until the server is up, with longer pauses. Return the new count of failures."""
        while True:
            self.kill()
            failures += 1
            if failures >= _MAX_FAILURES_IN_A_ROW:
                raise SetupError(f"the server keeps failing, so Wayra gives up: {fault}")
            log.warning(f"{fault}; restarting")
            time.sleep(min(_FIRST_BACKOFF_SECONDS * 2 ** (failures - 1), _MAX_BACKOFF_SECONDS))
            try:
                self.start(quick=True)
            except WayraError as error:
                fault = str(error)
                failures += 1
            else:
                return failures


def wait_until_ready(triton: TritonProcess) -> None:
    """Wait until Triton has loaded every model, or kill it and raise `SetupError`."""
    started_at = time.monotonic()
    stages_last_healthy_at = started_at
    while not triton.passes_health_check("ready"):
        now = time.monotonic()
        # Triton would wait for ever for a stage that died or froze as it loaded.
        if not triton.has_dead_or_frozen_stage():
            stages_last_healthy_at = now
        if triton.exit_status is not None:
            raise triton.abandon_start(f"it ended with status {triton.exit_status}")
        if now - stages_last_healthy_at > MAX_FROZEN_SECONDS:
            fault = Watchdog(triton).find_fault() or "a stage died or froze"
            raise triton.abandon_start(f"{fault} while the models loaded")
        if now - started_at > _START_TIMEOUT_SECONDS:
            raise triton.abandon_start(f"it was not ready after {_START_TIMEOUT_SECONDS:.0f} s")
        time.sleep(_START_AND_STOP_POLL_SECONDS)


def _seconds_all_stages_idle(run_folder: Path) -> float:
    """Return how long it is since any stage had work. Health checks, in `info`, are not work."""
    beats = [beat for beat in heartbeat.read(run_folder) if beat.stage != "info"]
    if any(beat.state != heartbeat.State.IDLE for beat in beats):
        return 0.0
    return time.monotonic() - max(beat.time for beat in beats)


def _run_in_background(call: Callable[[], T]) -> Future[T]:
    """Run `call` in a daemon thread.

    An executor would not do. Python waits for its threads at exit, and a call to a dead server
    must not delay the exit.
    """
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
