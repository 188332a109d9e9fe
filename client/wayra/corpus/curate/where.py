"""Evaluating `--where`, a SQL condition on a row's fields, such as "junk < 0.5 and lang = 'es'".

`wayra filter`, `report` and `evaluate` take this option. DuckDB parses and evaluates the condition,
with no access to files or the network. The condition is split at each top-level `and` into
clauses, so that a dropped row's reason can name the first clause that the row fails.
"""

import json
import re
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from wayra.corpus.curate import sql_tree, where_columns
from wayra.corpus.read.fields import Field
from wayra.corpus.read.rows import Rows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

_SANDBOX_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
    "lock_configuration": True,
}
_TEXT_FUNCTIONS_QUERY = (
    "SELECT function_name FROM duckdb_functions() WHERE list_contains(parameter_types, 'VARCHAR') "
    "OR function_name IN ('concat', '||', 'list_contains')"
)
_QUERY_PREFIX = "SELECT 1 WHERE "
"""DuckDB parses only whole statements, so a condition is put after this."""
_ROW_INDEX_COLUMN = "\N{SECTION SIGN} row"
"""This column tells which rows pass a clause. Its odd name keeps it apart from any real field."""
_LIKE_OPERATOR = re.compile(r"(?P<quoted>'[^']*')| (?P<negated>!?)~~(?P<any_case>\*?) ")
"""DuckDB prints `like` as `~~`. Quoted texts are matched too, so that they can be left alone."""


class Where:
    """A parsed condition, which can be evaluated on one batch of rows after another."""

    def __init__(self, sql: str) -> None:
        """Parse the condition, and raise `InputError` if it is not exactly one SQL expression."""
        self.sql = sql
        self._connection = duckdb.connect(config=_SANDBOX_CONFIG)
        self._condition = self._parse_condition(sql)
        self._clauses = self._split_clauses(self._condition)

        # SQL ignores letter case in names, so "ID" and "id" are one field.
        names = {name.casefold(): name for name in sql_tree.referenced_fields(self._condition)}
        # The error for a missing field ends in this hint, since "es" in double quotes is a field.
        option = "--where, where 'text' has single quotes"
        self.fields = tuple(Field(name, option) for name in names.values())
        """The top-level fields that the condition reads."""

    @property
    def drop_reasons(self) -> list[str]:
        """These are the reasons, one for each clause, that are given to the rows which fail it."""
        return [f"not {_LIKE_OPERATOR.sub(_spell_like, clause)}" for clause in self._clauses]

    def first_failed_clause(self, rows: Rows, source: Source) -> Array:
        """Return for each row the index of the first clause that is not true, or -1 if all are."""
        failed_clause = np.full(len(rows), -1)
        if not rows:
            return failed_clause
        columns = {field.path: self._read_column(rows, field, source) for field in self.fields}
        columns[_ROW_INDEX_COLUMN] = np.arange(len(rows))
        try:
            passing = self._connection.from_arrow(pa.table(columns))
            for index, clause in enumerate(self._clauses):
                # A clause sees only the rows that passed those before it, which can so guard it.
                passing = passing.filter(clause)
                (passing_rows,) = passing.project(f'"{_ROW_INDEX_COLUMN}"').fetchnumpy().values()
                fails_first_here = failed_clause < 0
                fails_first_here[passing_rows] = False
                failed_clause[fails_first_here] = index
        except duckdb.Error as error:
            first_line = str(error).partition("\n")[0]
            raise InputError(printable(f"--where fails on {source.label}: {first_line}")) from None
        return failed_clause

    def _parse_condition(self, sql: str) -> sql_tree.Expression:
        """Return the condition's syntax tree."""
        tree = self._parse(f"{_QUERY_PREFIX}{sql}\n")  # the newline ends a trailing SQL comment
        if tree["error"]:
            raise InputError(printable(f"--where is not a SQL condition: {tree['error_message']}"))
        query = tree["statements"][0]["node"]
        condition: sql_tree.Expression = query.get("where_clause")
        # Without its condition the query must be a bare SELECT. Anything more, such as an ORDER BY
        # or a second statement, came from the user's text.
        query["where_clause"] = None
        if sql_tree.without_locations(tree) != sql_tree.without_locations(self._parse("SELECT 1")):
            raise InputError("--where takes one condition, such as \"junk < 0.5 and lang = 'es'\"")
        return condition

    def _split_clauses(self, condition: sql_tree.Expression) -> list[str]:
        """Return the SQL of each expression that the condition's top-level `and` joins."""
        is_conjunction = condition["type"] == "CONJUNCTION_AND"
        expressions = condition["children"] if is_conjunction else [condition]
        tree = self._parse("SELECT 1")
        clauses = []
        for expression in expressions:
            tree["statements"][0]["node"]["where_clause"] = expression
            statement = self._call("json_deserialize_sql", json.dumps(tree))
            clauses.append(statement.removeprefix(_QUERY_PREFIX))
        return clauses

    def _read_column(self, rows: Rows, field: Field, source: Source) -> Any:
        """Return one field of a batch as an Arrow column, in the type that the condition needs."""
        try:
            if source.format.kind in ("csv", "tsv"):
                as_text = field.path.casefold() not in self._non_text_fields
                return where_columns.from_csv(rows, field, as_text=as_text)
            return where_columns.from_typed(rows, field)
        except ValueError as error:
            location = f"{source.label}, from {rows.unit} {rows.row_numbers[0]}"
            raise InputError(printable(f'{location}: "{field.path}" has {error}')) from None

    @cached_property
    def _non_text_fields(self) -> set[str]:
        """CSV holds only text, so the condition's use of a field says whether to convert it."""
        text_functions = self._connection.execute(_TEXT_FUNCTIONS_QUERY).fetchall()
        return sql_tree.non_text_fields(self._condition, {name for (name,) in text_functions})

    def _parse(self, statement: str) -> Any:
        """Return a statement's syntax tree, as nested dicts and lists."""
        return json.loads(self._call("json_serialize_sql", statement))

    def _call(self, function: str, argument: str) -> str:
        """Call a SQL function that takes one text and returns one."""
        result = self._connection.execute(f"SELECT {function}(?)", [argument]).fetchall()
        return str(result[0][0])


def _spell_like(match: re.Match[str]) -> str:
    """Turn a match of `_LIKE_OPERATOR` back into the keywords that a user would have written."""
    if match["quoted"]:
        return match["quoted"]
    keyword = "ILIKE" if match["any_case"] else "LIKE"
    return f" NOT {keyword} " if match["negated"] else f" {keyword} "
