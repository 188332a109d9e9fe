"""Starting Triton, restarting it when it fails, and letting it finish its calls at the end."""

import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

from wayra._errors import SetupError, WayraError
from wayra_server import pulse
from wayra_server.build.order import say
from wayra_server.launch.process import Triton
from wayra_server.launch.watchdog import Watchdog

_LOOK_SECONDS = 0.2
_START_SECONDS = 1800.0  # large weights on a slow disk
_CRASH_LOOP = 10
"""Faults in a row, none after `_STEADY_SECONDS` of service. A failed start counts twice."""
_STEADY_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 3.0
_QUIET_SECONDS, _DRAIN_SECONDS, _CLOSE_SECONDS = 0.5, 20.0, 50.0


class Supervisor:
    def __init__(self, launch: Callable[[], Triton], check: Callable[[bool], list[str]]) -> None:
        """`check` proves that the server scores rightly: quickly, or in full."""
        self._launch, self._check = launch, check
        self._triton: Triton | None = None
        self._serving = False

    def start(self, *, quick: bool = False) -> list[str]:
        """Returns the lines of the self-check, which has passed."""
        self._triton = triton = self._launch()
        deadline = time.monotonic() + _START_SECONDS
        while not triton.answers("ready"):
            # Triton would wait for ever for a stage that died or froze as it loaded.
            broken = any(each.dead or each.frozen for each in pulse.read(triton.folder))
            if triton.status is not None or broken or time.monotonic() > deadline:
                raise triton.start_failure()
            time.sleep(0.05)
        triton.echo_log()
        # In a thread, so that a server which fails its check by dying is noticed at once.
        outcome: SimpleQueue[list[str] | Exception] = SimpleQueue()
        Thread(target=self._check_into, args=(outcome, quick), daemon=True).start()
        watchdog = Watchdog(triton)
        while outcome.empty():
            if fault := watchdog.fault():
                raise SetupError(f"{fault} during the self-check")
            time.sleep(0.05)
        if isinstance(lines := outcome.get(), Exception):
            raise lines
        self._serving = True
        return lines

    def _check_into(self, outcome: SimpleQueue[list[str] | Exception], quick: bool) -> None:
        try:
            outcome.put(self._check(quick))
        except Exception as error:
            outcome.put(error)

    def keep_serving(self, ready: Callable[[], None]) -> None:
        """Ends only by an exception: a signal's, or `SetupError` for a crash loop."""
        failures = 0
        while True:
            assert self._triton is not None
            began, watchdog = time.monotonic(), Watchdog(self._triton)
            while not (fault := watchdog.fault()):
                time.sleep(_LOOK_SECONDS)
            failures = 0 if time.monotonic() - began > _STEADY_SECONDS else failures
            while True:
                self.kill()
                failures += 1
                if failures >= _CRASH_LOOP:
                    raise SetupError(f"the server keeps failing, so Wayra gives up: {fault}")
                say(f"{fault}; restarting")
                time.sleep(min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE))
                try:
                    self.start(quick=True)
                    break
                except WayraError as error:
                    fault, failures = str(error), failures + 1
            ready()

    def drain(self) -> None:
        """Triton's own shutdown stops inner stages first, which fails the ensembles in flight."""
        if not self._serving or self._triton is None:
            return
        say("stopping once the calls in flight are done; interrupt again to stop now")
        folder, began, watchdog = self._triton.folder, time.monotonic(), Watchdog(self._triton)
        (folder / pulse.STOPPING).touch()
        while (waited := time.monotonic() - began) < _CLOSE_SECONDS and not watchdog.fault():
            if waited > _DRAIN_SECONDS:
                (folder / pulse.CLOSED).touch()
            stages = [each for each in pulse.read(folder) if each.stage != "info"]
            active = max(time.monotonic() if each.state else each.since for each in stages)
            if time.monotonic() - active > _QUIET_SECONDS:
                return
            time.sleep(0.05)

    def kill(self) -> None:
        self._serving = False
        if self._triton:
            self._triton.kill()
