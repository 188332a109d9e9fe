"""pandas keeps a RangeIndex only in Parquet's metadata, which is wrong once a row is dropped."""

import json
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

_UNNAMED = "__index_level_0__"


@dataclass(frozen=True, slots=True)
class RangeIndex:
    column: str
    values: range
    metadata: dict[bytes, bytes]
    """The schema's, as pandas writes it for an index that is a column."""

    @classmethod
    def of(cls, schema: pa.Schema, rows: int) -> Self | None:
        """The file's index, unless it is the default one, which only numbers the rows."""
        try:
            pandas = schema.pandas_metadata
            (index,) = pandas["index_columns"]
            name, values = index["name"], range(index["start"], index["stop"], index["step"])
            column = _UNNAMED if name is None or str(name) in schema.names else str(name)
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            pandas["columns"] += [{"name": name, "field_name": column, **types}]
        except (LookupError, TypeError, ValueError):
            return None
        if len(values) != rows or (name is None and values == range(rows)):
            return None
        pandas["index_columns"] = [column]
        return cls(column, values, schema.metadata | {b"pandas": json.dumps(pandas).encode()})

    def added_to(self, data: pa.Table, first: int) -> pa.Table:
        """`data` holds the file's rows from number `first` on, counted from 0."""
        values = pa.array(self.values[first : first + len(data)], pa.int64())
        return data.append_column(self.column, values).replace_schema_metadata(self.metadata)
