"""Reading the syntax tree of a condition, to learn which fields it uses and how.

The tree comes from DuckDB's `json_serialize_sql`, as nested dicts and lists. A dict with a "class"
key is an expression, and its "type" is a finer kind. Abridged, `junk < 0.5` is:

    {"class": "COMPARISON", "type": "COMPARE_LESSTHAN",
     "left": {"class": "COLUMN_REF", "column_names": ["junk"]},
     "right": {"class": "CONSTANT", ...}}
"""

from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

from wayra.corpus.curate import spelling
from wayra.corpus.curate.conditions.plan import Path, Use

Expression: TypeAlias = dict[str, Any]

_EQUALITY_TYPES = (
    "COMPARE_EQUAL",
    "COMPARE_NOTEQUAL",
    "COMPARE_DISTINCT_FROM",
    "COMPARE_NOT_DISTINCT_FROM",
    "COMPARE_IN",
    "COMPARE_NOT_IN",
)
_ARITHMETIC_FUNCTIONS = ("+", "-", "*", "/", "//", "%", "**", "^")
_LIKE_FUNCTIONS = ("~~", "!~~", "~~*", "!~~*")
_OPERATORS_FOR_ANY_TYPE = ("OPERATOR_CAST", "ARRAY_SLICE", "ARRAY_EXTRACT")
_LIST_FUNCTIONS_BLIND_TO_NAN = ("array_length", "list_contains", "list_filter", "list_value")
_BOOLEAN_TYPES = ("BOOLEAN", "BOOL")
_FLOAT_TYPES = ("DOUBLE", "FLOAT", "REAL", "FLOAT4", "FLOAT8")


def operands(node: dict[str, Any]) -> Iterator[Expression]:
    """Yield the expressions directly inside a node, looking through dicts that only wrap them."""
    for value in node.values():
        children = value if isinstance(value, list) else [value]
        for child in children:
            if not isinstance(child, dict) or child.get("class") == "TYPE":
                continue
            if "class" in child:
                yield child
            else:
                yield from operands(child)


def walk(expression: Expression) -> Iterator[Expression]:
    """Yield an expression and all those within it."""
    pending = [expression]
    while pending:
        expression = pending.pop()
        yield expression
        pending.extend(operands(expression))


def function_name(expression: Expression) -> str:
    """Return the name of the function that an expression calls, which is empty if it calls none."""
    return str(expression.get("function_name", "")).lower()


def path_of(expression: Expression) -> Path | None:
    """Return the path that an expression such as `meta.url` or `turns[1]['role']` only reads."""
    if expression["class"] == "COLUMN_REF":
        return tuple(expression["column_names"])
    step = step_of(expression)
    if step is None:
        return None
    start = path_of(next(operands(expression)))
    return None if start is None else (*start, step)


def step_of(expression: Expression) -> str | int | None:
    """Return the constant key or position that an expression takes from its first operand."""
    is_operator = expression["type"] in ("STRUCT_EXTRACT", "ARRAY_EXTRACT")
    if not (is_operator or function_name(expression) == "struct_extract"):
        return None
    step = _constant(list(operands(expression))[-1])
    return step if isinstance(step, str) or type(step) is int else None


def use_within(expression: Expression, text_functions: Collection[str]) -> Use:
    """Say how an expression uses the fields among its direct operands.

    `text_functions` are the names of the SQL functions that accept text.
    """
    kind = expression["type"]
    children = list(operands(expression))
    if kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        return Use.PRESENCE
    if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR", "OPERATOR_NOT"):
        return Use.TRUTH
    if _cast_type(expression) in _BOOLEAN_TYPES:
        return Use.TRUTH
    if function_name(expression) in _LIKE_FUNCTIONS:
        return Use.TEXT
    if function_name(expression) in text_functions or kind in _OPERATORS_FOR_ANY_TYPE:
        return Use.MAYBE_TEXT

    constants = [_constant(child) for child in children]
    if kind in _EQUALITY_TYPES:
        if all(path_of(child) for child in children):
            return Use.EQUALITY
        if any(isinstance(constant, bool) for constant in constants):
            return Use.TRUTH
        if any(_is_word(constant) for constant in constants):
            return Use.TEXT
    if any(_is_text_literal(child) for child in children):  # zip = '01234'
        return Use.MAYBE_TEXT
    if is_comparison(expression) and any(type(constant) in (int, float) for constant in constants):
        return Use.NUMBER
    if function_name(expression) in _ARITHMETIC_FUNCTIONS:
        return Use.NUMBER
    if is_comparison(expression) and kind not in _EQUALITY_TYPES:
        return Use.ORDER
    return Use.NOT_TEXT


def is_comparison(expression: Expression) -> bool:
    return bool(expression["type"].startswith("COMPARE_"))


def may_compute_nan(expression: Expression) -> bool:
    """Say whether an expression divides by a variable, or casts one to a float."""
    for node in walk(expression):
        if function_name(node) == "/" or _cast_type(node) in _FLOAT_TYPES:
            *_, last_operand = operands(node)
            if _constant(last_operand) is None:
                return True
    return False


def reads_numbers_of_list(expression: Expression) -> bool:
    """Say whether an expression looks into a list whose items may be numbers."""
    looks_into_list = (
        function_name(expression).startswith(("list_", "array_", "map_"))
        or expression["class"] == "SUBQUERY"
        or expression["type"] == "ARRAY_EXTRACT"
    )
    if not looks_into_list or function_name(expression) in _LIST_FUNCTIONS_BLIND_TO_NAN:
        return False
    return not all(map(_is_text_literal, operands(expression)))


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


def _constant(expression: Expression) -> str | bool | int | float | None:
    """Return the value of a literal. It is None for `null`, and for any other expression."""
    if function_name(expression) == "-":
        first, *others = operands(expression)
        value = None if others else _constant(first)
        return -value if isinstance(value, int | float) else None
    if _cast_type(expression) in _BOOLEAN_TYPES:  # DuckDB 1 parses `true` as a cast of 't'
        return {"t": True, "f": False}.get(str(_constant(expression["child"])))
    if expression["class"] != "CONSTANT":
        return None
    if "literal" in expression:  # DuckDB 2
        kind, text = expression["literal"]["kind"], expression["literal"].get("text")
    else:
        kind, text = expression["value"]["type"]["id"], expression["value"].get("value")
    if kind in ("STRING", "VARCHAR"):
        return str(text)
    if kind == "BOOLEAN":
        return spelling.parse_truth(str(text))
    return spelling.parse_number(str(text))


def _cast_type(expression: Expression) -> str:
    """Return the name of the type that an expression casts to, which is empty if it is no cast."""
    if expression["class"] != "CAST":
        return ""
    if "type_expr" in expression:  # DuckDB 2
        return str(expression["type_expr"].get("type_name")).upper()
    return str(expression["cast_type"]["id"])


def _is_word(constant: Any) -> bool:
    """Say whether a constant is a text that no number can equal."""
    return isinstance(constant, str) and spelling.parse_number(constant) is None


def _is_text_literal(expression: Expression) -> bool:
    """Say whether an expression is a quoted text, a list of them, or a cast of one (a date)."""
    if expression["class"] == "CAST" or function_name(expression) == "list_value":
        return any(_is_text_literal(operand) for operand in operands(expression))
    return isinstance(_constant(expression), str)
