"""The decorator for Wayra's Numba kernels.

Importing Numba takes 0.4 s, so a module that imports this one is itself imported only when needed.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a function on its first call, and keep the result on disk. It runs without the GIL.

    Numba compiles again only when the function's own file changes. So after you edit a function or
    a constant that a kernel of another file uses, touch that file too. An install renews all files.
    """
    try:
        return cast(Function, numba.njit(function, cache=True, nogil=True))
    except RuntimeError:  # No folder for the cache can be written, as in a read-only container.
        return cast(Function, numba.njit(function, nogil=True))
