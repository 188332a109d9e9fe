"""Cleaning, signals and saved cut-offs as Python calls, and the file jobs behind the commands.

The names in `__all__` are public, and need `wayra[corpus]`. The modules below are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wayra import extras

if TYPE_CHECKING:
    from wayra.corpus.api.cutoffs import Cutoffs, Verdict
    from wayra.corpus.api.texts import Cleaned, Signals, clean, compute_signals

__all__ = ["Cleaned", "Cutoffs", "Signals", "Verdict", "clean", "compute_signals"]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, since `wayra --help` imports this package too."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    extras.require("corpus", f"wayra.corpus.{name}")
    module = "cutoffs" if name in ("Cutoffs", "Verdict") else "texts"
    return getattr(import_module(f"{__name__}.api.{module}"), name)
