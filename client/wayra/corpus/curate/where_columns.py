"""Turning one field of a batch of rows into an Arrow column that DuckDB can evaluate `--where` on.

`where.py` calls these functions for each field that the condition names. A value that a row lacks
becomes null, and so does NaN. If the values can't form a column, they raise a `ValueError` whose
message completes the sentence 'the field has ...'.
"""

from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from wayra.corpus.read.fields import ABSENT, Field
from wayra.corpus.read.rows import Rows, TableRows

Column: TypeAlias = "pa.Array | pa.ChunkedArray"


def from_typed(rows: Rows, field: Field) -> Column:
    """Return a field's column from a format whose values have types, such as JSON or Parquet."""
    if isinstance(rows, TableRows):
        match = field.split_path(rows.data.column_names)
        if match is not None:
            column_name, nested_path = match
            if not nested_path:  # the field is a whole Arrow column, which needs no conversion
                return _nan_to_null(rows.data[column_name])
    try:
        column = pa.array(_python_values(rows, field))
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise ValueError(f"values of several types ({error})") from None
    return _nan_to_null(column)


def from_csv(rows: Rows, field: Field, *, as_text: bool) -> Column:
    """Return a field's column from CSV or TSV, where an empty cell is null.

    Unless `as_text` is set, the cells are parsed as numbers or booleans.
    """
    cells = pa.array([cell or None for cell in _python_values(rows, field)], pa.string())
    if as_text:
        return cells
    return _nan_to_null(_parse_cells(cells))


def _python_values(rows: Rows, field: Field) -> list[Any]:
    return [None if value is ABSENT else value for value in rows.values(field)]


def _parse_cells(cells: pa.Array) -> pa.Array:
    """Parse text as integers, floats or booleans, whichever is the first to fit every cell."""
    cells = pc.utf8_trim_whitespace(cells)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    errors = {}
    for data_type in (pa.int64(), pa.float64(), pa.bool_()):
        try:
            return cells.cast(data_type)
        except pa.ArrowInvalid as error:
            errors[data_type] = error
    # The error for floats is the one that quotes a cell which is no number at all.
    float_error = errors[pa.float64()]
    raise ValueError(f"a cell that is no number, which --where takes it for ({float_error})")


def _nan_to_null(column: Column) -> Column:
    """Replace NaN with null, because DuckDB takes NaN to be greater than every number."""
    if column.type in (pa.float32(), pa.float64()):
        return pc.if_else(pc.is_nan(column), None, column)
    return column
