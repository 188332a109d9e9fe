"""The `wayra` logger, which tells of building, starting and restarting a server."""

import logging
import sys

log = logging.getLogger("wayra")


class _LastResort(logging.Handler):
    """Like Python's own, but for progress too: a first build would be minutes of silence."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and log.propagate and not logging.root.handlers:
            print(f"wayra: {record.getMessage()}", file=sys.stderr, flush=True)


log.addHandler(_LastResort())
log.setLevel(log.level or logging.INFO)
