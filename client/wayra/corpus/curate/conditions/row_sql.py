"""What a condition and a numeric expression share: being parsed, and evaluated on a batch.

The condition is the SQL of `--where`, and the expression is that of `--field`. DuckDB, in another
process, parses either into a `Plan`. Its *clauses* are the parts that a top-level `and` joins. Its
*operands* are the values that they read from a row, and each becomes a column with a name like
"§0".
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wayra.corpus.curate.conditions import columns, process
from wayra.corpus.curate.conditions.plan import Plan
from wayra.corpus.curate.readable import NamedInput, ReadableRows
from wayra.corpus.read.fields import ABSENT
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

_COLUMN_NAME = re.compile("\N{SECTION SIGN}[0-9]+")
_MAX_QUOTED_VALUES = 4


class RowSql:
    """The parsed SQL of an option, which can be evaluated on one batch of rows after another."""

    def __init__(self, sql: str, option: str, *, is_condition: bool) -> None:
        """Parse the SQL, and raise `InputError` unless it is one expression on one row."""
        try:
            sql.encode()
            self._plan: Plan = process.call("plan", sql, is_condition)
        except UnicodeError:
            raise InputError(f"{option} is not valid UTF-8") from None
        except process.QueryError as error:
            noun = "condition" if is_condition else "expression"
            raise InputError(printable(f"{option} is not a SQL {noun}: {error}")) from None
        except InputError as error:
            raise InputError(f"{option} {error}") from None
        self._option = option
        self.sql = sql
        operands = self._plan.operands.values()
        self.paths = tuple(dict.fromkeys(operand.keys for operand in operands if operand.keys))
        """The keys that lead to each field that the SQL reads, such as ("meta", "url")."""

    def _evaluate(
        self, rows: ReadableRows, source: NamedInput, indices: Array, results: Array
    ) -> None:
        """Fill in `results` at these indices of a batch."""
        if len(indices):
            batch_columns = columns.make_columns(self._plan, rows, source)
            batch = _Batch(self._option, self._plan, rows, source, batch_columns, results)
            batch.evaluate(range(len(self._plan.clauses)), indices)


@dataclass(frozen=True, slots=True)
class _Batch:
    """The evaluation of a plan on one batch, which fills in `results`."""

    option: str
    plan: Plan
    rows: ReadableRows
    source: NamedInput
    columns_by_name: dict[str, columns.Column]
    results: Array
    """For each row, an expression's value, or the index of a condition's first failed clause.

    That index is -1 while the row has failed none.
    """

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
                raise InputError(f"{self.source.label}: {self.option} {error}") from None

        # Fewer clauses read fewer columns, and so have fewer combinations of types.
        if len(clauses) > 1 and not 1 < len(parts) <= len(clauses):
            middle = len(clauses) // 2
            self.evaluate(clauses[:middle], indices)
            self.evaluate(clauses[middle:], indices[self.results[indices] < 0])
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
        if self.plan.is_condition:
            checks = map("WHEN ({}) IS NOT TRUE THEN {}".format, sql, clauses)
            selected = f"CASE {' '.join(checks)} ELSE -1 END"
        else:
            selected = f"coalesce(({sql[0]})::DOUBLE, 'NaN'::DOUBLE)"
        self.results[indices] = process.call("evaluate", selected, len(indices), arrays, casts)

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
            problem = f"the {'condition' if self.plan.is_condition else 'expression'} needs {error}"
        else:
            labels = {name: operand.label for name, operand in operands.items()}
            problem = _COLUMN_NAME.sub(lambda match: labels.get(match[0], match[0]), str(error))
        return InputError(printable(f"{self.option} fails on {location}: {problem}"))
