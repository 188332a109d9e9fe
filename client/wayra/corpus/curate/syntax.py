"""What a condition does with its fields, read from DuckDB's syntax tree."""

from collections.abc import Iterator
from typing import Any

_OF_ANY_TYPE = (
    "OPERATOR_CAST",
    "OPERATOR_IS_NULL",
    "OPERATOR_IS_NOT_NULL",
    "ARRAY_SLICE",
    "ARRAY_EXTRACT",
)
_EQUALITIES = (
    "COMPARE_EQUAL",
    "COMPARE_NOTEQUAL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
)


def columns(node: Any, bound: frozenset[str] = frozenset()) -> Iterator[str]:
    """The fields that a condition names. `bound` are the parameters of lambdas around it."""
    if isinstance(node, list):
        for each in node:
            yield from columns(each, bound)
    elif isinstance(node, dict):
        if node.get("class") == "COLUMN_REF":
            yield from {node["column_names"][0]} - bound
        elif node.get("class") == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
            yield from columns(node["expr"], bound.union(columns(node["lhs"])))
        else:
            yield from columns(list(node.values()), bound)


def without_places(node: Any) -> Any:
    if isinstance(node, dict):
        return {k: without_places(v) for k, v in node.items() if "query_location" not in k}
    return list(map(without_places, node)) if isinstance(node, list) else node


def read_as_numbers(node: Any, of_text: set[str]) -> Iterator[str]:
    """The fields that a condition does not treat as text. `of_text` are the functions of text."""
    if isinstance(node, dict) and "class" in node:
        operands = list(_operands(node))
        named = [each for each in operands if each["class"] == "COLUMN_REF"]
        if not (
            node.get("function_name") in of_text
            or node["type"] in _OF_ANY_TYPE
            or (node["type"] in _EQUALITIES and named == operands)
            or any(_is_text(each) for each in operands)
        ):
            yield from (each["column_names"][0].casefold() for each in named)
        for each in operands:
            yield from read_as_numbers(each, of_text)


def _operands(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for value in node.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from [each] if "class" in each else _operands(each)


def _is_text(node: dict[str, Any]) -> bool:
    """A quoted text, a list of them, or a date. DuckDB 1 and 2 name its type differently."""
    if node["class"] == "CONSTANT":
        return "STRING" in node.get("literal", {}).values() or "VARCHAR" in str(node.get("value"))
    holds = node["class"] == "CAST" or node.get("function_name") == "list_value"
    return holds and any(map(_is_text, _operands(node)))
