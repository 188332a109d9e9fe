"""`wayra filter` by score, by percentile and into buckets."""

import json
from pathlib import Path

import numpy as np
import pytest

from shards import column, load, save
from wayra.corpus.curate.cutoffs import Bounds, GroupCutoffs, Rule


def test_an_absolute_range_includes_both_ends(wayra, scored):
    result = wayra("filter", "scored", "--min", 99, "--max", 2000)
    assert result.rows == [row for row in scored if row["perplexity"] in (99, 100, 1000, 2000)]
    assert result.err == (
        "kept 4 of 201 rows (2.0%) and 202 of 10,100 tokens (2.0%); dropped 197; 1 had no score\n"
    )


def test_percentiles_are_taken_within_each_group_and_across_shards(wayra, scored):
    bounds = ("--min-percentile", 7, "--max-percentile", 55)
    result = wayra("filter", "scored", "--by", "meta.lang", *bounds, "-o", "kept")
    kept = load("kept/a.jsonl") + load("kept/b.parquet")
    assert kept == [row for row in scored if 7 < row["n_tokens"] <= 55]
    assert "pt: kept 48 of 100 rows (48.0%)" in result.err


def test_buckets_are_cut_at_the_30th_and_60th_percentiles(wayra, scored):
    result = wayra("filter", "scored", "--by", "meta.lang", "--buckets")
    names = [None] + ["head"] * 30 + ["middle"] * 30 + ["tail"] * 40
    assert result.rows == [{**row, "bucket": names[row["n_tokens"]]} for row in scored]
    assert "60 head, 60 middle, 80 tail" in result.err
    save("again.jsonl", result.rows)
    assert "--prefix" in wayra("filter", "again.jsonl", "--buckets", status=1).err
    assert "b_bucket" in wayra("filter", "again.jsonl", "--buckets", "--prefix", "b_").rows[0]


