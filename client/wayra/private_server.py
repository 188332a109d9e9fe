"""The server behind `WayraClient.local()`: `wayra serve` as a child process, on loopback ports.

The child writes lines of JSON to its standard output: `{"log": [level, message]}` for each log
record, and once, `{"url": ...}` when it is ready or `{"error": ...}` if it could not start.
"""

import json
import os
import secrets
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import IO

from wayra.protocol.errors import SetupError
from wayra.protocol.log import log


class PrivateServer:
    """A server that ends at `stop()`, when it is garbage collected, or when this process ends."""

    def __init__(self, flags: Sequence[str]) -> None:
        """Start `wayra serve` with these flags, and wait until it is ready."""
        self.token = secrets.token_hex(16)  # other users of the machine can reach loopback too
        command = [sys.executable, "-P", "-m", "wayra", "serve", f"--parent={os.getpid()}"]
        command += ["--host=127.0.0.1", "--port=0", "--http-port=0", "--metrics-port=0", *flags]
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            bufsize=0,  # a buffer's lock, held by the relaying thread, would hang a forked child
            env={**os.environ, "WAYRA_TOKEN": self.token},
            start_new_session=True,  # Ctrl-C in a notebook ends a call, not the server
        )
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        assert process.stdout is not None
        try:
            report = _relay_log(process.stdout)
            if "url" not in report:
                raise SetupError(
                    report.get("error", "the private server ended before it was ready")
                )
        except BaseException:
            self.stop()
            raise
        self.url: str = report["url"]
        threading.Thread(target=_relay_log, args=[process.stdout], daemon=True).start()


def _relay_log(pipe: IO[bytes]) -> dict[str, str]:
    """Log the server's records here until it sends any other line, and return that line."""
    for line in map(json.loads, pipe):
        if "log" not in line:
            return dict(line)
        log.log(*line["log"])
    pipe.close()
    return {}


def _stop(process: subprocess.Popen[bytes], owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked worker must leave its parent's server running
        process.terminate()
        process.wait()
