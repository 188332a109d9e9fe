"""Finds the `tritonserver` program, and checks that it can run with this Python environment.

`wayra serve` uses the `tritonserver` on PATH if there is one, as in NVIDIA's container. Otherwise
it uses the *embedded* one, which is inside the nvidia-pytriton wheel that `wayra[server]` installs.

Triton's Python backend runs each of Wayra's Python models in a *stub*: a small program that links
libpython. The stub must find this environment's Python and packages, and no other.
"""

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

_MIN_GLIBC_VERSION = (2, 35)
_CONTAINER_ADVICE = "use the container (docker compose up), or a client with a server elsewhere"


@dataclass(frozen=True)
class Executable:
    """An installed `tritonserver`."""

    path: Path
    embedded: bool
    """Whether this is the one in the nvidia-pytriton wheel."""

    @property
    def root(self) -> Path:
        """The folder of the installation, which holds `bin/` and `backends/`."""
        return self.path.resolve().parents[1]

    @property
    def tensorrt_backend(self) -> Path | None:
        """The library of Triton's TensorRT backend, or None if this installation has none."""
        library = self.root / "backends/tensorrt/libtriton_tensorrt.so"
        return library if library.exists() else None

    def environment(self) -> dict[str, str]:
        """Return this process's environment variables, set so that the stubs use this Python.

        A stub finds its packages through the `python3` on PATH, and libpython through the dynamic
        loader.
        """
        environment = dict(os.environ)
        _prepend_folder(environment, "PATH", str(Path(sys.executable).parent))
        if self.embedded:
            _prepend_folder(environment, "LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR"))
        return environment


def find() -> Executable:
    """Find `tritonserver`, or raise `SetupError` if there is none that can run here."""
    if on_path := shutil.which("tritonserver"):
        path = Path(on_path).absolute()
        # The one on PATH may be the wheel's too. Only the wheel has this folder.
        embedded = (path.resolve().parents[1] / "python_backend_stubs").exists()
    else:
        path = _find_in_wheel()
        embedded = True
    if embedded:
        _check_python_suits_wheel()
    return Executable(path, embedded)


def _find_in_wheel() -> Path:
    """Return the path of the embedded Triton, or say why this machine does not have it."""
    libc, libc_version = platform.libc_ver()
    if libc != "glibc" or _major_and_minor(libc_version) < _MIN_GLIBC_VERSION:
        raise SetupError(
            f"the server needs Linux with glibc 2.35 or later, not {platform.platform()}; "
            f"{_CONTAINER_ADVICE}"
        )
    if sys.version_info >= (3, 13):
        raise SetupError(
            f"the server needs Python 3.11 or 3.12, not {platform.python_version()}; or "
            f"{_CONTAINER_ADVICE}"
        )
    package = find_spec("pytriton")
    if package is None or package.origin is None:
        raise SetupError(
            "there is no tritonserver on PATH and no nvidia-pytriton; install wayra[server]"
        )
    return Path(package.origin).parent / "tritonserver/bin/tritonserver"


def _check_python_suits_wheel() -> None:
    """Raise `SetupError` unless there are numpy 1 and a shared libpython, which the stubs need."""
    numpy_version = version("numpy")
    if not numpy_version.startswith("1."):
        raise SetupError(
            f"this Triton silently corrupts arrays under numpy {numpy_version}; install 'numpy<2'"
        )
    python_version = sysconfig.get_python_version()
    library = f"libpython{python_version}.so.1.0"
    if not Path(sysconfig.get_config_var("LIBDIR"), library).exists():
        raise SetupError(
            f"Triton needs {library}, which this Python lacks; on Debian or Ubuntu, install "
            f"libpython{python_version}"
        )


def _major_and_minor(dotted_version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in dotted_version.split(".")[:2])


def _prepend_folder(environment: dict[str, str], variable: str, folder: str) -> None:
    """Put `folder` first in a search path such as PATH."""
    existing = environment.get(variable)
    environment[variable] = f"{folder}{os.pathsep}{existing}" if existing else folder
