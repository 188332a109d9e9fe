"""The expression of `--field`, which computes each row's score from its other fields.

`--field` is a field's name if the rows have such a field, and otherwise SQL. A text such as
"gpt2-loss" or "loss (mean)" could be either, so the first rows that are read decide.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from wayra.corpus.curate.conditions import columns
from wayra.corpus.curate.conditions.plan import Path
from wayra.corpus.curate.conditions.row_sql import RowSql
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import Field
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array

_OPTION = "--field"
_PLAIN_PATH = re.compile(r"[\w.]+")


def may_be_expression(text: str) -> bool:
    """Say whether `--field` is more than a path such as `meta.score`, which needs no SQL."""
    return not _PLAIN_PATH.fullmatch(text)


class _NumericSql(RowSql):
    """SQL whose value is a number."""

    def values(self, rows: ReadableRows, source: NamedInput, indices: Array) -> Array:
        """Return a number for each row. It is NaN outside `indices`, and if null or infinite."""
        values = np.full(len(rows), np.nan)
        self._evaluate(rows, source, indices, values)
        values[np.isinf(values)] = np.nan
        return values


@dataclass(frozen=True, slots=True, kw_only=True)
class _Operand(Field):
    """A field that the expression reads, and that is not needed if `name` is a field itself."""

    name: Field
    """The whole text of `--field`, taken as a field's name."""

    def split_path(self, names: Collection[str]) -> tuple[str, str] | None:
        """Find the whole text, or else this operand, among a file's top-level field names.

        The result is the name that matches and the rest of the path, or None if neither is there.
        """
        return self.name.split_path(names) or Field.split_path(self, names)

    def missing(self, where: str, names: Iterable[str]) -> InputError:
        """Return the error for an input that lacks this field, and say why it was looked for."""
        problem = Field.missing(self, where, names)
        return InputError(f"{problem}, which was read as SQL since it is no field's name")


class ScoreExpression:
    """A value of `--field` that is SQL, unless the rows have a field of that name."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.is_field_name: bool | None = None
        """Whether the rows have a field of this name. It is None until some have been read."""
        self._name = Field(text, _OPTION)
        self._sql: _NumericSql | InputError
        try:
            self._sql = _NumericSql(text, _OPTION, is_condition=False)
            self._paths = self._sql.paths
        except InputError as error:  # this matters only if the text is no field's name either
            self._sql = error
            self._paths = ()

    @property
    def field_paths(self) -> list[str]:
        """These are the fields that the SQL reads, such as "meta.score", from left to right."""
        return [".".join(path) for path in self._paths]

    @property
    def fields(self) -> list[Field]:
        """These are the fields for the files' readers, which suit both meanings of the text."""
        if isinstance(self._sql, InputError):
            return [_UnparsedName(self.text, _OPTION, error=self._sql)]
        operands = [_Operand(path[0], _OPTION, name=self._name) for path in self._paths]
        return [Field(self.text, _OPTION, required=False), *operands]

    def wanted_fields(self) -> dict[Field, Callable[[ReadableRows], bool]]:
        """Return the fields that some row must have, each with the test of a batch for it."""
        return {
            _Operand(".".join(path), _OPTION, name=self._name): partial(self._has_operand, path)
            for path in self._paths
        }

    def applies_to(self, rows: ReadableRows, source: NamedInput) -> bool:
        """Say whether a batch's scores are computed, and not read from a field of this name.

        Raises:
            InputError: The text is neither a name nor SQL, or only some inputs have the field.
        """
        if not rows or self.is_field_name:
            return False
        has_field = self._name.split_path(set(rows.names())) is not None and rows.has(self._name)
        if has_field and self.is_field_name is not None:
            raise InputError(
                f"{source.label} has a field named as --field is, but earlier rows had none, so "
                "it was read as SQL; put it in double quotes for the field, or in parentheses for "
                "the expression"
            )
        if not has_field and isinstance(self._sql, InputError):
            raise self.fields[0].missing(source.label, rows.names())
        self.is_field_name = has_field
        return not has_field

    def compute(self, rows: ReadableRows, source: NamedInput, indices: Array) -> Array:
        """Return a score for each row. It is NaN outside `indices`, and if null or infinite."""
        assert isinstance(self._sql, _NumericSql)
        return self._sql.values(rows, source, indices)

    def _has_operand(self, path: Path, rows: ReadableRows) -> bool:
        return bool(self.is_field_name) or columns.has_path(rows, path)


@dataclass(frozen=True, slots=True, kw_only=True)
class _UnparsedName(Field):
    """A text that is not valid SQL. If it is no field's name either, the error says both."""

    error: InputError

    def missing(self, where: str, names: Iterable[str]) -> InputError:
        """Return the error for an input that lacks this field, with the SQL error before it."""
        return InputError(f"{self.error}; and {Field.missing(self, where, names)}")
