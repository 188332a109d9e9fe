"""Casting a table to a wider schema keeps its values, at any depth."""

import pyarrow as pa
import pytest

from wayra.corpus.write import schemas


@pytest.mark.parametrize(
    ("value", "other_value", "expected"),
    [
        ({"b": 1}, {"a": "x", "b": 0.5}, {"a": None, "b": 1.0}),
        ({"b": 1, "a": 2}, {"a": 0, "b": 0}, {"a": 2, "b": 1}),
        ([{"b": 1}, None], [{"a": 0}], [{"a": None, "b": 1}, None]),
        ({"empty": {}}, {"a": 0}, {"a": None, "empty": []}),
        # Arrow's own cast corrupts these, which have a nested field of the null type.
        ({"nulls": [None] * 9}, {"a": 0}, {"a": None, "nulls": [None] * 9}),
        ({"inner": {"null": None}}, {"a": 0}, {"a": None, "inner": {"null": None}}),
    ],
)
def test_nested_values_survive_a_cast(value, other_value, expected):
    table = pa.table({"x": [value, value, None]})[1:]
    wider = schemas.unify(pa.table({"x": [other_value]}).schema, table.schema)
    result = schemas.cast_table(table, schemas.storable(wider))
    result.validate(full=True)
    assert result["x"].to_pylist() == [expected, None]
