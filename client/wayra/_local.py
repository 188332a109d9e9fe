"""A private server: `wayra serve` in a child process, on free loopback ports."""

import json
import os
import secrets
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Self, TypeAlias

from wayra.protocol import SCHEMAS
from wayra.protocol.errors import SetupError
from wayra.protocol.log import log

Location: TypeAlias = str | os.PathLike[str]
Models: TypeAlias = Location | Mapping[str, Location] | Sequence[Location] | None


class LocalServer:
    """Ends at `stop`, when it is collected, or when this process ends, however that happens."""

    def __init__(self, options: Iterable[tuple[str, object]]) -> None:
        """Start with the flags of `wayra serve`, named without dashes; None leaves one out."""
        self.token = secrets.token_hex(16)  # other users of the machine can reach loopback too
        command = [sys.executable, "-P", "-m", "wayra", "serve", f"--parent={os.getpid()}"]
        command += ["--port=0", "--http-port=0", "--metrics-port=0"]
        command += [f"--{name}={value}" for name, value in options if value is not None]
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            bufsize=0,  # a buffer's lock, held by the relay, would hang a forked child
            env={**os.environ, "WAYRA_TOKEN": self.token},
            start_new_session=True,  # Ctrl-C in a notebook ends a call, not the server
        )
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        assert process.stdout is not None
        try:
            if "url" not in (report := _relay(process.stdout)):
                raise SetupError(
                    report.get("error", "the private server ended before it was ready")
                )
        except BaseException:
            self.stop()
            raise
        self.url: str = report["url"]
        threading.Thread(target=_relay, args=[process.stdout], daemon=True).start()

    @classmethod
    def of(cls, models: Mapping[str, Models], more: Mapping[str, Any], repository: Any) -> Self:
        """Defaults are left to `wayra serve`, since a built folder takes no model options."""
        options = [("repository", repository and os.fspath(repository)), *more.items()]
        for task, given in models.items():
            if given != SCHEMAS[task].default_model:
                options += [(task, value) for value in _flag_values(given) or ["none"]]
        return cls(options)


def _flag_values(models: Models) -> list[str]:
    if isinstance(models, Mapping):
        return [f"{name}={os.fspath(model)}" for name, model in models.items()]
    several = [models] if isinstance(models, str | os.PathLike) else models or []
    return [os.fspath(model) for model in several]


def _relay(pipe: IO[bytes]) -> dict[str, str]:
    """Log the server's records here, up to its report of how the start went."""
    for line in map(json.loads, pipe):
        if "log" not in line:
            return dict(line)
        log.log(*line["log"])
    pipe.close()
    return {}


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's server running
        process.terminate()
        process.wait()
