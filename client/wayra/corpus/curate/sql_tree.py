"""Reading the syntax tree of a `--where` condition, to learn which fields it uses and how.

`where.py` gets the tree from DuckDB's `json_serialize_sql`, as nested dicts and lists. A dict with
a "class" key is an expression, and its "type" is a finer kind. Abridged, `junk < 0.5` is:

    {"class": "COMPARISON", "type": "COMPARE_LESSTHAN",
     "left": {"class": "COLUMN_REF", "column_names": ["junk"]},
     "right": {"class": "CONSTANT", ...}}

"column_names" is a dotted path, so its first entry is a top-level field of the row.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

Expression: TypeAlias = dict[str, Any]

_OPERATORS_FOR_ANY_TYPE = (
    "OPERATOR_CAST",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
    "ARRAY_SLICE",
    "ARRAY_EXTRACT",
)
_EQUALITY_OPERATORS = (
    "COMPARE_EQUAL",
    "COMPARE_NOTEQUAL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
)


def referenced_fields(node: Any, lambda_parameters: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield each top-level field that is named in a tree, as often as it is named.

    A lambda's parameter looks like a field in the tree, so those in scope are left out.
    """
    if isinstance(node, list):
        for child in node:
            yield from referenced_fields(child, lambda_parameters)
    elif isinstance(node, dict):
        if node.get("class") == "COLUMN_REF":
            name = node["column_names"][0]
            if name not in lambda_parameters:
                yield name
        elif node.get("class") == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            parameters = lambda_parameters.union(referenced_fields(node["lhs"]))
            yield from referenced_fields(node["expr"], parameters)
        else:
            yield from referenced_fields(list(node.values()), lambda_parameters)


def without_locations(node: Any) -> Any:
    """Copy a tree without its offsets into the SQL text, so that two trees can be compared."""
    if isinstance(node, dict):
        return {
            key: without_locations(child)
            for key, child in node.items()
            if "query_location" not in key
        }
    if isinstance(node, list):
        return [without_locations(child) for child in node]
    return node


def non_text_fields(condition: Expression, text_functions: set[str]) -> set[str]:
    """Return the fields that a condition uses as numbers or booleans, with case-folded names.

    CSV has no types, so this decides which of its columns are converted from text.
    `text_functions` are the names of the SQL functions that accept text.
    """
    # A field is judged by the expression around it, and a condition that is only a field has none.
    root = {"class": "CONJUNCTION", "type": "", "children": [condition]}
    return set(_non_text_fields(root, text_functions))


def _non_text_fields(expression: Expression, text_functions: set[str]) -> Iterator[str]:
    operands = list(_operands(expression))
    if not _accepts_text(expression, operands, text_functions):
        for operand in operands:
            if operand["class"] == "COLUMN_REF":
                yield operand["column_names"][0].casefold()
    for operand in operands:
        yield from _non_text_fields(operand, text_functions)


def _accepts_text(
    expression: Expression, operands: list[Expression], text_functions: set[str]
) -> bool:
    """Say whether the fields among an expression's direct operands can be left as text."""
    if expression.get("function_name") in text_functions:  # length(zip)
        return True
    if expression["type"] in _OPERATORS_FOR_ANY_TYPE:  # zip is null
        return True
    has_only_fields = all(operand["class"] == "COLUMN_REF" for operand in operands)
    if expression["type"] in _EQUALITY_OPERATORS and has_only_fields:  # zip = other_zip
        return True
    return any(_is_text_literal(operand) for operand in operands)  # zip = '01234'


def _operands(node: dict[str, Any]) -> Iterator[Expression]:
    """Yield the expressions directly inside a node, looking through dicts that only wrap them."""
    for value in node.values():
        children = value if isinstance(value, list) else [value]
        for child in children:
            if not isinstance(child, dict):
                continue
            if "class" in child:
                yield child
            else:
                yield from _operands(child)


def _is_text_literal(expression: Expression) -> bool:
    """Say whether an expression is a quoted text, a list of them, or a cast of one (a date)."""
    if expression["class"] == "CONSTANT":
        # DuckDB 1 and 2 name the type of a text differently.
        if "STRING" in expression.get("literal", {}).values():
            return True
        return "VARCHAR" in str(expression.get("value"))
    if expression["class"] == "CAST" or expression.get("function_name") == "list_value":
        return any(_is_text_literal(operand) for operand in _operands(expression))
    return False
