"""A private server: `wayra serve` in a child process, on free loopback ports."""

import json
import os
import secrets
import subprocess
import sys
import weakref
from collections.abc import Mapping

from wayra.protocol.errors import SetupError

Model = str | os.PathLike[str] | None

DEFAULT_MODELS = {
    "perplexity": "HuggingFaceTB/SmolLM2-135M",
    "nli": "cross-encoder/nli-MiniLM2-L6-H768",
}


class LocalServer:
    """Ends at `stop`, when it is collected, or when this process ends, however that happens."""

    def __init__(self, options: Mapping[str, object]) -> None:
        """Start with the flags of `wayra serve`, named without dashes; None leaves one out."""
        self.token = secrets.token_hex(16)  # other users of the machine can reach loopback too
        command = [sys.executable, "-P", "-m", "wayra", "serve", f"--parent={os.getpid()}"]
        command += ["--port=0", "--http-port=0", "--metrics-port=0"]
        command += [f"--{name}={value}" for name, value in options.items() if value is not None]
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            env={**os.environ, "WAYRA_TOKEN": self.token},
            start_new_session=True,  # Ctrl-C in a notebook ends a call, not the server
        )
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        assert process.stdout is not None
        try:
            with process.stdout:
                report = json.loads(process.stdout.readline() or "{}")
            if "url" not in report:
                raise SetupError(
                    report.get("error", "the private server ended before it was ready")
                )
        except BaseException:
            self.stop()
            raise
        self.url: str = report["url"]


def start(
    perplexity: Model, nli: Model, engine: str, repository: str | os.PathLike[str] | None
) -> LocalServer:
    """The arguments of `WayraClient.local` as flags. Defaults are left to `wayra serve`."""
    options: dict[str, object] = {"repository": repository and os.fspath(repository)}
    options["engine"] = None if engine == "auto" else engine
    for task, model in (("perplexity", perplexity), ("nli", nli)):
        if model != DEFAULT_MODELS[task]:
            options[task] = "none" if model is None else os.fspath(model)
    return LocalServer(options)


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave its parent's server running
        process.terminate()
        process.wait()
