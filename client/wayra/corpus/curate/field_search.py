"""Telling a mistyped field from one that only some rows have.

A row may lack a field of `--where`, `--by`, `--label` or an expression, and so may a whole batch or
file. Only a field that no row of any input has is an error, since it is then most likely mistyped.

The *expression* is a `--field` that may be SQL, or else a field's odd name. The first rows decide.
"""

from collections.abc import Callable, Iterable
from functools import partial

from wayra.corpus.curate.conditions import columns
from wayra.corpus.curate.conditions.expression import ScoreExpression
from wayra.corpus.curate.conditions.where import ConditionField, Where
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import Field


class FieldSearch:
    """Looks for some fields in one batch after another, until each has been found."""

    def __init__(
        self,
        fields: Iterable[Field],
        where: Where | None,
        expression: ScoreExpression | None = None,
    ) -> None:
        self._expression = expression
        # This has each field that is not yet found, with the function that looks for it in a batch.
        self._wanted: dict[Field, Callable[[ReadableRows], bool]] = {}
        for field in fields:
            self._wanted[field] = partial(_has_field, field=field)
        for path in where.paths if where else ():
            self._wanted[ConditionField(".".join(path))] = partial(columns.has_path, path=path)
        if expression:
            self._wanted |= expression.wanted_fields()
        self._first_batch: tuple[ReadableRows, NamedInput] | None = None

    @property
    def is_done(self) -> bool:
        """Whether every field has been found, and it is known whether `--field` is SQL."""
        is_undecided = self._expression is not None and self._expression.is_field_name is None
        return not (self._wanted or is_undecided)

    def add(self, rows: ReadableRows, source: NamedInput) -> None:
        """Look for the fields that have not been found yet in a batch."""
        if rows:
            if self._expression:  # the first rows of all should decide what `--field` is
                self._expression.applies_to(rows, source)
            self._wanted = {field: has for field, has in self._wanted.items() if not has(rows)}
            self._first_batch = self._first_batch or (rows, source)

    def finish(self) -> None:
        """Raise `InputError` if there were rows, and none of them had one of the fields."""
        if self._wanted and self._first_batch:
            rows, source = self._first_batch
            raise next(iter(self._wanted)).missing(source.label, rows.names())


def _has_field(rows: ReadableRows, field: Field) -> bool:
    return rows.has(field)
