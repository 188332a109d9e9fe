"""Refusing the parts of SQL whose value is not decided by one row.

A condition is evaluated on a batch at a time, in several passes, and again after a resume. If it
could see the clock or the other rows of its batch, a row could be both kept and dropped.
"""

from collections.abc import Collection

from wayra.corpus.curate.conditions import sql_tree
from wayra.protocol.errors import InputError

_CLOCK_KEYWORDS = {
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
}
_CLOCK_FUNCTIONS = _CLOCK_KEYWORDS | {
    "ago",
    "current_localtime",
    "current_localtimestamp",
    "get_current_time",
    "get_current_timestamp",
    "now",
    "pg_conf_load_time",
    "pg_postmaster_start_time",
    "today",
    "transaction_timestamp",
}
_CHANGING_FUNCTIONS = {"pg_sleep", "txid_current"}
"""DuckDB does not list these among its volatile functions."""
_ROW_MAKING_FUNCTIONS = {"generate_subscripts", "regexp_split_to_table", "unlist", "unnest"}

_CLOCK = "changes from run to run; write the date itself, as in date '2025-01-31'"
_CHANGING = "changes from call to call; for a random sample, write random() < 0.1"
_OTHER_ROWS = (
    "looks at other rows; rank rows with --min-percentile and --max-percentile, or sample them "
    "with random() < 0.1"
)
_LIST_ITEMS = "makes several rows of one; use list_contains or list_filter"


def check(
    condition: sql_tree.Expression,
    sql: str,
    volatile_functions: Collection[str],
    aggregate_functions: Collection[str],
) -> None:
    """Raise `InputError` if a condition, whose text is `sql`, is not a function of one row."""
    list_items: set[int] = set()  # `x = any(tags)` is a subquery that unnests the list
    for node in sql_tree.walk(condition):
        name = sql_tree.function_name(node)
        if node["class"] == "SUBQUERY":
            query = node["subquery"]["node"]
            if query.get("from_table", {}).get("type") != "EMPTY" or query["sample"]:
                raise _refusal("a subquery", _OTHER_ROWS)
            list_items.update(map(id, query["select_list"]))
        elif node["class"] == "WINDOW":
            raise _refusal(f"the window function {name}()", _OTHER_ROWS)
        elif node["class"] in ("STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
            raise InputError("takes each field by its name, and not as *, #1 or ?")
        elif node["class"] == "COLUMN_REF":
            field = node["column_names"][0]
            if field.lower() in _CLOCK_KEYWORDS and f'"{field}"' not in sql:
                raise _refusal(field, _CLOCK)
        elif name in aggregate_functions:
            raise _refusal(f"the aggregate function {name}()", _OTHER_ROWS)
        elif name in _CLOCK_FUNCTIONS or _is_age_until_today(node):
            raise _refusal(f"{name}()", _CLOCK)
        elif name in volatile_functions or name in _CHANGING_FUNCTIONS:
            raise _refusal(f"{name}()", _CHANGING)
        elif name in _ROW_MAKING_FUNCTIONS and id(node) not in list_items:
            raise _refusal(f"{name}()", _LIST_ITEMS)


def _is_age_until_today(node: sql_tree.Expression) -> bool:
    return sql_tree.function_name(node) == "age" and len(list(sql_tree.operands(node))) == 1


def _refusal(what: str, why: str) -> InputError:
    return InputError(f"must depend on one row alone, but {what} {why}")
