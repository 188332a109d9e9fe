"""Starting Triton, restarting it when it fails, and letting it finish its calls at the end."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import TypeVar

from wayra.protocol.errors import OverloadedError, SetupError, WayraError
from wayra.protocol.log import log
from wayra.self_check import Checker
from wayra_server.triton.supervision import heartbeat
from wayra_server.triton.supervision.process import Triton
from wayra_server.triton.supervision.watchdog import FROZEN_SECONDS, Watchdog

T = TypeVar("T")

_LOOK_SECONDS = 0.2
_START_SECONDS = 1800.0  # large weights on a slow disk
_CRASH_LOOP = 10
"""Faults in a row, none after `_STEADY_SECONDS` of service. A failed start counts twice."""
_STEADY_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_QUIET_SECONDS, _DRAIN_SECONDS, _CLOSE_SECONDS = 0.5, 20.0, 50.0
PROBE_SECONDS = {"tensorrt": 5.0}
"""A plan runs inside Triton and has no pulse, so it is asked to score this often."""


class Supervisor:
    def __init__(
        self, launch: Callable[[], Triton], checker: Callable[[], Checker], engine: str
    ) -> None:
        self._launch, self._new_checker, self._engine = launch, checker, engine
        self._triton: Triton | None = None
        self._checker: Checker | None = None
        """Set while the server is serving."""

    def start(self, *, quick: bool = False) -> list[str]:
        """Returns the lines of the self-check, which has passed."""
        self._triton = triton = self._launch()
        began = whole = time.monotonic()
        while not triton.answers("ready"):
            # Triton would wait for ever for a stage that died or froze as it loaded.
            now = time.monotonic()
            whole = whole if any(each.dead or each.frozen for each in triton.children()) else now
            given_up = now - whole > FROZEN_SECONDS or now - began > _START_SECONDS
            if given_up or triton.status is not None:
                raise triton.start_failure()
            time.sleep(0.05)
        triton.echo_log()
        triton.stop_preemption()
        checker, watchdog = self._new_checker(), Watchdog(triton)
        check = _in_background(partial(checker.verify, quick))
        while not check.done():
            if fault := watchdog.fault():
                raise SetupError(f"{fault} during the self-check")
            time.sleep(0.05)
        lines = check.result()
        (triton.folder / heartbeat.CHECKED).touch()
        self._checker = checker
        return lines

    def keep_serving(self, ready: Callable[[], None]) -> None:
        """Ends only by an exception: a signal's, or `SetupError` for a crash loop."""
        failures = 0
        while True:
            began, fault = time.monotonic(), self._next_fault()
            failures = 0 if time.monotonic() - began > _STEADY_SECONDS else failures
            while True:
                self.kill()
                failures += 1
                if failures >= _CRASH_LOOP:
                    raise SetupError(f"the server keeps failing, so Wayra gives up: {fault}")
                log.warning(f"{fault}; restarting")
                time.sleep(min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE))
                try:
                    self.start(quick=True)
                    break
                except WayraError as error:
                    fault, failures = str(error), failures + 1
            with suppress(OSError):  # whoever waited for the first line may have closed the pipe
                ready()

    def drain(self) -> None:
        """Triton's own shutdown stops inner stages first, which fails the ensembles in flight."""
        if self._checker is None or self._triton is None:
            return
        log.info("stopping once the calls in flight are done; interrupt again to stop now")
        folder, began, watchdog = self._triton.folder, time.monotonic(), Watchdog(self._triton)
        (folder / heartbeat.STOPPING).touch()
        # Python stages look idle while a plan works through its queue.
        flushed = _in_background(partial(self._checker.pass_through, behind_bulk=True))
        while (waited := time.monotonic() - began) < _CLOSE_SECONDS and not watchdog.fault():
            if waited > _DRAIN_SECONDS:
                (folder / heartbeat.CLOSED).touch()
            stages = [each for each in heartbeat.read(folder) if each.stage != "info"]
            active = max(time.monotonic() if each.state else each.since for each in stages)
            if flushed.done() and time.monotonic() - active > _QUIET_SECONDS:
                return
            time.sleep(0.05)

    def kill(self) -> None:
        self._checker = None
        if self._triton:
            self._triton.kill()

    def _next_fault(self) -> str:
        assert self._triton is not None and self._checker is not None
        watchdog, checker = Watchdog(self._triton), self._checker
        interval, last = PROBE_SECONDS.get(self._engine), time.monotonic()
        probe: Future[None] | None = None
        while not (fault := watchdog.fault()):
            if probe and probe.done():
                if (error := probe.exception()) and not isinstance(error, OverloadedError):
                    return f"a probe text failed ({error})"
                probe, last = None, time.monotonic()
            if interval and not probe and time.monotonic() - last > interval:
                probe = _in_background(partial(checker.pass_through, behind_bulk=False))
            time.sleep(_LOOK_SECONDS)
        return fault


def _in_background(call: Callable[[], T]) -> Future[T]:
    """In a daemon thread, unlike an executor's: a call to a dead server must not delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
