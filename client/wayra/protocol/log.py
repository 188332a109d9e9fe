"""The `wayra` logger, which reports on building models, and on starting and restarting a server.

A first build takes minutes, so its progress must show even in a program that never set logging up.
Until the program adds a handler, this logger prints to standard error. From then on, it behaves as
any library's logger does.
"""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("wayra")

_DEFAULT_LEVEL = logging.INFO - 1
"""Lets progress through. No program would set this level, so it also means "not set by anyone"."""


class _LastResort(logging.Handler):
    """Prints a record if no other handler would, as Python's own last resort does for warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and log.propagate and not logging.root.handlers:
            print(f"wayra: {record.getMessage()}", file=sys.stderr, flush=True)


def _passes_root_level(record: logging.LogRecord) -> bool:
    """Apply the root's level once a program has set logging up, unless it set this logger's."""
    if log.level == _DEFAULT_LEVEL and logging.root.handlers:
        return record.levelno >= logging.root.level
    return True


@contextmanager
def long_step(doing: str, every_seconds: float = 20) -> Iterator[None]:
    """Log a line such as "still building X (40 s)" now and then, until the block ends.

    This is for a step that can't tell how far it has come, and would otherwise look like a hang.
    """
    started = time.monotonic()
    done = threading.Event()

    def report() -> None:
        while not done.wait(every_seconds):
            log.info(f"still {doing} ({time.monotonic() - started:.0f} s)")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()


log.addHandler(_LastResort())
log.addFilter(_passes_root_level)
log.setLevel(log.level or _DEFAULT_LEVEL)
