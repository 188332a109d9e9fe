"""`wayra filter --lowest` and `--highest`, against sorting all the rows."""

import json
import random
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from shards import column, load, save
from wayra.corpus.curate import selection
from wayra.corpus.curate.judging import Judge
from wayra.protocol.errors import WayraError

SCORES = [None, float("nan"), -1e300, -2.5, -0.0, 0.0, 5e-324, 1, 1.0000000000000002, 7, 1e300]


def best(rows, end, budget, count_field=None):
    """Return the ids of the rows that a stable sort within each language puts within the budget."""
    scored = [row for row in rows if row["s"] is not None and not np.isnan(row["s"])]
    spent = Counter()
    ids = []
    for row in sorted(scored, key=lambda row: row["s"], reverse=end == "highest"):
        spent[row["lang"]] += row[count_field] if count_field else 1
        if spent[row["lang"]] <= budget:
            ids.append(row["id"])
    return sorted(ids)


def ids_in(folder):
    return sorted(row["id"] for path in Path(folder).glob("[a-z]*.*") for row in load(path))


def random_rows(rng, count):
    return [
        {
            "id": index,
            "lang": rng.choice(["es", "es", "pt", "en"]),
            "s": rng.choice(SCORES) if rng.random() < 0.7 else rng.gauss(0, 3),
            "size": rng.choice([0, 0.5, 1, 2, 9]),
        }
        for index in range(count)
    ]


@pytest.mark.parametrize("seed", range(16))
def test_the_kept_rows_are_those_that_sorting_gives(wayra, monkeypatch, seed):
    monkeypatch.setattr(selection, "_RECORDS_PER_READ", 50)
    rng = random.Random(seed)
    rows = random_rows(rng, 300)
    for name, part in (
        ("a.jsonl", rows[:80]),
        ("b.parquet", rows[80:200]),
        ("c.jsonl", rows[200:]),
    ):
        save(f"in/{name}", part)
    end = ("lowest", "highest")[seed % 2]
    count_field = "size" if seed % 4 < 2 else None
    budget = rng.choice([1, 20, 45, 70, 110])
    rule = ["--field=s", "--by=lang", f"--{end}={budget}"]
    rule += [f"--count-field={count_field}"] if count_field else []
    wayra("filter", "in", *rule, "-okept/", "--dropped=dropped/", "--save-cutoffs=c.json")
    wanted = best(rows, end, budget, count_field)
    assert ids_in("kept") == wanted
    assert ids_in("dropped") == sorted(set(range(300)) - set(wanted))
    one_by_one = [wayra("filter", path, "--cutoffs=c.json").rows for path in Path("in").iterdir()]
    assert sorted(row["id"] for shard in one_by_one for row in shard) == wanted


def test_a_budget_of_tokens_and_its_summary(wayra, scored):
    result = wayra("filter", "scored", "--by=meta.lang", "--lowest=14", "--count-field=n_tokens")
    assert result.rows == [row for row in scored if 1 <= row["n_tokens"] <= 4]
    assert "es: kept 4 of 101 rows (4.0%) and 10 of 5,050 tokens" in result.err
    assert "keeps scores up to 4000\n" in result.err


def test_the_budget_is_spent_on_rows_that_pass_the_rest_of_the_rule(wayra, scored):
    def kept(*rule):
        return sorted(column(wayra("filter", "scored", *rule).rows, "perplexity"))

    assert kept("--highest=2", "--max=50") == [49, 50]
    assert kept("--lowest=2", "--where=n_tokens > 10") == [11, 12]
    assert kept("--lowest=2", "--by=meta.lang", "--min-percentile=5") == [6, 7, 6000, 7000]
    assert column(wayra("filter", "scored", "--highest=1", "--buckets").rows, "bucket") == ["tail"]


def test_a_budget_that_is_not_filled(wayra, scored):
    result = wayra("filter", "scored", "--by=meta.lang", "--highest=101")
    assert len(result.rows) == 200
    assert "fewer than 101 rows to keep in es, pt" in result.err
    assert "fewer" not in wayra("filter", "scored", "--highest=200").err


def test_ties_have_a_reason_and_other_inputs_keep_them_all(wayra):
    save("a.jsonl", [{"id": n, "perplexity": value} for n, value in enumerate([2, 3, 2, 1, None])])
    result = wayra("filter", "a.jsonl", "--lowest=2", "--dropped=d.jsonl", "--save-cutoffs=c.json")
    assert column(result.rows, "id") == [0, 3]
    assert column(load("d.jsonl"), "reason") == [
        "perplexity is too high",
        "perplexity ties with an earlier row, and the budget is spent",
        "perplexity is missing",
    ]
    assert "every row of that score" in result.err
    shutil.copy("a.jsonl", "b.jsonl")
    assert column(wayra("filter", "b.jsonl", "--cutoffs=c.json").rows, "id") == [0, 2, 3]


