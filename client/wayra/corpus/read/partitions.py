"""Hive partitions: a folder named `lang=es` gives that field to the rows below it."""

import os
import re
from collections.abc import Sequence
from typing import TypeAlias
from urllib.parse import unquote_to_bytes

Partition: TypeAlias = tuple[tuple[str, str | int | None], ...]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def of(names: Sequence[str]) -> list[Partition]:
    """Each file's fields. One is a number only if it is in every folder: 007 is not 7."""
    found = [_fields(name) for name in names]
    texts = {k for each in found for k, v in each.items() if v and not _INTEGER.fullmatch(v)}
    return [
        tuple((k, v if v is None or k in texts else int(v)) for k, v in each.items())
        for each in found
    ]


def _fields(name: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        _unescaped(key): None if value in ("", _NULL) else _unescaped(value)
        for key, equals, value in pairs
        if key and equals
    }


def _unescaped(text: str) -> str:
    return unquote_to_bytes(os.fsencode(text)).decode(errors="backslashreplace")
