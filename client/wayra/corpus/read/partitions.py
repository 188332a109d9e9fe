"""Hive partitions: a folder named `lang=es` gives the field `lang` to the rows of its files."""

import os
import re
from collections.abc import Sequence
from typing import TypeAlias
from urllib.parse import unquote_to_bytes

Partition: TypeAlias = tuple[tuple[str, str | int | None], ...]
"""The (name, value) pairs that a file's folders give to its rows, the outermost folder's first."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
"""This matches an integer that fits int64 and has no leading zero, since 007 is not 7."""


def from_paths(relative_paths: Sequence[str]) -> list[Partition]:
    """Return the partition of each of a job's files.

    A field has one type in all the files: it is an integer if every value of it is one, and
    otherwise text.
    """
    fields_per_file = [_parse_folders(path) for path in relative_paths]
    text_fields = set()
    for fields in fields_per_file:
        for name, value in fields.items():
            if value and not _PLAIN_INTEGER.fullmatch(value):
                text_fields.add(name)
    return [_convert_integers(fields, text_fields) for fields in fields_per_file]


def _parse_folders(path: str) -> dict[str, str | None]:
    """Return the names and values of the `name=value` folders in a file's path."""
    fields = {}
    for folder in path.split("/")[:-1]:
        name, equals_sign, value = folder.partition("=")
        if name and equals_sign:
            fields[_unescape(name)] = None if value in ("", _HIVE_NULL) else _unescape(value)
    return fields


def _convert_integers(fields: dict[str, str | None], text_fields: set[str]) -> Partition:
    return tuple(
        (name, value if value is None or name in text_fields else int(value))
        for name, value in fields.items()
    )


def _unescape(text: str) -> str:
    """Decode escapes such as %2F. Bytes that are not UTF-8 are spelled with backslashes."""
    return unquote_to_bytes(os.fsencode(text)).decode(errors="backslashreplace")
