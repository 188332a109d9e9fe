import random
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from shards import column, load, save


@pytest.fixture
def scored(wayra):
    """1 to 100 in Spanish and 1,000 times that in Portuguese, over two shards, and one null."""
    rows = [
        {"text": f"{lang} text {n}", "meta": {"lang": lang}, "perplexity": n * k, "n_tokens": n}
        for lang, k in (("es", 1.0), ("pt", 1000.0))
        for n in range(1, 101)
    ]
    rows.append({"text": "", "meta": {"lang": "es"}, "perplexity": None, "n_tokens": 0})
    random.Random(0).shuffle(rows)
    save("scored/a.jsonl", rows[:90])
    save("scored/b.parquet", rows[90:])
    return rows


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
    pick = np.random.default_rng(seed)
    values = pick.lognormal(2, 1, pick.integers(1, 300)).round().tolist()  # with many ties
    percent = pick.uniform(0, 100)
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


class Page(HTMLParser):
    def __init__(self, path="report.html"):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(attributes)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_tells_what_each_cut_off_keeps(wayra, scored):
    wayra("report", "scored", "--by", "meta.lang")
    text = Page().text
    assert "200 documents and 10,100 tokens in 2 shards" in text
    assert "no score: 1." in text and "log scale" in text
    assert "es 100 5,050 5 30 50 60 95 pt 100 5,050 5,000 30,000" in text
    assert "30 30,000 30 30.0% 465 9.2%" in text
    order = ["head up to 30 ", "es text 5 ", "middle up to 60 ", "es text 42"]
    assert (row_numbers := list(map(text.rindex, order))) == sorted(row_numbers)
    assert row_numbers[-1] < text.index("tail above 60 ") < text.index("es text 99")


def test_texts_stay_text_in_the_report(wayra):
    markup = '"><script>alert(1)</script><img src=x onerror=alert(1)>{{ 7*7 }}'
    save("<b>.jsonl", [{"text": markup, "lang": markup, "perplexity": 5}])
    wayra("report", "<b>.jsonl", "--by", "lang")
    page = Page()
    assert page.text.count(markup) == 3 and "<b>.jsonl" in page.text
    assert not page.tags & {"script", "img", "link"}
    assert {value for name, value in page.attributes if name in ("href", "src")} == {"#group-1"}


@pytest.mark.parametrize("values", [[7.0], [7.0, 7.0001], [1e-300, 1e300], [-50.0, 0.0], [0.0]])
def test_the_report_draws_any_range(wayra, values):
    save("in.jsonl", [{"text": "t", "score": value} for value in values])
    wayra("report", "in.jsonl", "--field", "score", "-o", "pages/a.html")
    assert Path("pages/a.html").read_text("utf-8").count("<rect") == len(values)


def test_the_report_needs_scores_but_not_texts(wayra):
    assert "--text-field" in wayra("report", save("in.jsonl", [{"perplexity": 1}])).err
    assert "No sample." in Page().text
    save("in.jsonl", [{"text": "", "perplexity": None}])
    assert "nothing to show" in wayra("report", "in.jsonl", status=1).err
