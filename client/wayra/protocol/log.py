"""The `wayra` logger, which tells of building, starting and restarting a server."""

import logging
import sys

log = logging.getLogger("wayra")
_OURS = logging.INFO - 1  # lets progress through, and is no level that a program would set


class _LastResort(logging.Handler):
    """Like Python's own, but for progress too: a first build would be minutes of silence."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and log.propagate and not logging.root.handlers:
            print(f"wayra: {record.getMessage()}", file=sys.stderr, flush=True)


def _asked_for(record: logging.LogRecord) -> bool:
    """Once a program has set logging up, the root's level holds unless this logger has its own."""
    inherits = log.level == _OURS and logging.root.handlers
    return not inherits or record.levelno >= logging.root.level


log.addHandler(_LastResort())
log.addFilter(_asked_for)
log.setLevel(log.level or _OURS)
