"""`--where`: a SQL condition on a row's fields, which DuckDB evaluates with no access outside."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wayra.corpus.io.fields import ABSENT, Field
from wayra.corpus.io.rows import Rows, TableRows
from wayra.corpus.io.sources import Source
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array
from wayra.text.terminal import printable

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
    "lock_configuration": True,
}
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
        if _without_places(tree) != _without_places(plain):
            raise InputError("--where takes one condition, such as \"junk < 0.5 and lang = 'es'\"")
        self.parts = []
        """Those that `and` joins. A dropped row's reason is the first that it fails."""
        for part in (
            condition["children"] if condition["type"] == "CONJUNCTION_AND" else [condition]
        ):
            query["where_clause"] = part
            sql = self._call("json_deserialize_sql", json.dumps(tree), str)
            self.parts.append(sql.removeprefix("SELECT 1 WHERE "))
        names = {name.casefold(): name for name in _columns(condition)}
        self.fields = tuple(
            Field(name, "--where, where 'text' has single quotes") for name in names.values()
        )

    def failures(self, rows: Rows, source: Source) -> Array:
        """For each row, the number of the first part that is not true of it, or -1."""
        failed = np.full(len(rows), -1)
        if not rows:
            return failed
        columns = {field.path: _column(rows, field, source) for field in self.fields}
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

    def _call(self, function: str, argument: str, parse: Any) -> Any:
        return parse(self._duckdb.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])


def _columns(node: Any, bound: frozenset[str] = frozenset()) -> Iterator[str]:
    """The fields that a condition names. `bound` are the parameters of lambdas around it."""
    if isinstance(node, list):
        for each in node:
            yield from _columns(each, bound)
    elif isinstance(node, dict):
        if node.get("class") == "COLUMN_REF":
            yield from {node["column_names"][0]} - bound
        elif node.get("class") == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            yield from _columns(node["expr"], bound.union(_columns(node["lhs"])))
        else:
            yield from _columns(list(node.values()), bound)


def _without_places(node: Any) -> Any:
    if isinstance(node, dict):
        return {k: _without_places(v) for k, v in node.items() if "query_location" not in k}
    return list(map(_without_places, node)) if isinstance(node, list) else node


def _column(rows: Rows, field: Field, source: Source) -> Any:
    if source.format.kind in ("csv", "tsv"):
        return _typed_cells(pa.array([cell or None for cell in _values(rows, field)], pa.string()))
    if (
        isinstance(rows, TableRows)
        and (found := field.start(rows.data.column_names))
        and not found[1]
    ):
        return rows.data[found[0]]
    try:
        return pa.array(_values(rows, field))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        where = f"{source.label}, from {rows.unit} {rows.places[0]}"
        raise InputError(
            printable(f'{where}: "{field.path}" has values of several types ({error})')
        ) from None


def _values(rows: Rows, field: Field) -> list[Any]:
    return [None if value is ABSENT else value for value in rows.values(field)]


def _typed_cells(cells: pa.Array) -> pa.Array:
    """CSV holds only text, so a column whose cells all read as numbers or booleans is those."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            return pc.utf8_trim_whitespace(cells).cast(kind)
    return cells
