"""Reading the score, the token count and the group of each row in a scored corpus.

`wayra filter`, `report` and `evaluate` share three options, which a `ScoreReader` applies to one
batch of rows at a time:

- `--field` is the score. It may be any numeric field, or a SQL expression of several.
- `--by` names a field whose values divide the rows into groups, such as languages. Scores are
  ranked only within a group.
- `--where` is a SQL condition. A row that fails it is treated as having no score.

A `Field` is a path into a row, such as `meta.lang`, together with the option that named it.
`rows.values(field)` gives one value for each row, which is `ABSENT` if the row lacks the field.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from wayra.corpus.curate.conditions.columns import is_delimited
from wayra.corpus.curate.conditions.expression import ScoreExpression, may_be_expression
from wayra.corpus.curate.conditions.where import Where
from wayra.corpus.curate.field_search import FieldSearch
from wayra.corpus.curate.groups import DEFAULT_GROUP, Indices, group_rows
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.sources import Source
from wayra.protocol import MEASURES
from wayra.protocol.errors import InputError
from wayra.terminal import printable

Floats: TypeAlias = NDArray[np.float64]

_PLAIN_NUMBER_TYPES = {float, int, type(None)}
_MAX_TOKENS = 1e12
"""No row has this many tokens. A larger count would overflow the sums, and is taken as unknown."""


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
    spellings: dict[str, str]
    """The name of the group that each spelling of the `--by` field in this batch belongs to."""


@dataclass(frozen=True, slots=True)
class ScoreReader:
    """Extracts `BatchScores` from rows, as `--field`, `--by` and `--where` ask."""

    score_field: Field | None
    """This is None for a filter that has only a condition, and so needs no score."""
    group_field: Field | None
    where: Where | None = None
    groups_by_spelling: bool = False
    """Whether "2020" and "2020.0" are two groups, as some saved cut-offs have them."""
    expression: ScoreExpression | None = None
    """This computes the score if the rows turn out to have no field of that name."""
    count_field: Field | None = None
    """The field of `--count-field`, which takes the place of the token count."""

    @classmethod
    def from_options(cls, field: str | None, by: str | None, where: str | None) -> Self:
        """Build the reader for the values of `--field`, `--by` and `--where`."""
        return cls(
            score_field=None if field is None else Field(field, "--field"),
            group_field=None if by is None else Field(by, "--by"),
            where=None if where is None else Where(where),
            expression=ScoreExpression(field) if field and may_be_expression(field) else None,
        )

    def sibling_field(self, name: str) -> Field:
        """Return an optional field that was written together with the score.

        Such a field has the same `--prefix`: `small_perplexity` goes with `small_n_tokens`. For an
        expression, the first score that it reads decides.
        """
        if self.expression and not self.expression.is_field_name:
            return _sibling_of(self.expression.field_paths, name)
        return _sibling_of([self.score_field.path] if self.score_field else [], name)

    @property
    def tokens_field(self) -> Field:
        """The field that is read as each row's token count: `--count-field`, or else `n_tokens`."""
        return self.count_field or self.sibling_field("n_tokens")

    def fields(self, sources: Sequence[Source], *others: Field) -> tuple[Field, ...]:
        """Return the fields for the files' readers: those that `read` looks at, and `others`.

        A reader refuses a file whose first rows lack a required field. Any row may lack all but the
        score, so the rest are left to `field_search`, except where they help to find a CSV header.
        """
        fields = [self.tokens_field, self.group_field, *(self.where.fields if self.where else ())]
        score_fields = [self.score_field] if self.score_field else []
        if self.expression:
            score_fields = []
            fields += [*self.expression.fields, _sibling_of([self.expression.text], "n_tokens")]
        sparse_fields = [field for field in (*fields, *others) if field is not None]
        if not all(map(is_delimited, sources)):
            sparse_fields = [replace(field, required=False) for field in sparse_fields]
        return (*score_fields, *sparse_fields)

    def paths(self, known_names: Collection[str] = ()) -> list[str]:
        """Name the fields that decide a row's fate: those of `--field`, `--by` and `--where`.

        Until rows have been read, a `--field` that may be SQL is taken for a field's name only if
        it is one of `known_names`.
        """
        paths = [self.score_field.path] if self.score_field else []
        expression = self.expression
        if expression and not (expression.is_field_name or expression.text in known_names):
            paths = expression.field_paths or paths
        if self.group_field:
            paths.append(self.group_field.path)
        if self.where:
            paths += [".".join(path) for path in self.where.paths]
        return list(dict.fromkeys(paths))

    def field_search(self, *others: Field) -> FieldSearch:
        """Begin a search for `others`, and the fields of `--by`, `--where` and an expression.

        The caller shows it each batch. At the end it raises if no row had one of those fields.
        """
        fields = [self.group_field, *others] if self.group_field else list(others)
        return FieldSearch(fields, self.where, self.expression)

    def read(self, rows: ReadableRows, source: NamedInput) -> BatchScores:
        """Return a batch's scores. A malformed row, or a score that is no number, is an error."""
        if rows.faults:
            row_number, fault = next(iter(rows.faults.items()))
            raise InputError(f"{source.label}, {rows.unit} {row_number}: {fault.reason}")

        if self.where:
            failed_clause = self.where.first_failed_clause(rows, source)
        else:
            failed_clause = np.full(len(rows), -1)

        if self.expression and self.expression.applies_to(rows, source):
            values = self.expression.compute(rows, source, np.flatnonzero(failed_clause < 0))
        elif self.score_field:
            values = read_numbers(rows, self.score_field, source)
            values[failed_clause >= 0] = np.nan
        else:
            values = np.full(len(rows), np.nan)
        tokens = np.nan_to_num(read_numbers(rows, self.tokens_field, source))
        tokens[np.abs(tokens) > _MAX_TOKENS] = 0

        if self.group_field:
            groups, spellings = group_rows(rows.values(self.group_field), self.groups_by_spelling)
        else:
            groups, spellings = {DEFAULT_GROUP: np.arange(len(rows))}, {}
        return BatchScores(values, tokens, failed_clause, groups, spellings)


def _sibling_of(paths: Sequence[str], name: str) -> Field:
    """Return the field `name`, with the prefix of the first path that ends in a measure.

    A measure is one of Wayra's own scores, such as "perplexity" or "bits_per_byte".
    """
    for path in paths:
        prefixes = [path.removesuffix(measure) for measure in MEASURES if path.endswith(measure)]
        if prefixes:
            # "unrepeated_perplexity" also ends in "perplexity", so the shortest is the true one.
            return Field(min(prefixes, key=len) + name, "", required=False)
    return Field(name, "", required=False)


def read_numbers(rows: ReadableRows, field: Field, source: NamedInput) -> Floats:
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
            except OverflowError:
                values[index] = None
            except (TypeError, ValueError):
                location = row_location(rows, index, source)
                problem = f'"{field.path}" is {value!r:.40}, not a number like 1234.5'
                raise InputError(printable(f"{location}: {problem}")) from None
    try:
        numbers = np.array(values, np.float64)
    except OverflowError:  # by way of text, too large an integer is infinite
        numbers = np.array([value and float(str(value)) for value in values], np.float64)
    numbers[np.isinf(numbers)] = np.nan
    return numbers


def row_location(rows: ReadableRows, index: int, source: NamedInput) -> str:
    """Say where a row of a batch is, for an error message: "a.jsonl, line 12"."""
    return f"{source.label}, {rows.unit} {rows.row_numbers[index]}"
