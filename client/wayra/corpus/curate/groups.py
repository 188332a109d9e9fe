"""Dividing rows into groups by their value of the `--by` field, which is called their tag.

A tag becomes a group's name in two steps. Its "spelling" is its text without letter case or outer
spaces. Spellings of one number, such as "2020" and "2020.0", then get the same name.
"""

import json
import unicodedata
from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wayra.corpus.curate.spelling import respell_number
from wayra.corpus.read import json_text
from wayra.corpus.read.fields import ABSENT
from wayra.protocol.errors import InputError

Indices: TypeAlias = NDArray[np.intp]

# Saved cut-offs hold the names of groups, so these two must not change.
DEFAULT_GROUP = "all"
"""Every row is in this group when there is no `--by`."""
_UNTAGGED_GROUP = "(none)"
"""A row is in this group when its `--by` field is absent, null, NaN or blank."""

MAX_GROUPS = 100_000


def group_rows(tags: list[Any], by_spelling: bool) -> tuple[dict[str, Indices], dict[str, str]]:
    """Return the indices of each group's rows, and the group of each spelling that occurs.

    With `by_spelling`, each spelling is a group of its own.
    """
    if set(map(type, tags)) != {str}:
        tags = list(map(_tag_as_text, tags))
    group_of_tag = {}
    group_of_spelling = {}
    for tag in set(tags):
        spelling = _spelling(tag)
        name = spelling if by_spelling else _group_name(spelling)
        group_of_tag[tag] = group_of_spelling[spelling] = name
    members = defaultdict(list)
    for index, tag in enumerate(tags):
        members[group_of_tag[tag]].append(index)
    return {name: np.array(indices) for name, indices in members.items()}, group_of_spelling


def check_group_count(group_count: int) -> None:
    """Refuse a `--by` field with too many values, since every group is held in memory."""
    if group_count > MAX_GROUPS:
        raise InputError(f"--by gives over {MAX_GROUPS:,} groups; name a field with fewer values")


def _tag_as_text(tag: Any) -> str:
    """Convert a value to text, so that the 1 of a Parquet shard and the "1" of a CSV one agree."""
    if tag is None or tag is ABSENT:
        return _UNTAGGED_GROUP
    if isinstance(tag, str):
        return tag
    try:
        return json_text.dumps(tag).decode().strip('"')
    except UnicodeError:  # it holds half a surrogate pair
        return json.dumps(tag, separators=(",", ":"))


def _spelling(tag: str) -> str:
    """Normalize a tag's text.

    A row tagged "ES" among rows tagged "es" would otherwise be alone in its group, and so would
    have that group's best score whatever its text.
    """
    return unicodedata.normalize("NFKC", tag).strip().lower() or _UNTAGGED_GROUP


def _group_name(spelling: str) -> str:
    if spelling == "null":  # which is also the JSON text of NaN
        return _UNTAGGED_GROUP
    return respell_number(spelling)
