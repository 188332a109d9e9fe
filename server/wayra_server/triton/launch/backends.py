"""Gives Triton its own backends, but with a patched copy of the Python backend's library.

A *backend* is a plug-in through which Triton runs one kind of model. The Python backend runs
Wayra's *stages*, each in a process of its own. Its library has two faults, and neither has a
setting:

- It gives up on a stage that shows no life for a second by the wall clock, but leaves the request
  with that stage. The next request then takes the late answer, and Triton may crash.
- It makes its shared memory, which callers' texts pass through, readable by every user.

So `wayra serve` has Triton load a copy of the library, held in memory, in which a few functions
that it imports from the C library are swapped for others. Only the table of imported symbols is
edited. No instruction is changed, and neither is the installed file.
"""

import io
import os
import sysconfig
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from wayra.protocol.errors import SetupError
from wayra_server.triton.executable import Executable

_LIBRARY_NAME = "libtriton_python.so"

# A call of each key goes to its value, which ignores the arguments that it does not take.
_STAND_INS = {
    # A wait with a time limit becomes a wait without one.
    "sem_timedwait": "sem_wait",
    "sem_clockwait": "sem_wait",
    "pthread_mutex_timedlock": "pthread_mutex_lock",
    "pthread_mutex_clocklock": "pthread_mutex_lock",
    # A change of permissions does nothing, so shared memory keeps those that the umask gave it.
    "fchmod": "getpid",
}


def assemble(executable: Executable, run_folder: Path) -> Path:
    """Return a folder for Triton's --backend-directory, within this run's temporary folder.

    The folder holds links to the installed backends and to the patched library. It is made at the
    first start, and restarts use it again.
    """
    folder = run_folder / "backends"
    if folder.exists():
        return folder
    installed = executable.root / "backends"
    other_backends = [path for path in installed.iterdir() if path.name != "python"]
    # The program that runs a stage is the stub. The nvidia-pytriton wheel keeps one for each
    # version of Python, apart from the backend, and the one for this version takes precedence.
    stubs = executable.root / "python_backend_stubs" / sysconfig.get_python_version()
    python_files = {path.name: path for path in (*installed.glob("python/*"), *stubs.glob("*"))}
    if _LIBRARY_NAME not in python_files:
        raise SetupError(f"{executable.path} has no Python backend in {installed}")
    python_files[_LIBRARY_NAME] = _hold_in_memory(patch_symbols(python_files[_LIBRARY_NAME]))

    (folder / "python").mkdir(parents=True)
    for backend in other_backends:
        (folder / backend.name).symlink_to(backend)
    for name, target in python_files.items():
        (folder / "python" / name).symlink_to(target)
    return folder


def patch_symbols(library: Path) -> bytes:
    """Return a copy of an ELF library that imports the stand-ins in place of their originals.

    Code refers to an imported function by its index in the symbol table, and a parallel table has
    each symbol's version. So the stand-in's entry is copied over the original's, in both tables.
    That requires the library to import the stand-in already.
    """
    contents = bytearray(library.read_bytes())
    elf: Any = ELFFile(io.BytesIO(contents))
    symbol_table = elf.get_section_by_name(".dynsym")
    version_table = elf.get_section_by_name(".gnu.version")
    index_of = {symbol.name: index for index, symbol in enumerate(symbol_table.iter_symbols())}
    for original, stand_in in _STAND_INS.items():
        if original not in index_of:
            continue
        if stand_in not in index_of:
            raise SetupError(
                f"{library} is a Python backend that Wayra does not know: it has no {stand_in}; "
                "use the Triton that the server extra installs, or NVIDIA's image"
            )
        for table in (symbol_table, version_table):
            stand_in_entry = contents[_entry_span(table, index_of[stand_in])]
            contents[_entry_span(table, index_of[original])] = stand_in_entry
    return bytes(contents)


def _entry_span(table: Any, index: int) -> slice:
    """Return the range of the file's bytes that holds one entry of an ELF table."""
    start = table["sh_offset"] + index * table["sh_entsize"]
    return slice(start, start + table["sh_entsize"])


def _hold_in_memory(contents: bytes) -> Path:
    """Put a library in a file in memory, and return a path that is valid while this process lives.

    A file in a temporary folder would not do, since such a folder may forbid executable files.
    """
    descriptor = os.memfd_create(_LIBRARY_NAME)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(contents)
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")
