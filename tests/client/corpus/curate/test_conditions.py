"""A row's result under `--where` depends on that row and its place, and on nothing else."""

import datetime
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shards import load, save
from wayra.corpus.write.base import Output

NAN = float("nan")


def write(rows, path="in.jsonl"):
    """Number the rows and save them. JSON gets escapes, so it can hold half a surrogate pair."""
    rows = [{"id": n} | row for n, row in enumerate(rows)]
    if not path.endswith(".jsonl"):
        return save(path, rows)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def kept(wayra, file, where, *options):
    return [int(row["id"]) for row in wayra("filter", file, f"--where={where}", *options).rows]


def test_random_is_a_fair_and_repeatable_sample(wayra):
    file = write([{}] * 10_000)
    half = kept(wayra, file, "random() < 0.5")
    assert 4800 < len(half) < 5200
    assert sorted(half + kept(wayra, file, "random() >= 0.5")) == list(range(10_000))
    assert 2300 < len(kept(wayra, file, "random() < 0.5 and random() < 0.5")) < 2700
    assert kept(wayra, write([{}] * 10_000, "other.jsonl"), "random() < 0.5") != half
    # Both passes of a percentile see the same sample.
    lowest = kept(wayra, file, "random() < 0.5", "--field=id", "--max-percentile=50")
    assert lowest == half[: (len(half) + 1) // 2]


@pytest.mark.parametrize("behind", ["kept", "dropped"])
def test_a_random_split_loses_no_row_in_a_resume(wayra, monkeypatch, behind):
    file = write([{"pad": "x" * 500}] * 4000)
    command = "filter", file, "--where=random() < 0.5", "-okept.jsonl", "--dropped=dropped.jsonl"
    real_write, calls = Output.write, []

    def failing(self, batch):
        calls.append(self.target.name)
        if calls.count(f"{behind}.jsonl") == 3:
            raise OSError("the disk is full")
        real_write(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Output, "write", failing)
        patch.setattr("wayra.corpus.write.shard._CHECKPOINT_SECONDS", 0)
        wayra(*command, status=1)
    wayra(*command)
    ids = [[row["id"] for row in load(name)] for name in ("kept.jsonl", "dropped.jsonl")]
    assert sorted(ids[0] + ids[1]) == list(range(4000))
    assert ids[0] == kept(wayra, file, "random() < 0.5")


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("uuid()::text < '8'", "uuid() changes from call to call"),
        ("setseed(0.1) is null", "setseed()"),
        ("year(NOW()) > id", "now() changes from run to run"),
        ("current_date > date '2020-01-01'", "current_date changes"),
        ("ago(interval 1 day) > date '2020-01-01'", "ago()"),
        ("age(timestamp '2020-01-01') > interval 1 day", "age()"),
        ("row_number() over () < 5", "window function"),
        ("id > median(id)", "aggregate function median()"),
        ("id in (select id from batch limit 1)", "a subquery"),
        ("exists (select 1 from range(9) using sample 50%)", "a subquery"),
        ("(select now()) > date '2020-01-01'", "now()"),
        ("unnest([1, 2]) = id", "unnest()"),
        ("columns(*) > 0", "by its name"),
        ("[random() for x in [1]][1] < 1", "lambda"),
    ],
)
def test_what_depends_on_more_than_the_row_is_refused(wayra, where, cause):
    assert cause in wayra("filter", write([{}]), "--where", where, status=1).err


@pytest.mark.parametrize(
    ("file", "where", "change"),
    [
        ("in.jsonl", "random() < 0.5", "random()"),
        ("in.jsonl", "m.x > 0", "NaN"),
        ("in.jsonl", "a / b > 0", "NaN"),
        ("in.jsonl", "list_max(l) > 0", "NaN"),
        ("in.csv", "a = b", "1 and 1.0"),
        ("in.jsonl", "a = b and a / 2 > 0 and m.url not like 'x' and len(l) > 0", None),
    ],
)
def test_an_older_job_stops_only_if_its_condition_has_changed(wayra, file, where, change):
    write([{"a": 1, "b": 1, "m": {"x": 1, "url": "u"}, "l": [1]}], file)
    command = "filter", file, "--where", where, "-o", "kept.jsonl"
    wayra(*command)
    path = Path(".wayra/kept.jsonl.record")
    record = json.loads(path.read_text())
    for setting in ("random()", "NaN", "CSV equality"):
        record["settings"].pop(setting, None)
    path.write_text(json.dumps(record))
    message = wayra(*command, status=1 if change else 0).err
    assert (change or "kept 1 of 1") in message


