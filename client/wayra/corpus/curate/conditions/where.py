"""The condition of `--where`, which `wayra filter`, `report` and `evaluate` apply to their rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wayra.corpus.curate.conditions import columns, process
from wayra.corpus.curate.conditions.plan import Plan, Use
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

OPTION = "--where, where 'text' has single quotes"
"""The error for a missing field ends in this hint, since "es" in double quotes is a field."""

_COLUMN_NAME = re.compile("\N{SECTION SIGN}[0-9]+")
_MAX_QUOTED_VALUES = 4


class Where:
    """A parsed condition, which can be evaluated on one batch of rows after another."""

    def __init__(self, sql: str) -> None:
        """Parse the condition, and raise `InputError` unless it is one expression on one row."""
        try:
            sql.encode()
            self._plan: Plan = process.call("plan", sql)
        except UnicodeError:
            raise InputError("--where is not valid UTF-8") from None
        except process.QueryError as error:
            raise InputError(printable(f"--where is not a SQL condition: {error}")) from None
        self.sql = sql
        operands = self._plan.operands.values()
        self.paths = tuple(dict.fromkeys(operand.keys for operand in operands if operand.keys))
        """The keys that lead to each field that the condition reads, such as ("meta", "url")."""
        self.fields = tuple(dict.fromkeys(Field(path[0], OPTION) for path in self.paths))
        """The top-level fields that hold those."""

    @property
    def drop_reasons(self) -> list[str]:
        """These are the reasons, one for each clause, that are given to the rows which fail it."""
        return [f"not {clause.text}" for clause in self._plan.clauses]

    def methods(self, sources: Sequence[Source]) -> dict[str, int]:
        """Return the settings of `write/methods.py` for the changes that affect this condition."""
        uses = {operand.use for operand in self._plan.operands.values()}
        is_affected = {
            "random()": Use.RANDOM in uses,
            "NaN": self._plan.may_meet_nan,
            "CSV equality": Use.EQUALITY in uses and any(map(columns.is_delimited, sources)),
        }
        return {setting: 2 for setting, affected in is_affected.items() if affected}

    def first_failed_clause(self, rows: Rows, source: Source) -> Array:
        """Return for each row the index of the first clause that is not true, or -1 if all are."""
        failed_clause = np.full(len(rows), -1)
        if rows:
            batch_columns = columns.make_columns(self._plan, rows, source)
            batch = _Batch(self._plan, rows, source, batch_columns, failed_clause)
            batch.evaluate(range(len(self._plan.clauses)), np.arange(len(rows)))
        return failed_clause


@dataclass(frozen=True, slots=True)
class _Batch:
    """The evaluation of a condition on one batch, which fills in `failed_clause`."""

    plan: Plan
    rows: Rows
    source: Source
    columns_by_name: dict[str, columns.Column]
    failed_clause: Array

    def evaluate(self, clauses: range, indices: Array) -> None:
        """Evaluate some clauses on the rows at `indices`, in as few queries as their types allow.

        One query usually does it all. If that fails, the work is divided, until either every part
        succeeds or one clause fails on one row by itself. So a clause can guard those after it,
        and a row's result does not depend on the rows beside it.
        """
        if len(indices) == 0:
            return
        names = sorted(set().union(*(self.plan.clauses[index].columns for index in clauses)))
        parts = self._split_by_type(names, indices)
        if len(parts) == 1:
            try:
                self._query(clauses, names, indices)
                return
            except (process.QueryError, columns.UnreadableError) as error:
                if len(clauses) == len(indices) == 1:
                    raise self._explain(error, names, indices[0]) from None
            except InputError as error:
                raise InputError(f"{self.source.label}: {error}") from None

        # Fewer clauses read fewer columns, and so have fewer combinations of types.
        if len(clauses) > 1 and not 1 < len(parts) <= len(clauses):
            middle = len(clauses) // 2
            self.evaluate(clauses[:middle], indices)
            self.evaluate(clauses[middle:], indices[self.failed_clause[indices] < 0])
            return
        if len(parts) == 1:
            parts = np.array_split(indices, 2)
        for part in parts:
            self.evaluate(clauses, part)

    def _split_by_type(self, names: list[str], indices: Array) -> list[Array]:
        """Divide rows into parts, within which each of the named columns has one type."""
        types = [self.columns_by_name[name].types(indices) for name in names]
        mixed_types = [codes for codes in types if codes is not None]
        if not mixed_types:
            return [indices]
        _, part_numbers = np.unique(np.stack(mixed_types, axis=1), axis=0, return_inverse=True)
        part_numbers = part_numbers.ravel()
        return [indices[part_numbers == number] for number in range(part_numbers.max() + 1)]

    def _query(self, clauses: range, names: list[str], indices: Array) -> None:
        arrays = {}
        casts = {}
        for name in names:
            arrays[name], sql_type = self.columns_by_name[name].take(indices)
            if sql_type:
                casts[name] = sql_type
        sql = [self.plan.clauses[index].sql for index in clauses]
        failed = process.call("evaluate", sql, len(indices), arrays, casts)
        self.failed_clause[indices] = np.where(failed < 0, -1, failed + clauses.start)

    def _explain(self, error: Exception, names: list[str], index: int) -> InputError:
        """Word the error of one row, with its place and the values that the clause read."""
        row = self.rows.pick(slice(index, index + 1))
        operands = self.plan.operands
        values = {}
        for operand in (operands[name] for name in names if operands[name].keys):
            column = columns.read_path(row, operand.path)
            value = str(column[0]) if isinstance(column, pa.Array) else column[0]
            values[operand.label] = "missing" if value is ABSENT else f"{value!r:.40}"
        facts = [f"{label} is {value}" for label, value in values.items()][:_MAX_QUOTED_VALUES]
        location = f"{self.source.label}, {row.unit} {row.row_numbers[0]}"
        if facts:
            location += f", where {' and '.join(facts)}"
        if isinstance(error, columns.UnreadableError):
            problem = f"the condition needs {error}"
        else:
            labels = {name: operand.label for name, operand in operands.items()}
            problem = _COLUMN_NAME.sub(lambda match: labels.get(match[0], match[0]), str(error))
        return InputError(printable(f"--where fails on {location}: {problem}"))
