"""The program of the process in which DuckDB runs, with no access to files or the network.

It reads pickled requests from standard input. Each is the name of a method of `Worker` with its
arguments, and is answered with the method's result or with an error. `process.py` is the other end.

The SQL is that of `--where` or `--field`. A *plan* is its parsed form: its *clauses*, which are the
parts that a top-level `and` joins, and the columns that each of them reads.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from wayra.corpus.curate.conditions import planning
from wayra.corpus.curate.conditions.plan import Plan
from wayra.corpus.curate.conditions.process import MEMORY_LIMIT_BYTES, OUT_OF_MEMORY, QueryError
from wayra.protocol.errors import InputError
from wayra.protocol.schema import Array

_MAX_EXPRESSION_DEPTH = 2000
_FRAMES_PER_LEVEL = 10
_SANDBOX_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
_TYPES_FOR_NULL = ("TIMESTAMP", "VARCHAR", "DOUBLE", "BIGINT")
_ROW_INDEX = "\N{SECTION SIGN}row"
_COPIES_OF_INPUT = 4
"""The limit on memory leaves room for this many copies of the values that a condition reads."""


class Worker:
    """Plans conditions, and evaluates their clauses."""

    def __init__(self) -> None:
        self._connection = duckdb.connect(config=_SANDBOX_CONFIG)
        self._connection.execute(f"SET max_expression_depth = {_MAX_EXPRESSION_DEPTH}")
        self._connection.execute("SET enable_progress_bar = false")
        self._connection.execute("SET lock_configuration = true")
        self._parser = planning.Parser(self._connection)
        # The first query loads libraries and starts threads, which the limit should not count.
        self._query("true", pa.table({_ROW_INDEX: [0]}), {})
        self._idle_bytes = _address_space_bytes()

    def plan(self, sql: str, is_condition: bool) -> Plan:
        """Parse and check SQL, which is a condition or else an expression that gives a number."""
        self._limit_memory(input_bytes=0)
        return planning.make_plan(self._parser, sql, is_condition)

    def evaluate(
        self,
        sql: str,
        row_count: int,
        columns: Mapping[str, pa.Array],
        casts: Mapping[str, str],
    ) -> Array:
        """Return the value of `sql` for each row. It must never be null.

        `casts` gives the SQL type of each column whose type Arrow lacks.
        """
        table = pa.table({_ROW_INDEX: np.arange(row_count), **columns})
        self._limit_memory(table.nbytes)
        try:
            return self._query(sql, table, casts)
        except duckdb.BinderException:
            # A column of nulls has no type, and some functions, such as `year`, insist on one.
            untyped = [name for name, column in columns.items() if column.type == pa.null()]
            for sql_type in _TYPES_FOR_NULL if untyped else ():
                with suppress(duckdb.BinderException):
                    return self._query(sql, table, {**casts, **dict.fromkeys(untyped, sql_type)})
            raise

    def _query(self, sql: str, table: pa.Table, casts: Mapping[str, str]) -> Array:
        columns = [
            f'"{name}"::{casts[name]} AS "{name}"' if name in casts else f'"{name}"'
            for name in table.column_names
        ]
        self._connection.register("batch", table)
        try:
            result = self._connection.execute(
                f'SELECT "{_ROW_INDEX}", {sql} FROM (SELECT {", ".join(columns)} FROM batch)'
            )
            row_indices, values = map(np.asarray, result.fetchnumpy().values())
        finally:
            self._connection.unregister("batch")
        return np.take(values, row_indices.argsort())  # a subquery may reorder the rows

    def _limit_memory(self, input_bytes: int) -> None:
        """Have the system refuse large allocations. DuckDB's own limit leaves out expressions."""
        if sys.platform == "linux":
            import resource

            limit = self._idle_bytes + MEMORY_LIMIT_BYTES + _COPIES_OF_INPUT * input_bytes
            _, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
            if hard_limit != resource.RLIM_INFINITY:
                limit = min(limit, hard_limit)
            resource.setrlimit(resource.RLIMIT_AS, (limit, hard_limit))


def _address_space_bytes() -> int:
    if sys.platform != "linux":
        return 0
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    return pages * os.sysconf("SC_PAGE_SIZE")


def _answer(worker: Worker, method: str, arguments: tuple[Any, ...]) -> Any:
    """Return a request's result, or the error that the caller should raise."""
    try:
        return getattr(worker, method)(*arguments)
    except (InputError, QueryError) as error:
        return error
    except (MemoryError, duckdb.OutOfMemoryException):
        return InputError(OUT_OF_MEMORY)
    except RecursionError:
        return InputError(f"is nested more than {_MAX_EXPRESSION_DEPTH:,} levels deep")
    except (duckdb.Error, pa.ArrowException) as error:
        return QueryError(str(error).partition("\n")[0])


def _exit_with_parent(parent_id: int) -> None:
    """End this process if the command is killed, even in the middle of a long query."""
    while os.getppid() == parent_id:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    """Answer requests until standard input is closed."""
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    sys.setrecursionlimit(_FRAMES_PER_LEVEL * _MAX_EXPRESSION_DEPTH)
    # Whatever a library prints must not get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(_answer(worker, method, arguments), answers)
        answers.flush()


if __name__ == "__main__":
    main()
