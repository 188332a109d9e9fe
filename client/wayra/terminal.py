"""What is shown to a person while a job runs. It all goes to standard error."""

import re
import sys
from typing import Any

from tqdm import tqdm

# Control characters drive a terminal, and direction marks reorder what it shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Users' text, with whatever a terminal would act on spelled as an escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def note(line: str) -> None:
    tqdm.write(printable(line), file=sys.stderr)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def progress_bar(sizes: list[int | None], done: float = 0, quiet: bool = False) -> Any:
    """A bar over the inputs' bytes, which are known in advance where their rows are not."""
    return tqdm(
        total=None if None in sizes else sum(filter(None, sizes)),
        initial=done,
        unit="B",
        unit_scale=True,
        smoothing=0,
        leave=False,
        dynamic_ncols=True,
        disable=quiet or None,  # None: only on a terminal
    )


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else counted(size, "byte")
