"""The condition of `--where`, which `wayra filter`, `report` and `evaluate` apply to their rows.

It is SQL, such as "junk < 0.5 and lang = 'es'". Its *clauses* are the parts that a top-level `and`
joins. The base class, `RowSql`, parses it into `_plan`, and has DuckDB evaluate it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from wayra.corpus.curate.conditions import columns
from wayra.corpus.curate.conditions.plan import Use
from wayra.corpus.curate.conditions.row_sql import RowSql
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import Field, MissingFieldError
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable


@dataclass(frozen=True, slots=True)
class ConditionField(Field):
    """A field that the condition reads."""

    option: str = "--where"

    def missing(self, where: str, names: Iterable[str]) -> InputError:
        """Return the error for an input that lacks this field. SQL takes "es" for a field too."""
        general = Field.missing(self, where, names)
        assert isinstance(general, MissingFieldError)
        as_text = printable(self.path.replace("'", "''"))
        error = MissingFieldError(
            f"{general.problem}; correct the name in --where, or if you meant a text and not a "
            f"field, put it in single quotes: '{as_text}'"
        )
        error.problem = general.problem
        return error


class Where(RowSql):
    """A parsed condition, which can be evaluated on one batch of rows after another."""

    def __init__(self, sql: str) -> None:
        """Parse the condition, and raise `InputError` unless it is one expression on one row."""
        super().__init__(sql, "--where", is_condition=True)
        self.fields = tuple(dict.fromkeys(ConditionField(path[0]) for path in self.paths))
        """The top-level fields that hold the values which the condition reads."""

    @property
    def drop_reasons(self) -> list[str]:
        """These are the reasons, one for each clause, that are given to the rows which fail it."""
        return [f"not {clause.text}" for clause in self._plan.clauses]

    def methods(self, sources: Sequence[Source]) -> dict[str, int]:
        """Return the settings that keep a job from resuming with another meaning of the condition.

        A release has changed how four things are evaluated. For each that this condition uses, the
        job stores the version, 2. A job that was begun before the change lacks it, and is refused.
        """
        uses = {operand.use for operand in self._plan.operands.values()}
        is_affected = {
            "random()": Use.RANDOM in uses,
            "NaN": self._plan.may_meet_nan,
            "CSV equality": Use.EQUALITY in uses and any(map(columns.is_delimited, sources)),
            "order of texts": Use.ORDER in uses and not all(map(columns.is_delimited, sources)),
        }
        return {setting: 2 for setting, affected in is_affected.items() if affected}

    def first_failed_clause(self, rows: ReadableRows, source: NamedInput) -> Array:
        """Return for each row the index of the first clause that is not true, or -1 if all are."""
        failed_clause = np.full(len(rows), -1)
        self._evaluate(rows, source, np.arange(len(rows)), failed_clause)
        return failed_clause
