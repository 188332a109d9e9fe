"""Turning the text of a condition into a `Plan`.

The condition is split at each top-level `and` into clauses, so that a dropped row's reason can
name the first clause that the row fails. Each field in a clause is then replaced by a column that
holds only the value which is read: for `meta.url`, DuckDB never sees the rest of `meta`.

The condition is the SQL of `--where`. The numeric expression of `--field` is planned likewise, as a
single clause. An `Operand` is a field's path with its `Use`, which says how the SQL uses the value
(as a number, say), and so how a text in that field must be converted.
"""

import json
import re
import uuid
from functools import cached_property
from itertools import count
from typing import Any

import duckdb

from wayra.corpus.curate.conditions import purity, sql_tree
from wayra.corpus.curate.conditions.plan import Clause, Operand, Plan, Use
from wayra.corpus.curate.conditions.process import QueryError
from wayra.corpus.curate.conditions.sql_tree import Expression
from wayra.protocol.errors import InputError

_QUERY_PREFIX = "SELECT 1 WHERE "
"""DuckDB parses only whole statements, so a condition is put after this."""
_MAX_PRINTED_DEPTH = 100
_SEPARABLE_CLASSES = ("CASE", "CAST", "COMPARISON", "CONJUNCTION", "FUNCTION", "OPERATOR")
_FUNCTIONS_QUERY = """
    SELECT function_name,
           bool_or(list_contains(parameter_types, 'VARCHAR')),
           bool_or(stability = 'VOLATILE'),
           bool_and(function_type IN ('aggregate', 'window'))
    FROM duckdb_functions() GROUP BY function_name
"""
_NAN_TO_NULL = (
    "list_transform([value], lambda number: "
    "CASE WHEN number::VARCHAR IN ('nan', '-nan') THEN NULL ELSE number END)[1]"
)
"""This suits a value of any type, and the lambda saves computing the value twice."""
_LIKE_OPERATOR = re.compile(r"(?P<quoted>'[^']*')| (?P<negated>!?)~~(?P<any_case>\*?) ")
"""DuckDB prints `like` as `~~`. Quoted texts are matched too, so that they can be left alone."""