@pytest.mark.parametrize("seed", range(10))
def test_a_percentile_splits_the_rows_where_numpy_does(wayra, seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(2, 1, rng.integers(1, 300)).round().tolist()  # with many ties
    percent = rng.uniform(0, 100)
    cut = np.percentile(values, percent, method="inverted_cdf")
    save("in.jsonl", [{"perplexity": value} for value in values])
    for flag, keeps in (("--max-percentile", cut.__ge__), ("--min-percentile", cut.__lt__)):
        kept = column(wayra("filter", "in.jsonl", flag, percent).rows, "perplexity")
        assert kept == list(filter(keeps, values))


def test_spellings_of_one_tag_are_one_group(wayra):
    tags = ["es", "ES", " es ", "\uff45\uff53", None, ""]
    save("in.jsonl", [{"lang": tag, "perplexity": n} for n, tag in enumerate(tags)])
    result = wayra("filter", "in.jsonl", "--by", "lang", "--max-percentile", 25)
    assert column(result.rows, "perplexity") == [0, 4]


@pytest.mark.parametrize(
    ("tags", "group_count"),
    [
        ([2020, 2020.0, "2020", "2020.00", " 2.02E3"], 1),
        ([0, -0.0, "0.0"], 1),
        ([0.5, ".5", "0.50"], 1),
        ([10**16, 1e16], 1),
        ([None, float("nan"), ""], 1),
        ([7, "007", "+7", 70], 4),
        ([2**63, 2**63 + 1], 2),
    ],
)
def test_spellings_of_one_number_are_one_group(wayra, tags, group_count):
    save("in.jsonl", [{"year": tag, "perplexity": n} for n, tag in enumerate(tags)])
    rule = "--by=year", "--max-percentile=1"
    assert len(wayra("filter", "in.jsonl", *rule).rows) == group_count
    wayra("filter", "in.jsonl", *rule, "--save-cutoffs=c.json", "--unseen=error")
    assert len(wayra("filter", "in.jsonl", "--cutoffs=c.json").rows) == group_count


def test_saving_cutoffs_prints_them(wayra):
    save("in.jsonl", [{"lang": "es" if n <= 4 else "pt", "perplexity": n} for n in range(1, 7)])
    command = "filter", "in.jsonl", "--by=lang", "--highest=2", "--save-cutoffs=c.json"
    assert wayra(*command).err.splitlines()[-3:] == [
        "wrote c.json",
        "es: the rule keeps scores of at least 3",
        "pt: the rule keeps scores of any size",
    ]


@pytest.mark.parametrize(("years", "status"), [([2020.0, 2020.0], 0), ([2020, 2020.0], 1)])
def test_an_older_job_stops_only_if_its_groups_have_merged(wayra, years, status):
    save("in.jsonl", [{"year": year, "perplexity": 1.0} for year in years])
    command = "filter", "in.jsonl", "--by=year", "--max-percentile=50", "-o", "kept.jsonl"
    wayra(*command)
    path = Path(".wayra/kept.jsonl.record")
    record = json.loads(path.read_text())
    old_bounds = {str(year): Bounds(-np.inf, 1.0, (1.0, 1.0)) for year in years}
    record["settings"]["cut-offs"] = GroupCutoffs(Rule("perplexity", high=1), old_bounds).digest
    record["settings"].pop("groups", None)
    path.write_text(json.dumps(record))
    assert ("2020 and 2020.0" in wayra(*command, status=status).err) == bool(status)


def test_the_first_rows_may_lack_their_group(wayra):
    save("in.jsonl", [{"perplexity": 1}] * 5000 + [{"lang": "es", "perplexity": 9}])
    assert len(wayra("filter", "in.jsonl", "--by=lang", "--max-percentile=50").rows) == 5001


def test_the_summary_shows_just_the_bounds_that_there_are(wayra):
    rows = [{"perplexity": 1e308, "n_tokens": 1e308}] * 2 + [{"perplexity": 10**400}]
    summary = "kept 2 of 3 rows (66.7%); dropped 1; 1 had no score"
    assert wayra("filter", save("in.jsonl", rows), "--min-percentile=0").err == f"{summary}\n"
    assert (
        wayra("filter", "in.jsonl", "--max-percentile=50").err
        == f"{summary}; the rule keeps scores up to 1e+308\n"
    )


@pytest.mark.parametrize(
    ("options", "kept", "words"),
    [
        (["--min-percentile=50"], [3, 4], "above 2"),
        (["--min=4", "--min-percentile=50"], [4], "of at least 4"),
        (["--highest=2"], [3, 4], "of at least 3"),
    ],
)
def test_the_summary_says_whether_the_lower_bound_is_kept(wayra, options, kept, words):
    result = wayra("filter", save("in.jsonl", [{"perplexity": n} for n in (1, 2, 3, 4)]), *options)
    assert [row["perplexity"] for row in result.rows] == kept
    assert result.err.endswith(f"the rule keeps scores {words}\n")


def test_a_new_shard_moves_the_cut_offs_of_the_old_ones(wayra, scored):
    command = ("filter", "scored", "--max-percentile", 50, "-o", "kept")
    wayra(*command)
    save("scored/c.jsonl", [{"perplexity": 0.5}] * 201)
    assert "cut-offs" in wayra(*command, status=1).err
    wayra(*command, "--overwrite")
    assert load("kept/a.jsonl") == []


def test_a_record_does_not_grow_with_the_groups(wayra):
    save("in.jsonl", [{"site": n % 500, "perplexity": n} for n in range(1000)])
    command = ("filter", "in.jsonl", "--by", "site", "--max-percentile", 50, "-o", "out.jsonl")
    first = wayra(*command).err.splitlines()
    assert first[0].startswith("0: kept 1 of 2 rows") and first[-2] == "and 470 smaller groups"
    assert Path(".wayra/out.jsonl.record").stat().st_size < 2000
    again = wayra(*command).err.splitlines()
    assert again == ["only the total counts the 1,000 rows from an earlier run", first[-1]]


def test_a_rule_is_needed_and_must_make_sense(wayra, scored):
    assert "say what to keep" in wayra("filter", "scored", status=1).err
    assert "above" in wayra("filter", "scored", "--min", 5, "--max", 1, status=1).err
    assert "--by" in wayra("filter", "scored", "--by", "lang", "--buckets", status=1).err