def test_saved_cutoffs_apply_their_scores_to_a_larger_corpus(wayra):
    sample = [("es", 1), ("es", 4), ("es", 6), ("pt", 2), ("pt", 30), ("pt", 40)]
    save("sample.jsonl", [{"lang": lang, "perplexity": value, "n": 5} for lang, value in sample])
    rule = ("--by=lang", "--lowest=10", "--count-field=n")
    wayra("filter", "sample.jsonl", *rule, "--save-cutoffs=c.json")
    languages = ("es", "pt", "en")
    save("all.jsonl", [{"lang": lang, "perplexity": n} for lang in languages for n in range(50)])
    kept = wayra("filter", "all.jsonl", "--cutoffs=c.json").rows
    assert Counter(column(kept, "lang")) == {"es": 5, "pt": 31, "en": 3}
    kept = wayra("filter", "all.jsonl", "--cutoffs=c.json", "--unseen=drop", *rule).rows
    assert len(kept) == 36
    refused = wayra("filter", "all.jsonl", "--cutoffs=c.json", "--lowest=9", status=1)
    assert "drop --lowest" in refused.err


def test_a_job_that_stops_among_ties_resumes(wayra, monkeypatch):
    rows = [{"id": n, "perplexity": 1} for n in range(30)]
    for index, name in enumerate("abc"):
        save(f"in/{name}.jsonl", rows[10 * index : 10 * index + 10])
    judge = Judge.decide

    def fail_in_second_shard(self, rows, source):
        if source.name == "b.jsonl":
            raise WayraError("stopped")
        return judge(self, rows, source)

    outputs = ("-okept/", "--dropped=dropped/")
    with monkeypatch.context() as patch:
        patch.setattr(Judge, "decide", fail_in_second_shard)
        wayra("filter", "in", "--lowest=15", *outputs, status=1)
    assert "--lowest 15" in wayra("filter", "in", "--lowest=16", *outputs, status=1).err
    reordered = ("in/c.jsonl", "in/b.jsonl", "in/a.jsonl")
    assert "cut-offs" in wayra("filter", *reordered, "--lowest=15", *outputs, status=1).err
    assert "kept 15 of 30" in wayra("filter", "in", "--lowest=15", *outputs).err
    assert (ids_in("kept"), ids_in("dropped")) == (list(range(15)), list(range(15, 30)))


@pytest.mark.parametrize(
    ("row", "message"),
    [({}, 'no field "n"'), ({"n": None}, "can't count"), ({"n": -1}, "can't count")],
)
def test_a_row_that_cannot_be_counted(wayra, row, message):
    save("in.jsonl", [{"perplexity": 1, "n": 1}, {"perplexity": None}, {"perplexity": 2, **row}])
    arguments = ("filter", "in.jsonl", "--lowest=5", "--count-field=n")
    error = wayra(*arguments, status=1).err
    assert "in.jsonl, line 3" in error
    assert message in error
    assert len(wayra(*arguments, "--where=n > 0").rows) == 1


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("7", 7),
        ("50,000", 50_000),
        ("50k", 50_000),
        ("1.1M", 1_100_000),
        ("10B", 10**10),
        ("1e3", 1000),
    ],
)
def test_the_spellings_of_a_budget(wayra, text, number):
    save("in.jsonl", [{"perplexity": 1}])
    wayra("filter", "in.jsonl", "--highest", text, "--save-cutoffs=c.json")
    assert json.loads(Path("c.json").read_text())["rule"]["highest"] == number


@pytest.mark.parametrize("text", ["0", "-1", "50.000", "1,5M", "0.0001k", "10%", "10GB", "nan"])
def test_what_is_no_budget(wayra, capfd, text):
    with pytest.raises(SystemExit):
        wayra("filter", "in.jsonl", f"--lowest={text}")
    assert "not a whole number" in capfd.readouterr().err


def test_a_count_field_needs_a_budget(wayra, scored):
    assert "--lowest" in wayra("filter", "scored", "--max=5", "--count-field=n", status=1).err


def test_memory_does_not_grow_with_the_rows_or_the_budget(monkeypatch):
    monkeypatch.setattr(selection, "_RECORDS_PER_READ", 4096)
    batch_rows, row_count = 4000, 400_000
    scores = np.random.default_rng(0).lognormal(3, 1, row_count)
    tracemalloc.start()
    try:
        with selection.Selection() as rows:
            for start in range(0, row_count, batch_rows):
                positions = np.arange(start, start + batch_rows)
                rows.add(
                    np.zeros(batch_rows, int), scores[positions], positions, np.ones(batch_rows)
                )
            cut = rows.cuts(300_000)[0]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [cut.last_kept_score, cut.first_dropped_score] == sorted(scores)[299_999:300_001]
    assert peak_bytes < 2 * row_count


@pytest.mark.parametrize("end", ["--lowest=10", "--highest=10"])
def test_a_budget_that_keeps_no_row_says_so(wayra, end):
    save("in.jsonl", [{"s": 1, "n": 50, "lang": "es"}, {"s": 1, "n": 10, "lang": "pt"}])
    ran = wayra("filter", "in.jsonl", "--field=s", "--by=lang", end, "--count-field=n")
    assert [row["lang"] for row in ran.rows] == ["pt"]
    assert "no row is kept in es, since the best one alone has more than 10 n" in ran.err
