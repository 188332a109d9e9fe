"""The backends that Triton is given: its own, with the Python backend's library amended.

That library gives up on a stage that shows no life for a second by the wall clock, but leaves the
request with it. The next request then takes the late answer, and Triton may crash. It also makes
its shared memory readable by all. Neither has a setting. So Triton loads a copy, held in memory,
in which a few of the C library's functions stand for others. No instruction is changed.
"""

import io
import os
import sysconfig
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from wayra.protocol.errors import SetupError
from wayra_server.triton.executable import Executable

_LIBRARY = "libtriton_python.so"
# The stand-ins pass over the arguments that they don't take.
_STAND_INS = {
    "sem_timedwait": "sem_wait",
    "sem_clockwait": "sem_wait",
    "pthread_mutex_timedlock": "pthread_mutex_lock",
    "pthread_mutex_clocklock": "pthread_mutex_lock",
    "fchmod": "getpid",  # which leaves the mode to the umask
}


def assemble(executable: Executable, run_folder: Path) -> Path:
    """The folder for --backend-directory."""
    own, out = executable.root / "backends", run_folder / "backends"
    if out.exists():
        return out
    # The wheel keeps a stub for each Python apart.
    stubs = executable.root / "python_backend_stubs" / sysconfig.get_python_version()
    links = {each.name: each for each in own.iterdir() if each.name != "python"}
    links |= {f"python/{each.name}": each for each in (*own.glob("python/*"), *stubs.glob("*"))}
    if not (library := links.get(f"python/{_LIBRARY}")):
        raise SetupError(f"{executable.path} has no Python backend in {own}")
    copy = os.memfd_create(_LIBRARY)  # a temporary folder may not allow executable files
    with open(copy, "wb", closefd=False) as file:
        file.write(patch_symbols(library))
    links[f"python/{_LIBRARY}"] = Path(f"/proc/{os.getpid()}/fd/{copy}")
    (out / "python").mkdir(parents=True)
    for name, target in links.items():
        (out / name).symlink_to(target)
    return out


def patch_symbols(library: Path) -> bytes:
    """With the entry of each imported function, and of its version, replaced by its stand-in's."""
    contents = bytearray(library.read_bytes())
    elf: Any = ELFFile(io.BytesIO(contents))
    symbols, versions = (elf.get_section_by_name(name) for name in (".dynsym", ".gnu.version"))
    places = {symbol.name: place for place, symbol in enumerate(symbols.iter_symbols())}
    for name in _STAND_INS.keys() & places.keys():
        if _STAND_INS[name] not in places:
            raise SetupError(f"{library} is of an unknown kind: it has no {_STAND_INS[name]}")
        for table in (symbols, versions):
            start, size = table["sh_offset"], table["sh_entsize"]
            old, new = (start + size * places[each] for each in (name, _STAND_INS[name]))
            contents[old : old + size] = contents[new : new + size]
    return bytes(contents)
