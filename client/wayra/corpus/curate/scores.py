"""Reading the score, the token count and the group of each row in a scored corpus.

`wayra filter`, `report` and `evaluate` share three options, which a `ScoreReader` applies to one
batch of rows at a time:

- `--field` names the score. It may be any numeric field.
- `--by` names a field whose values divide the rows into groups, such as languages. Scores are
  ranked only within a group.
- `--where` is a SQL condition. A row that fails it is treated as having no score.

A `Field` is a path into a row, such as `meta.lang`, together with the option that named it.
`rows.values(field)` gives one value for each row, which is `ABSENT` if the row lacks the field.
"""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wayra.corpus.read import json_text
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.terminal import printable

if TYPE_CHECKING:  # DuckDB is slow to import
    from wayra.corpus.curate.where import Where

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]

# Saved cut-offs hold the names of groups, so these two must not change.
_DEFAULT_GROUP = "all"
"""Every row is in this group when there is no `--by`."""
_UNTAGGED_GROUP = "(none)"
"""A row is in this group when its `--by` field is absent, null or blank."""

_MAX_GROUPS = 100_000
_PLAIN_NUMBER_TYPES = {float, int, type(None)}


@dataclass(frozen=True, slots=True)
class BatchScores:
    """The scores of one batch of rows. Each array has one entry for each row."""

    values: Floats
    """The score, or NaN if the row has none or fails `--where`."""
    tokens: Floats
    """The token count, or 0 if the row has none."""
    failed_clause: Indices
    """The index of the first `and` clause of `--where` that the row fails, or -1 if it passes."""
    groups: dict[str, Indices]
    """The indices of each group's rows, by the group's name."""


@dataclass(frozen=True, slots=True)
class ScoreReader:
    """Extracts `BatchScores` from rows, as `--field`, `--by` and `--where` ask."""

    score_field: Field | None
    """This is None for a filter that has only a condition, and so needs no score."""
    group_field: Field | None
    where: "Where | None" = None

    def sibling_field(self, name: str) -> Field:
        """Return an optional field that was written together with the score.

        Such a field has the same `--prefix`: `small_perplexity` goes with `small_n_tokens`.
        """
        path = self.score_field.path if self.score_field else ""
        prefixes = [path.removesuffix(measure) for measure in MEASURES if path.endswith(measure)]
        # "unrepeated_perplexity" also ends in "perplexity", so the shortest prefix is the true one.
        prefix = min(prefixes, key=len, default="")
        return Field(prefix + name, "", required=False)

    @property
    def tokens_field(self) -> Field:
        return self.sibling_field("n_tokens")

    @property
    def fields(self) -> tuple[Field, ...]:
        """These are all the fields that `read` looks at, so a file's reader may skip the others."""
        fields = [self.score_field, self.tokens_field, self.group_field]
        if self.where:
            fields.extend(self.where.fields)
        return tuple(field for field in fields if field is not None)

    def read(self, rows: Rows, source: Source) -> BatchScores:
        """Return a batch's scores. A malformed row, or a score that is no number, is an error."""
        if rows.faults:
            row_number, fault = next(iter(rows.faults.items()))
            raise InputError(f"{source.label}, {rows.unit} {row_number}: {fault.reason}")

        if self.where:
            failed_clause = self.where.first_failed_clause(rows, source)
        else:
            failed_clause = np.full(len(rows), -1)

        if self.score_field:
            values = _read_numbers(rows, self.score_field, source)
            values[failed_clause >= 0] = np.nan
        else:
            values = np.full(len(rows), np.nan)
        tokens = np.nan_to_num(_read_numbers(rows, self.tokens_field, source))

        if self.group_field:
            groups = _group_rows(rows.values(self.group_field))
        else:
            groups = {_DEFAULT_GROUP: np.arange(len(rows))}
        return BatchScores(values, tokens, failed_clause, groups)


def check_group_count(group_count: int) -> None:
    """Refuse a `--by` field with too many values, since every group is held in memory."""
    if group_count > _MAX_GROUPS:
        raise InputError(f"--by gives over {_MAX_GROUPS:,} groups; name a field with fewer values")


def _read_numbers(rows: Rows, field: Field, source: Source) -> Floats:
    """Return a field's values as floats, with NaN for those that are null, empty or infinite."""
    values = rows.values(field)
    # For speed, the loop is skipped when numpy can convert every value as it is.
    if not set(map(type, values)) <= _PLAIN_NUMBER_TYPES:
        for index, value in enumerate(values):
            if value is ABSENT and field.required:
                row = rows.pick(slice(index, index + 1))
                raise field.missing(f"{row_location(rows, index, source)},", row.names())
            try:
                values[index] = None if value in (None, ABSENT, "") else float(value)
            except (TypeError, ValueError):
                location = row_location(rows, index, source)
                problem = f'"{field.path}" is {value!r:.40}, not a number like 1234.5'
                raise InputError(printable(f"{location}: {problem}")) from None
    numbers = np.array(values, np.float64)
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def row_location(rows: Rows, index: int, source: Source) -> str:
    """Say where a row of a batch is, for an error message: "a.jsonl, line 12"."""
    return f"{source.label}, {rows.unit} {rows.row_numbers[index]}"


def _group_rows(tags: list[Any]) -> dict[str, Indices]:
    """Return the indices of each group's rows, given each row's value of the `--by` field."""
    if set(map(type, tags)) != {str}:
        tags = list(map(_tag_as_text, tags))
    group_of_tag = {tag: _group_name(tag) for tag in set(tags)}
    members = defaultdict(list)
    for index, tag in enumerate(tags):
        members[group_of_tag[tag]].append(index)
    return {name: np.array(indices) for name, indices in members.items()}


def _tag_as_text(tag: Any) -> str:
    """Convert a value to text, so that the 1 of a Parquet shard and the "1" of a CSV one agree."""
    if tag is None or tag is ABSENT:
        return _UNTAGGED_GROUP
    if isinstance(tag, str):
        return tag
    return json_text.dumps(tag).decode().strip('"')


def _group_name(tag: str) -> str:
    """Normalize a tag's spelling.

    A row tagged "ES" among rows tagged "es" would otherwise be alone in its group, and so would
    have that group's best score whatever its text.
    """
    return unicodedata.normalize("NFKC", tag).strip().lower() or _UNTAGGED_GROUP
