"""The decorator for Wayra's Numba kernels.

Importing Numba takes 0.4 s, so a module that imports this one is itself imported only when needed.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

from wayra.protocol.constants import VERSION

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a function on its first call, and keep the result on disk. It runs without the GIL.

    The stored code includes the functions and constants that it takes from other files, but Numba
    compiles again only when the function's own file changes. After an upgrade it would run the old
    code of those others.

    Numba finds stored code by the function's name, so that name gets a hash as a suffix. The hash
    covers Wayra's version, the files in the function's own folder, and those in the folder of each
    module of Wayra's that the function's file imports.
    """
    files = [function.__code__.co_filename]
    for value in function.__globals__.values():
        if isinstance(value, ModuleType) and value.__name__.startswith("wayra"):
            files.append(str(value.__file__))
    folders = frozenset(Path(file).parent for file in files)
    function.__qualname__ += f"_{_sources_hash(folders)}"
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True))
    except RuntimeError:  # No folder for the cache can be written, as in a read-only container.
        return cast(Function, numba.njit(function, nogil=True))


@functools.cache
def _sources_hash(folders: frozenset[Path]) -> str:
    files = sorted(file for folder in folders for file in folder.glob("*.py"))
    sources = [file.read_bytes() for file in files]
    return hashlib.sha256(b"".join([VERSION.encode(), *sources])).hexdigest()[:12]
