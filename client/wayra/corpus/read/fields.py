"""Finding the field of a row that a command-line option names.

A field is named by a dotted path, such as `text`, `meta.lang` or `messages.0.content`. Each step
is a key of an object or an index into a list. A key may itself hold dots, and it matches in any
letter case unless that is ambiguous.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from wayra.protocol.errors import InputError
from wayra.terminal import printable

ABSENT: Any = object()
"""The value of a field that a row does not have. None is the value of a field that is null."""

_MAX_LISTED_NAMES = 20
_MAX_LISTED_NAME_CHARS = 40


class MissingFieldError(InputError):
    """The rows lack a field. The message suggests an option of the command line."""

    problem = ""
    """The message without that suggestion, for a caller that has no command line."""


@dataclass(frozen=True, slots=True)
class Field:
    """A field that a job reads from each row."""

    path: str
    option: str
    """The option that names the field, such as "--text-field". Error messages suggest it."""
    required: bool = True
    other_paths: tuple[str, ...] = ()
    """Where other programs keep the same value. These are tried in order, if `path` is absent."""

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, *self.other_paths

    def value_in(self, row: dict[str, Any]) -> Any:
        """Return the field's value in a row, or ABSENT."""
        for path in self.paths:
            if (value := value_at(row, path)) is not ABSENT:
                return value
        return ABSENT

    def split_path(self, names: Collection[str]) -> tuple[str, str] | None:
        """Return which of the top-level `names` the path begins with, and the rest of the path.

        For the path "meta.lang" and the names ["id", "Meta"], the result is ("Meta", "lang").
        It is None if no name matches.
        """
        for path in self.paths:
            if match := _match_first_key(path, names):
                return match
        return None

    def missing(self, where: str, names: Iterable[str]) -> InputError:
        """Return the error that says that the file or row `where` has only the fields `names`."""
        first_names = list(islice(names, _MAX_LISTED_NAMES + 1))
        listed = ", ".join(
            name[:_MAX_LISTED_NAME_CHARS] for name in first_names[:_MAX_LISTED_NAMES]
        )
        if len(first_names) > _MAX_LISTED_NAMES:
            listed += ", ..."
        problem = printable(f'{where} has no field "{self.path}" (found: {listed or "none"})')
        error = MissingFieldError(f"{problem}; name one with {self.option}")
        error.problem = problem
        return error


def value_at(value: Any, path: str) -> Any:
    """Return what lies at a dotted path within nested dicts and lists, or ABSENT."""
    while path:
        if isinstance(value, dict) and (match := _match_first_key(path, value)):
            key, path = match
            value = value[key]
            continue
        index, _, path = path.partition(".")
        if not (isinstance(value, list) and index.isdecimal() and int(index) < len(value)):
            return ABSENT
        value = value[int(index)]
    return value


def keys_to(value: Any, path: str) -> list[str | int]:
    """Return the exact keys and list indices that a dotted path follows. The path must exist."""
    keys: list[str | int] = []
    while path:
        key: str | int
        if isinstance(value, dict) and (match := _match_first_key(path, value)):
            key, path = match
        else:
            index, _, path = path.partition(".")
            key = int(index)
        keys.append(key)
        value = value[key]
    return keys


def require_distinct(column_names: Sequence[str], label: str) -> None:
    """Raise InputError if the file that messages call `label` has two columns of one name."""
    repeated = [name for name, count in Counter(column_names).items() if count > 1]
    if repeated:
        raise InputError(printable(f'{label} has two columns named "{repeated[0]}"; rename one'))


def _match_first_key(path: str, keys: Collection[str]) -> tuple[str, str] | None:
    """Return the key that a path begins with and the rest of the path, or None.

    A key may hold dots, so longer prefixes of the path are tried first. Any exact match goes
    before a match that ignores letter case and surrounding spaces.
    """
    if path in keys:
        return path, ""
    parts = path.split(".")
    splits = [(".".join(parts[:n]), ".".join(parts[n:])) for n in range(len(parts), 0, -1)]
    for prefix, rest in splits:
        if prefix in keys:
            return prefix, rest
    for prefix, rest in splits:
        loose_matches = [key for key in keys if key.strip().casefold() == prefix.casefold()]
        if len(loose_matches) == 1:
            return loose_matches[0], rest
    return None
