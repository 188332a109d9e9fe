"""A Parquet file that is joined from parts is the one that Arrow's own writer makes."""

import io

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wayra.corpus.write.parquet import ParquetWriter


def table(first, count):
    numbers = range(first, first + count)
    columns = {
        "id": pa.array(numbers, pa.int64()),
        "text": pa.array([f"año {n}" * 50 if n % 7 else None for n in numbers], pa.string()),
        "meta": pa.array(
            [{"tags": [n, -n], "ok": n % 2 == 0} for n in numbers],
            pa.struct({"tags": pa.list_(pa.float64()), "ok": pa.bool_()}),
        ),
        **{f"c{index}": pa.nulls(count, pa.date32()) for index in range(20)},
    }
    return pa.table(columns, metadata={"origin": "a test"})


@pytest.mark.parametrize("sizes", [[], [0], [3], [5000, 0, 1, 700], [2] * 40])
def test_the_file_is_as_arrow_writes_it(tmp_path, sizes):
    schema = table(0, 0).schema
    ours, theirs = io.BytesIO(), io.BytesIO()
    writer = ParquetWriter(ours, schema)
    with pq.ParquetWriter(theirs, schema, compression="zstd") as arrow_writer:
        for index, size in enumerate(sizes):
            writer.write(table(10_000 * index, size))
            arrow_writer.write_table(table(10_000 * index, size))
    writer.finish()
    writer.close()

    our_footer, their_footer = (pq.read_metadata(file).to_dict() for file in (ours, theirs))
    pages_end = len(ours.getvalue()) - our_footer.pop("serialized_size") - 8
    del their_footer["serialized_size"]
    assert our_footer == their_footer
    assert ours.getvalue()[:pages_end] == theirs.getvalue()[:pages_end]
    expected = pq.read_table(theirs)
    assert pq.read_table(ours).equals(expected, check_metadata=True)

    (tmp_path / "ours.parquet").write_bytes(ours.getvalue())
    other_reader = duckdb.read_parquet(str(tmp_path / "ours.parquet")).select("text")
    assert [text for (text,) in other_reader.fetchall()] == expected["text"].to_pylist()