@pytest.mark.parametrize("file", ["in.jsonl", "in.parquet"])
def test_nan_passes_no_comparison_at_any_depth(wayra, file):
    rows = [{"s": {"good": x}, "l": [x], "t": [{"p": [x]}], "a": x} for x in (NAN, 0.9, 0.0)]
    write([*rows, dict.fromkeys(rows[0])], file)
    for value in (
        *("s.good", "s['good']", "l[1]", "l[-1]", "list_max(l)", "t[1].p[1]", "a / a"),
        *("list_extract(t, 1).p[1]", "[x.p[1] for x in t][1]"),
    ):
        assert kept(wayra, file, f"{value} > 0.5") == [1], value
    assert kept(wayra, file, "0.5 < any(l)") == [1]
    assert kept(wayra, file, "s.good is null") == [0, 3]


def test_arrow_types_keep_their_meaning(wayra):
    day = datetime.date(2020, 1, 2)
    table = {
        "id": [0, 1, 2],
        "m": pa.array([[("k", NAN)], [("k", 1.0)], None], pa.map_(pa.string(), pa.float64())),
        "v": pa.array([[NAN], [1.0], [0.0]], pa.list_(pa.float32(), 1)),
        "s": [{"day": None}, {"day": day}, None],
        "d": pa.array(["a", "b", None]).dictionary_encode(),
        "j": ['{"x": 0}', '{"x": 1}', "none"],
    }
    pq.write_table(pa.table(table), "in.parquet")
    for where in (
        *("m['k'] > 0", "map_values(m)[1] > 0", "list_max(v) > 0", "v[1] > 0", "d = 'b'"),
        *("year(s.day) = 2020", "j.x = 1"),
    ):
        assert kept(wayra, "in.parquet", where) == [1], where


def test_csv_cells_are_equal_if_their_values_are(wayra):
    pairs = [("1", "1.0"), ("1e3", "1000"), ("x", "x"), ("sí", "VERDADERO"), ("0.50", ".5")]
    pairs += [("x", "y"), ("007", "7"), (str(2**63), str(2**63 + 1)), ("1", "x"), ("", "")]
    file = write([{"a": a, "b": b} for a, b in pairs], "in.csv")
    assert kept(wayra, file, "a = b") == kept(wayra, file, "a in (b)") == [0, 1, 2, 3, 4]
    assert kept(wayra, file, "a <> b") == [5, 6, 7, 8]


@pytest.mark.parametrize("first", [{}, {"meta": None}, {"meta": {}}, {"meta": {"x": 1}}])
def test_a_whole_batch_or_file_may_lack_a_field(wayra, first):
    Path("in").mkdir()
    write([first], "in/a.jsonl")
    write([first] * 4100 + [{"meta": {"url": "a.org"}}, {"meta": {"url": "b.biz"}}], "in/b.jsonl")
    save("in/c.parquet", [{"id": 0, "meta": {"x": 1}}])
    assert kept(wayra, "in", "meta.url not like '%.biz'") == [4100]


def test_a_field_that_no_row_has_is_an_error_before_anything_is_written(wayra):
    file = write([{"meta": {"url": "a"}}])
    result = wayra("filter", file, "--where=meta.ulr = 'a'", "-o", "kept.jsonl", status=1)
    assert 'no field "meta.ulr"' in result.err and not Path("kept.jsonl").exists()


ODD_ROWS = [
    {"m": {"url": "a", "n": 1}, "h": 2**64 - 1, "x": 1, "t": "a\ud83d", "l": [1, "a"]},
    {"m": {"url": "b", "n": "one"}, "h": -2, "x": 1.5, "t": "b", "l": []},
    {"m": "none", "h": 2**64 - 2, "x": "2", "t": 7, "l": ["\udc00"], "d": "2020-01-02"},
    {"m": {"\ud83d": [[]]}, "h": 2**127 + 1, "x": None, "c": [{"role": "u", "content": "hi"}]},
    {"h": 2**53 + 1, "c": [{"role": "u", "content": "hi"}, {"name": "f", "content": [{}]}]},
    {"h": float(2**53), "x": NAN, "t": None, "c": [{}]},
]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("m.url = 'a'", [0]),
        ("m is not null", [0, 1, 2, 3]),
        ("m.n = 'one'", [1]),
        (f"h = {2**64 - 1}", [0]),
        (f"h = {2**53 + 1} and h > 0 and h % 2 = 1", [4]),
        ("h % 2 = 1", [0, 3, 4]),
        ("x > 1", [1, 2]),
        ("t like 'a_' or t like '7'", [0, 2]),
        ("len(l) = 1", [2]),
        ("list_contains(l, 'a')", [0]),
        ("len(list_filter(c, lambda turn: turn.name = 'f')) = 1", [4]),
        ("c[1].role = 'u'", [3, 4]),
        ("coalesce(year(d::date), 0) = 0", [0, 1, 3, 4, 5]),
    ],
)
def test_a_row_gets_one_result_whatever_rows_are_beside_it(wayra, where, expected):
    assert kept(wayra, write(ODD_ROWS), where) == expected
    rows = [{"id": n} | row for n, row in enumerate(ODD_ROWS)]
    random.Random(0).shuffle(rows)
    Path("in").mkdir()
    for n, row in enumerate(rows):
        write([row], f"in/{n}.jsonl")
    assert sorted(kept(wayra, "in", where)) == expected


