"""Keeping a pandas RangeIndex with its rows, when a Parquet file is read.

pandas stores a RangeIndex only as a start, a stop and a step in the file's metadata, which are
wrong as soon as a job drops a row. So the Parquet reader turns such an index into a real column,
and rewrites the metadata so that pandas reads that column back as the index.
"""

import json
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

_UNNAMED_INDEX_COLUMN = "__index_level_0__"
"""pandas gives this name to the column of an index that has no name, or another column's."""


@dataclass(frozen=True, slots=True)
class RangeIndex:
    """A file's RangeIndex, ready to be added to its rows as a column."""

    column_name: str
    values: range
    """The index's value for each row of the file."""
    schema_metadata: dict[bytes, bytes]
    """The file's metadata, as pandas would have written it if the index had been a column."""

    @classmethod
    def from_schema(cls, schema: pa.Schema, row_count: int) -> Self | None:
        """Return the file's RangeIndex, if it has one that is worth a column.

        The default index is not, since it only numbers the rows. Nor is one whose length does
        not match the file's.
        """
        try:
            pandas_metadata = schema.pandas_metadata
            (index,) = pandas_metadata["index_columns"]
            name = index["name"]
            values = range(index["start"], index["stop"], index["step"])
            if name is None or str(name) in schema.names:
                column_name = _UNNAMED_INDEX_COLUMN
            else:
                column_name = str(name)
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            pandas_metadata["columns"] += [{"name": name, "field_name": column_name, **types}]
        except (LookupError, TypeError, ValueError):
            return None  # pandas did not write the file, or its index is of another kind.
        is_default = name is None and values == range(row_count)
        if is_default or len(values) != row_count:
            return None
        pandas_metadata["index_columns"] = [column_name]
        schema_metadata = schema.metadata | {b"pandas": json.dumps(pandas_metadata).encode()}
        return cls(column_name, values, schema_metadata)

    def append_to(self, table: pa.Table, rows_before: int) -> pa.Table:
        """Add the index's column to a table that begins `rows_before` rows into the file."""
        values = pa.array(self.values[rows_before : rows_before + len(table)], pa.int64())
        table = table.append_column(self.column_name, values)
        return table.replace_schema_metadata(self.schema_metadata)
