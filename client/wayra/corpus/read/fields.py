"""Finding the field that an option names: `text`, `Text`, `meta.lang` or `messages.0.content`."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from wayra.protocol.errors import InputError
from wayra.terminal import printable

ABSENT: Any = object()
_LISTED = 20


@dataclass(frozen=True, slots=True)
class Field:
    path: str
    option: str
    """The flag that chooses it."""
    required: bool = True

    def start(self, names: Collection[str]) -> tuple[str, str] | None:
        """The name that the path begins with, and the rest of the path."""
        return _step(self.path, names)

    def missing(self, where: str, names: Iterable[str]) -> InputError:
        found = list(islice(names, _LISTED + 1))
        listed = ", ".join(name[:40] for name in found[:_LISTED]) + ", ..." * (len(found) > _LISTED)
        return InputError(
            printable(
                f'{where} has no field "{self.path}" (found: {listed or "none"}); '
                f"name one with {self.option}"
            )
        )


def follow(value: Any, path: str) -> Any:
    """What lies at `path` within a value, or ABSENT."""
    while path:
        if isinstance(value, dict) and (found := _step(path, value)):
            value, path = value[found[0]], found[1]
            continue
        index, _, path = path.partition(".")
        if not (isinstance(value, list) and index.isdecimal() and int(index) < len(value)):
            return ABSENT
        value = value[int(index)]
    return value


def _step(path: str, names: Collection[str]) -> tuple[str, str] | None:
    """A name may hold dots, so the longest is tried first, and the exact before the loose."""
    if path in names:
        return path, ""
    parts = path.split(".")
    splits = [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(len(parts), 0, -1)]
    for head, rest in splits:
        if head in names:
            return head, rest
    for head, rest in splits:
        alike = [name for name in names if name.strip().casefold() == head.casefold()]
        if len(alike) == 1:
            return alike[0], rest
    return None
