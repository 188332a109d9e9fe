"""A built folder under a `tritonserver` that is started by hand, with none of Wayra's launcher."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil

from servers import wait_until
from wayra_server.triton.launch.network import Network

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class PlainTriton:
    """Its addresses, named as those of `servers.Server` are."""

    url: str
    http: str
    metrics_port: int
    pid: int

    def stage(self, name):
        stages = psutil.Process(self.pid).children()
        return next(each for each in stages if f"/{name}/" in " ".join(each.cmdline()))


@contextmanager
def plain_triton(repository, *flags, env=None):
    """Serve `repository` on free loopback ports. Its stages use this Python's packages."""
    found = shutil.which("tritonserver")
    wheel = None if found else Path(find_spec("pytriton").origin).parent
    binary = Path(found).resolve() if found else wheel / "tritonserver/bin/tritonserver"
    network = Network(_HOST).with_free_ports()
    grpc, http, metrics = network.port, network.triton_http_port, network.triton_metrics_port
    regions = f"plain-triton-{secrets.token_hex(8)}"
    with network.hold_tritons_ports(), tempfile.TemporaryDirectory() as name:
        log = Path(name, "log")
        with log.open("w") as output:
            process = subprocess.Popen(
                [
                    binary,
                    f"--model-repository={repository}",
                    f"--backend-directory={_backends(binary.parents[1], Path(name))}",
                    f"--backend-config=python,shm-region-prefix-name={regions}",
                    "--disable-auto-complete-config",
                    "--allow-gpu-metrics=false",
                    *(f"--{each}-address={_HOST}" for each in ("grpc", "http", "metrics")),
                    f"--grpc-port={grpc}",
                    f"--http-port={http}",
                    f"--metrics-port={metrics}",
                    *flags,
                ],
                env=_environment() | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

        server = PlainTriton(f"{_HOST}:{grpc}", f"http://{_HOST}:{http}", metrics, process.pid)

        def ready():
            assert process.poll() is None, log.read_text(errors="replace")
            with (
                suppress(OSError),
                urllib.request.urlopen(f"{server.http}/v2/health/ready", None, 5),
            ):
                return True

        try:
            wait_until(ready, 200)
            yield server
        finally:
            # The whole group at once: an orderly stop takes seconds, and leaves a stuck stage.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            for region in Path("/dev/shm").glob(f"{regions}*"):
                region.unlink(missing_ok=True)


def _backends(root, scratch):
    """The nvidia-pytriton wheel keeps a stub for each Python apart from the backend."""
    stub = root / "python_backend_stubs" / sysconfig.get_python_version()
    if not stub.exists():
        return root / "backends"
    python = scratch / "backends/python"
    python.mkdir(parents=True)
    for source in (
        root / "backends/python/libtriton_python.so",
        root / "backends/python/triton_python_backend_utils.py",
        stub / "triton_python_backend_stub",
    ):
        (python / source.name).symlink_to(source)
    return python.parent


def _environment():
    """The stub finds its packages by `python3` on PATH, and libpython by the loader."""
    first = {
        "PATH": str(Path(sys.executable).parent),
        "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"),
    }
    return os.environ | {
        name: os.pathsep.join(filter(None, (value, os.environ.get(name))))
        for name, value in first.items()
    }
