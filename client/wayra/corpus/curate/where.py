"""`--where`: a SQL condition on a row's fields, which DuckDB evaluates with no access outside."""

import json
import re
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayra.corpus.curate import syntax
from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows, TableRows
from wayra.corpus.read.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.terminal import printable

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
    "lock_configuration": True,
}
_FUNCTIONS_OF_TEXT = (
    "SELECT function_name FROM duckdb_functions() WHERE list_contains(parameter_types, 'VARCHAR') "
    "OR function_name IN ('concat', '||', 'list_contains')"
)
_LIKE = re.compile(r"'[^']*'| (!?)~~(\*?) ")
_ROW = "\N{SECTION SIGN} row"


class Where:
    def __init__(self, text: str) -> None:
        self.text, self._duckdb = text, duckdb.connect(config=_SANDBOX)
        tree = self._call("json_serialize_sql", f"SELECT 1 WHERE {text}\n", json.loads)
        plain = self._call("json_serialize_sql", "SELECT 1", json.loads)
        if tree["error"]:
            raise InputError(printable(f"--where is not a SQL condition: {tree['error_message']}"))
        query = tree["statements"][0]["node"]
        condition, query["where_clause"] = query.get("where_clause"), None
        if syntax.without_places(tree) != syntax.without_places(plain):
            raise InputError("--where takes one condition, such as \"junk < 0.5 and lang = 'es'\"")
        self._condition, self.parts = condition, []
        """The parts that `and` joins. A dropped row's reason is the first that it fails."""
        for part in (
            condition["children"] if condition["type"] == "CONJUNCTION_AND" else [condition]
        ):
            query["where_clause"] = part
            sql = self._call("json_deserialize_sql", json.dumps(tree), str)
            self.parts.append(sql.removeprefix("SELECT 1 WHERE "))
        names = {name.casefold(): name for name in syntax.columns(condition)}
        self.fields = tuple(
            Field(name, "--where, where 'text' has single quotes") for name in names.values()
        )

    def failures(self, rows: Rows, source: Source) -> Array:
        """For each row, the number of the first part that is not true of it, or -1."""
        failed = np.full(len(rows), -1)
        if not rows:
            return failed
        columns = {field.path: self._typed(rows, field, source) for field in self.fields}
        try:
            table = self._duckdb.from_arrow(pa.table(columns | {_ROW: np.arange(len(rows))}))
            for number, part in enumerate(self.parts):
                table = table.filter(part)  # so that an earlier part guards a later one
                (passing,) = table.project(f'"{_ROW}"').fetchnumpy().values()
                fails = failed < 0
                fails[passing] = False
                failed[fails] = number
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise InputError(printable(f"--where fails on {source.label}: {reason}")) from None
        return failed

    @property
    def reasons(self) -> list[str]:
        """DuckDB writes `like` as an operator."""
        return [f"not {_LIKE.sub(_like, part)}" for part in self.parts]

    @cached_property
    def _read_as_numbers(self) -> set[str]:
        """CSV holds only text, so the condition says which fields are not."""
        of_text = {name for (name,) in self._duckdb.execute(_FUNCTIONS_OF_TEXT).fetchall()}
        whole = {"class": "CONJUNCTION", "type": "", "children": [self._condition]}
        return set(syntax.read_as_numbers(whole, of_text))

    def _typed(self, rows: Rows, field: Field, source: Source) -> Any:
        try:
            if source.format.kind in ("csv", "tsv"):
                column = pa.array([cell or None for cell in _values(rows, field)], pa.string())
                if field.path.casefold() in self._read_as_numbers:
                    column = _numbers(column)
            else:
                column = _column(rows, field)
        except ValueError as error:
            where = f"{source.label}, from {rows.unit} {rows.row_numbers[0]}"
            raise InputError(printable(f'{where}: "{field.path}" has {error}')) from None
        # To DuckDB, NaN is greater than every number.
        is_float = column.type in (pa.float32(), pa.float64())
        return pc.if_else(pc.is_nan(column), None, column) if is_float else column

    def _call(self, function: str, argument: str, parse: Any) -> Any:
        return parse(self._duckdb.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


def _like(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    return f" {'NOT ' * bool(found[1])}{'I' * bool(found[2])}LIKE "


def _column(rows: Rows, field: Field) -> Any:
    if (
        isinstance(rows, TableRows)
        and (found := field.start(rows.data.column_names))
        and not found[1]
    ):
        return rows.data[found[0]]
    try:
        return pa.array(_values(rows, field))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise ValueError(f"values of several types ({error})") from None


def _values(rows: Rows, field: Field) -> list[Any]:
    return [None if value is ABSENT else value for value in rows.values(field)]


def _numbers(cells: pa.Array) -> pa.Array:
    """Or true and false."""
    cells, failures = pc.utf8_trim_whitespace(cells), []
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid as error:
            failures.append(error)
    raise ValueError(f"a cell that is no number, which --where takes it for ({failures[1]})")
