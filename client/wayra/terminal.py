"""Notes and progress bars for the person who runs a command, and helpers for wording them.

All of it goes to standard error, so that standard output carries only results. The client imports
this module even where tqdm is not installed, so tqdm is imported only where it is used.
"""

import re
import sys
from typing import Any

# Control characters drive a terminal, direction marks reorder what it shows, and half a surrogate
# pair can't be encoded.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Make a user's text safe to print, by escaping each character that a terminal would act on."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    """Spell a character as it would be written in a Python string, without the quotes."""
    return ascii(match[0])[1:-1]


def note(line: str) -> None:
    """Print one line to standard error, above the progress bar if one is showing."""
    line = printable(line)
    try:
        from tqdm import tqdm
    except ImportError:  # without tqdm, there is no bar to keep clear of
        print(line, file=sys.stderr)
    else:
        tqdm.write(line, file=sys.stderr)


def progress_bar(sizes: list[int | None], done: float = 0, quiet: bool = False) -> Any:
    """Return a tqdm bar that counts the bytes of some inputs, starting from `done` bytes.

    It counts bytes because those are known in advance, and rows are not. If any input's size is
    None, as a pipe's is, the bar has no total. It shows only on a terminal, and never if `quiet`.
    """
    from tqdm import tqdm

    known_sizes = [size for size in sizes if size is not None]
    return tqdm(
        total=sum(known_sizes) if len(known_sizes) == len(sizes) else None,
        initial=done,
        unit="B",
        unit_scale=True,
        smoothing=0,
        leave=False,
        dynamic_ncols=True,
        disable=True if quiet else None,  # None disables it unless standard error is a terminal
    )


def counted(number: float, noun: str) -> str:
    """Put a number before a noun in the right form: "1 row" or "2,500 rows"."""
    ending = "" if f"{number:.0f}" == "1" else "s"
    return f"{number:,.0f} {noun}{ending}"


def megabytes(size: float) -> str:
    """Word a number of bytes as "12.5 MB", or as "800 bytes" if it is under 0.1 MB."""
    if size >= 1e5:
        return f"{size / 1e6:,.1f} MB"
    return counted(size, "byte")
