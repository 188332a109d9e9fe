"""`--field` as a SQL expression, in `filter`, `report` and `evaluate`."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest

from shards import column, load, save

RATIO = "--field=small_perplexity / big_perplexity"
ROWS = [
    {"id": str(index), "small_perplexity": small, "big_perplexity": big, "small_n_tokens": 10}
    for index, (small, big) in enumerate([(9, 3), (5, 2), (8, 8), (1, 0), (0, 0), (None, 1)])
]


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv", "in.parquet"])
def test_a_ratio_is_ranked(wayra, name):
    save(name, ROWS)
    result = wayra("filter", name, RATIO, "--lowest=2", "--save-cutoffs=c.json", "--dropped=d.csv")
    assert column(result.rows, "id") == ["1", "2"]
    assert (
        "20 of 60 small_n_tokens (33.3%); dropped 4; 3 had no score; "
        "the rule keeps scores up to 2.5" in result.err
    )
    assert load("d.csv")[0]["reason"] == "small_perplexity / big_perplexity is too high"
    assert wayra("filter", name, "--cutoffs=c.json").rows == result.rows
    assert column(wayra("filter", name, RATIO, "--min=2.6").rows, "id") == ["0"]


def test_another_expression_does_not_resume(wayra):
    save("in.jsonl", ROWS)
    wayra("filter", "in.jsonl", RATIO, "--min=1", "-oout.jsonl")
    refused = wayra("filter", "in.jsonl", f"{RATIO} + 1", "--min=1", "-oout.jsonl", status=1)
    assert "was made with --field" in refused.err


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("name", ["a-b", "A / B", "loss (mean)", "my score", "avg(a)"])
def test_a_name_goes_before_an_expression(wayra, name, suffix):
    path = save(f"in.{suffix}", [{"a": 9, "id": "x", name: 1}, {"a": 0, "id": "y", name: 2}])
    if suffix == "csv":
        path.write_text("A title\n" + path.read_text())
    assert column(wayra("filter", path, "--field", name.lower(), "--lowest=1").rows, "id") == ["x"]
    assert column(wayra("filter", path, "--field", name, "--min=2").rows, "id") == ["y"]


def test_the_header_is_found_by_the_fields_of_an_expression(wayra):
    Path("in.csv").write_text("Scores\nid;a;b\nx;4;3\ny;4;1\n")
    assert column(wayra("filter", "in.csv", "--field=a-b", "--highest=1").rows, "id") == ["y"]


@pytest.mark.parametrize("files", [("a.jsonl", "b.jsonl"), ("b.jsonl", "a.jsonl")])
def test_a_name_that_only_one_input_has_is_an_error(wayra, files):
    save("a.jsonl", [{"s": 5, "s-2": 1}])
    save("b.jsonl", [{"s": 5}])
    assert files[1] in wayra("filter", *files, "--field=s-2", "--max=9", status=1).err


def test_nested_fields_mixed_types_and_a_guard(wayra):
    values = [{"x": 4, "l": [1]}, {"x": 2.5, "l": [2]}, {"x": 1, "l": [-3]}, {"l": [4]}]
    save("in.jsonl", [{"id": index, "m": value} for index, value in enumerate(values)])
    arguments = ("filter", "in.jsonl", "--field=m.x * m.l[1]::utinyint", "--min=4.5")
    assert (
        "--field fails on in.jsonl, line 3, where m.x is 1 and m.l[1] is -3"
        in wayra(*arguments, status=1).err
    )
    assert column(wayra(*arguments, "--where=m.l[1] >= 0").rows, "id") == [1]


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("small_perplexity / bug", 'no field "bug"'),
        ("bug", 'no field "bug"'),
        ("small_perplexity /", "--field is not a SQL expression"),
        ("small_perplexity / avg(big_perplexity)", "--field must depend on one row alone"),
        ("id || 'x'", "--field fails on"),
    ],
)
def test_a_bad_expression(wayra, name, field, message):
    save(name, ROWS)
    assert message in wayra("filter", name, "--field", field, "--max=1", "-oout/", status=1).err
    assert not list(Path("out").glob("in.*"))


def test_a_random_score_is_independent_of_a_random_condition(wayra):
    save("in.jsonl", [{"id": index} for index in range(2000)])
    kept = wayra("filter", "in.jsonl", "--where=random() < 0.5", "--field=random()", "--min=0.5")
    assert 400 < len(kept.rows) < 600
    assert len(wayra("filter", "in.jsonl", "--field=random()", "--lowest=77").rows) == 77


def test_evaluate(wayra):
    save("in.jsonl", [{**row, "bad": row["id"] in "01"} for row in ROWS])
    result = json.loads(wayra("evaluate", "in.jsonl", RATIO, "--label=bad", "--json").out)
    assert (result["auc"], result["skipped"]) == (1, 3)
    arguments = ("--field=small_perplexity > 8 or big_perplexity = 2", "--label=bad", "--json")
    assert json.loads(wayra("evaluate", "in.jsonl", *arguments).out)["auc"] == 1


def test_the_report_and_its_command(wayra):
    save("in.parquet", [{**row, "text": f"text {row['id']}"} for row in ROWS])
    page = wayra("report", "in.parquet", RATIO, "-o-").out
    assert "<h1>small_perplexity / big_perplexity</h1>" in page
    assert "3 documents and 30 tokens" in page
    assert "text 2" in page
    _, *words = shlex.split(html.unescape(re.search("wayra filter [^<]*95", page)[0]))
    wayra(*words)
    assert column(load("kept/in.parquet"), "id") == ["0", "1", "2"]