def test_a_hash_in_csv_is_exact(wayra):
    file = write([{"h": h} for h in (2**64 - 1, 2**64 - 2, -1, 0.5)], "in.csv")
    assert kept(wayra, file, f"h > {2**64 - 2}") == [0]


def test_a_clause_guards_those_after_it_and_an_error_names_its_row(wayra):
    file = write([{"x": x} for x in ("1", "many", "3")], "in.csv")
    assert kept(wayra, file, "x <> 'many' and x > 2") == [2]
    message = wayra("filter", file, "--where=x::int > 2", status=1).err
    assert "in.csv, line 3, where x is 'many'" in message


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (" and ".join(f"id <> {n}" for n in range(600)), [600]),
        (" or ".join(f"id = {n + 600}" for n in range(600)), [600]),
        (" + ".join(["id"] * 600) + " = 600", [1]),
    ],
    ids=["and", "or", "sum"],
)
def test_a_condition_may_have_600_terms(wayra, where, expected):
    assert kept(wayra, write([{}] * 601), where) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
@pytest.mark.parametrize(
    "value",
    ["repeat('x', 2000000000)", "range(id + 1000000000)"],
)
def test_a_condition_has_a_limit_on_memory(wayra, value):
    file = write([{}])
    assert "1 GB of memory" in wayra("filter", file, f"--where=len({value}) > 0", status=1).err
    assert kept(wayra, file, "len(repeat('x', 1000000)) > 0") == [0]


SLOW = "levenshtein(repeat('a', 100000 + id), repeat('b', 100000)) > 0"


def test_ctrl_c_stops_a_long_condition(wayra):
    file = write([{}] * 9)
    assert kept(wayra, file, "id = 0") == [0]  # DuckDB is now running
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        assert wayra("filter", file, "--where", SLOW, status=130).err == ""
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous_handler)
    assert kept(wayra, file, "id = 1") == [1]


@pytest.mark.slow
def test_ctrl_c_ends_a_job_whose_condition_runs_on_a_thread(wayra):
    program = (
        "import signal, sys; from wayra import cli; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(cli.main())"
    )
    files = write([{}], "a.jsonl"), write([{}] * 9, "b.jsonl")
    where = f"--where=case when id = 0 then true else {SLOW} end"
    command = [sys.executable, "-c", program, "filter", *files, where, "-o", "kept/"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as job:
        try:
            while job.poll() is None and not Path("kept/a.jsonl").exists():
                time.sleep(0.05)
            job.send_signal(signal.SIGINT)
            # Standard error ends only once DuckDB's process has gone too.
            assert job.communicate(timeout=20) == (None, b"")
        finally:
            job.kill()
    assert job.returncode == 130


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_texts_are_ordered_alike_in_every_format(wayra, name):
    pairs = [("10", "9"), ("9e-05", "0.98"), ("2021-01-01", "2020-12-31"), ("ana", "eva")]
    file = write([{"a": a, "b": b} for a, b in pairs], name)
    assert kept(wayra, file, "a > b") == [0, 2]
    assert kept(wayra, file, "id < 2 and a / b > 1") == [0]
    file = write([{"a": "10,5", "b": "9,5"}], name)
    assert "a number like 1234.5" in wayra("filter", file, "--where=a > b", status=1).err


def test_a_number_is_compared_with_its_text(wayra):
    assert kept(wayra, write([{"a": 10, "b": "9"}, {"a": "2", "b": 2}]), "a > b") == [0]
