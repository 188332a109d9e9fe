"""Telling what kind of file an output would replace, from the file's first bytes.

A shell expands `--save-cutoffs scored/*.jsonl` into a list, so one forgotten name makes a shard the
output. No option lets an output replace a file of another kind.

A *shard* is an output file of rows. *Cut-offs* are the score bounds that `wayra filter` can save.
"""

import re
from enum import Enum

from wayra.corpus.read.locations import Location
from wayra.protocol.errors import InputError

_INSPECTED_BYTES = 4096
_CUTOFFS_START = re.compile(rb'\s*\{\s*"format":\s*\d+,\s*"rule":')
_REPORT_START = re.compile(rb"\s*<!doctype html>.*<title>Wayra report", re.DOTALL)
_REJECTS_START = re.compile(rb'\{"file": ?"')
_JSON_DOCUMENT_START = re.compile(rb"\s*\{[ \t]*\r?\n")
"""An object that is spread over lines, as a config or a manifest is, is no row of JSON Lines."""


class Kind(Enum):
    """The kinds of output file. Each value is how a message names the kind."""

    ROWS = "a file of rows"
    CUTOFFS = "a file of cut-offs"
    REPORT = "a report"
    REJECTS = "a file of rejected rows"


def require_replaceable(target: Location, kind: Kind) -> None:
    """Raise InputError unless `target` is absent, empty, or a file of this kind."""
    info = target.info()
    if info is None:
        return
    if info["type"] == "file":
        with target.open() as file:
            start = file.read(_INSPECTED_BYTES)
        # Rows may begin just as rejects do, so only the name that it has makes a file rejects.
        is_same_kind = (
            _REJECTS_START.match(start) if kind is Kind.REJECTS else _kind_of(start) is kind
        )
        if not start or is_same_kind:
            return
    raise InputError(
        f"{target} exists and is not {kind.value}, so it is never replaced; name another output"
    )


def _kind_of(start: bytes) -> Kind | None:
    """Return the kind of a file that begins so, or None for a JSON document that is not Wayra's.

    Rows come in many formats, so whatever is of no other kind may be rows.
    """
    if _CUTOFFS_START.match(start):
        return Kind.CUTOFFS
    if _REPORT_START.match(start):
        return Kind.REPORT
    if _JSON_DOCUMENT_START.match(start):
        return None
    return Kind.ROWS
