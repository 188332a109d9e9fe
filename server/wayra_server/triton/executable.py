"""Finding `tritonserver`, and what its Python backend needs in order to use this environment."""

import os
import platform
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from wayra.protocol.errors import SetupError

_GLIBC = (2, 35)
_CONTAINER = "use the container (docker compose up), or a client with a server elsewhere"


@dataclass(frozen=True)
class Executable:
    path: Path
    embedded: bool
    """Whether it is the one in the nvidia-pytriton wheel."""

    @property
    def root(self) -> Path:
        return self.path.resolve().parents[1]

    @property
    def tensorrt_backend(self) -> Path | None:
        library = self.root / "backends/tensorrt/libtriton_tensorrt.so"
        return library if library.exists() else None

    def environment(self) -> dict[str, str]:
        """The stub finds its packages by `python3` on PATH, and libpython by the loader."""
        first = {"PATH": str(Path(sys.executable).parent)}
        if self.embedded:
            first["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
        paths = {name: filter(None, (path, os.environ.get(name))) for name, path in first.items()}
        return os.environ | {name: os.pathsep.join(each) for name, each in paths.items()}


def find() -> Executable:
    if found := shutil.which("tritonserver"):
        path = Path(found).absolute()
        embedded = (path.resolve().parents[1] / "python_backend_stubs").exists()
    else:
        path, embedded = _in_the_wheel(), True
    if embedded:
        _check_python()
    return Executable(path, embedded)


def _in_the_wheel() -> Path:
    libc, release = platform.libc_ver()
    if libc != "glibc" or tuple(map(int, release.split(".")[:2])) < _GLIBC:
        raise SetupError(
            f"the server needs Linux with glibc 2.35 or later, not {platform.platform()}; "
            f"{_CONTAINER}"
        )
    if sys.version_info >= (3, 13):
        raise SetupError(
            f"the server needs Python 3.11 or 3.12, not {platform.python_version()}; or "
            f"{_CONTAINER}"
        )
    wheel = find_spec("pytriton")
    if wheel is None or wheel.origin is None:
        raise SetupError(
            "there is no tritonserver on PATH and no nvidia-pytriton; install wayra[server]"
        )
    return Path(wheel.origin).parent / "tritonserver/bin/tritonserver"


def _check_python() -> None:
    if not version("numpy").startswith("1."):
        raise SetupError(
            f"this Triton silently corrupts arrays under numpy {version('numpy')}; install "
            "'numpy<2'"
        )
    library = f"libpython{sysconfig.get_python_version()}.so.1.0"
    if not Path(sysconfig.get_config_var("LIBDIR"), library).exists():
        raise SetupError(
            f"Triton needs {library}, which this Python lacks; on Debian or Ubuntu, install "
            f"libpython{sysconfig.get_python_version()}"
        )