class Parser:
    """Converts between SQL and syntax trees, and knows what kind each SQL function is of."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        functions = connection.execute(_FUNCTIONS_QUERY).fetchall()
        self.text_functions = {name for name, takes_text, _, _ in functions if takes_text}
        self.text_functions |= {"concat", "||", "list_contains"}
        # `random` is replaced by a column, and `error` does the same in every call.
        self.volatile_functions = {name for name, _, is_volatile, _ in functions if is_volatile}
        self.volatile_functions -= {"random", "error"}
        self.aggregate_functions = {name for name, _, _, is_aggregate in functions if is_aggregate}

    def parse(self, sql: str) -> Expression:
        """Return the syntax tree of `sql`, and raise `QueryError` unless it is one expression."""
        # The newline ends a trailing SQL comment.
        tree = json.loads(self._call("json_serialize_sql", f"{_QUERY_PREFIX}{sql}\n"))
        if tree["error"]:
            raise QueryError(tree["error_message"])
        query = tree["statements"][0]["node"]
        condition: Expression = query.get("where_clause")
        # Without its condition the query must be a bare SELECT. Anything more, such as an ORDER BY
        # or a second statement, came from the user's text.
        query["where_clause"] = None
        bare_select = json.loads(self._bare_select)
        if sql_tree.without_locations(tree) != sql_tree.without_locations(bare_select):
            raise QueryError("it must be just one, with nothing after it")
        return condition

    def unparse(self, expression: Expression) -> str:
        """Return the SQL of a syntax tree.

        DuckDB refuses a deep tree, such as that of a long sum, so its deep parts are printed apart.
        """
        deep_parts: dict[str, Expression] = {}
        tree = json.loads(self._bare_select)
        tree["statements"][0]["node"]["where_clause"] = self._cut(expression, 0, deep_parts)
        sql = self._call("json_deserialize_sql", json.dumps(tree)).removeprefix(_QUERY_PREFIX)
        for name, part in deep_parts.items():
            sql = sql.replace(name, f"({self.unparse(part)})")
        return sql

    def column(self, name: str) -> Expression:
        """Return the syntax tree that reads a column."""
        return self._any_column | {"column_names": [name]}

    def _cut(self, node: Any, depth: int, deep_parts: dict[str, Expression]) -> Any:
        """Copy a tree with a column in the place of each deep part, and collect those parts."""
        if isinstance(node, list):
            return [self._cut(child, depth + 1, deep_parts) for child in node]
        if not isinstance(node, dict):
            return node
        if depth > _MAX_PRINTED_DEPTH and node.get("class") in _SEPARABLE_CLASSES:
            name = f"part_{uuid.uuid4().hex}"
            deep_parts[name] = node
            return self.column(name)
        return {key: self._cut(child, depth + 1, deep_parts) for key, child in node.items()}

    @cached_property
    def _any_column(self) -> Expression:
        return self.parse("name")

    @cached_property
    def _bare_select(self) -> str:
        return self._call("json_serialize_sql", "SELECT 1")

    def _call(self, function: str, argument: str) -> str:
        """Call a SQL function that takes one text and returns one."""
        result = self._connection.execute(f"SELECT {function}(?)", [argument]).fetchall()
        return str(result[0][0])


def make_plan(parser: Parser, sql: str, is_condition: bool) -> Plan:
    """Plan a condition or a numeric expression. Raise `InputError` if it is not of one row."""
    condition = parser.parse(sql)
    purity.check(condition, sql, parser.volatile_functions, parser.aggregate_functions)
    is_conjunction = is_condition and condition["type"] == "CONJUNCTION_AND"
    rewriter = _Rewriter(parser, is_condition)
    use = Use.TRUTH if is_condition else Use.NUMBER
    clauses = []
    for expression in condition["children"] if is_conjunction else [condition]:
        text = _LIKE_OPERATOR.sub(_spell_like, parser.unparse(expression))
        columns = rewriter.rewrite(expression, use, lambda_parameters=frozenset())
        clauses.append(Clause(text, parser.unparse(expression), frozenset(columns)))
    return Plan(
        is_condition=is_condition,
        clauses=tuple(clauses),
        operands={name: operand for operand, name in rewriter.column_names.items()},
        item_keys=frozenset(rewriter.item_keys),
        may_meet_nan=rewriter.may_meet_nan,
    )


class _Rewriter:
    """Changes syntax trees in place, so that they read columns and not fields."""

    def __init__(self, parser: Parser, is_condition: bool) -> None:
        self.column_names: dict[Operand, str] = {}
        # These are the keys that are read from the items of lists, as in `lambda t: t.role`.
        self.item_keys: set[str] = set()
        # This marks SQL that may compare a NaN, which an earlier release treated otherwise.
        self.may_meet_nan = False
        self._parser = parser
        self._random_calls = count(1) if is_condition else count(-1, -1)

    def rewrite(self, node: Expression, use: Use, lambda_parameters: frozenset[str]) -> set[str]:
        """Rewrite an expression whose value has the given use, and return its columns' names."""
        path = sql_tree.path_of(node)
        if path and str(path[0]).casefold() in lambda_parameters:
            self.item_keys.update(step for step in path[1:] if isinstance(step, str))
            self.may_meet_nan |= use is not Use.TEXT
            return set()
        if path:
            self.may_meet_nan |= len(path) > 1 and use is not Use.TEXT
            return {self._replace_with_column(node, Operand(path, use))}

        children = list(sql_tree.operands(node))
        if sql_tree.function_name(node) == "random" and not children:
            if lambda_parameters:
                raise InputError("draws random() once for a row, so not within a lambda")
            call_number = next(self._random_calls)
            return {self._replace_with_column(node, Operand((call_number,), Use.RANDOM))}
        if node["class"] == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            references = [part for part in sql_tree.walk(node["lhs"]) if "column_names" in part]
            names = {reference["column_names"][0].casefold() for reference in references}
            return self.rewrite(node["expr"], Use.NOT_TEXT, lambda_parameters | names)
        if isinstance(key := sql_tree.step_of(node), str):
            self.item_keys.add(key)
        self.may_meet_nan |= sql_tree.reads_numbers_of_list(node)

        child_use = sql_tree.use_within(node, self._parser.text_functions)
        truths = {id(check["when_expr"]) for check in node.get("case_checks", ())}
        columns = set()
        for child in children:
            use = Use.TRUTH if id(child) in truths else child_use
            columns |= self.rewrite(child, use, lambda_parameters)
            if sql_tree.is_comparison(node) and sql_tree.may_compute_nan(child):
                self._turn_nan_to_null(child)
        return columns

    def _replace_with_column(self, node: Expression, operand: Operand) -> str:
        # The odd name keeps the column apart from any lambda's parameter.
        name = self.column_names.setdefault(operand, f"\N{SECTION SIGN}{len(self.column_names)}")
        _replace(node, self._parser.column(name) | {"alias": node["alias"]})
        return name

    def _turn_nan_to_null(self, node: Expression) -> None:
        """Wrap an expression such as `a / b`, since DuckDB puts NaN above every number."""
        wrapper = self._parser.parse(_NAN_TO_NULL)
        (value,) = [part for part in sql_tree.walk(wrapper) if _is_column(part, "value")]
        _replace(value, node)
        _replace(node, wrapper)
        self.may_meet_nan = True


def _is_column(node: Expression, name: str) -> bool:
    return node.get("column_names") == [name]


def _replace(node: dict[str, Any], content: dict[str, Any]) -> None:
    node.clear()
    node.update(content)


def _spell_like(match: re.Match[str]) -> str:
    """Turn a match of `_LIKE_OPERATOR` back into the keywords that a user would have written."""
    if match["quoted"]:
        return match["quoted"]
    keyword = "ILIKE" if match["any_case"] else "LIKE"
    return f" NOT {keyword} " if match["negated"] else f" {keyword} "
