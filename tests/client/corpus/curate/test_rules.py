"""`wayra filter` with `--where`, `--dropped` and saved cut-offs."""

import json
import math
from pathlib import Path

import pytest

from shards import column, load, save
from wayra.corpus.curate.cutoffs import Bounds, GroupCutoffs, Rule
from wayra.corpus.write.base import Output

ROWS = [
    {"id": n, "language": ("es", "pt", "en")[n % 3], "junk": n % 10 / 10, "perplexity": n + 1.0}
    | {"n_tokens": 10 * n, "checked": n % 2 == 0}
    for n in range(120)
]
WHERE = "junk < 0.5 and language in ('es', 'pt') and n_tokens > 50"
PASSING = [r for r in ROWS if r["junk"] < 0.5 and r["language"] != "en" and r["n_tokens"] > 50]


def ids(rows):
    return [int(row["id"]) for row in rows]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_condition_means_the_same_in_every_format(wayra, suffix):
    file = save(f"in.{suffix}", ROWS)
    assert ids(wayra("filter", file, "--where", WHERE).rows) == ids(PASSING)
    result = wayra("filter", file, "--where", "Checked and not ID between 3 and 200 -- a remark")
    assert ids(result.rows) == [0, 2]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_condition_needs_only_the_fields_that_it_names(wayra, suffix):
    rows = [{"id": 0, "meta": {"url": "a.org"}, "tags": ["x"], "a b": None}]
    rows += [{"id": 1, "meta": {"url": "b.com"}, "tags": [], "a b": None}, {"id": 2}]
    if suffix == "parquet":  # every row of a table has every column
        rows = [dict.fromkeys(rows[0]) | row for row in rows]
    file = save(f"in.{suffix}", rows)
    for where, kept in {
        "meta.url like '%.org'": [0],
        "len(list_filter(tags, lambda t: t = 'x')) = 0": [1],
        "\"a b\" = 'x' or meta is null": [2],
        "true": [0, 1, 2],
    }.items():
        assert ids(wayra("filter", file, "--where", where).rows) == kept


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("junk <", "not a SQL condition"),
        ("true; select 2", "just one"),
        ("true order by junk limit 1", "just one"),
        ("jnuk < 1", 'no field "jnuk" (found: id, language'),
        ("jnuk < 1", "; correct the name in --where, or if you meant a text"),
        ('language = "es"', "put it in single quotes: 'es'"),
        ("language < 3", "--where fails on in.jsonl"),
        ("junk < avg(junk)", "aggregate"),
        ("exists (select 1 from read_text('in.jsonl'))", "a subquery"),
        ("exists (select 1 from 'in.jsonl')", "a subquery"),
    ],
)
def test_a_wrong_condition_is_named(wayra, where, message):
    assert message in wayra("filter", save("in.jsonl", ROWS), "--where", where, status=1).err


def test_percentiles_are_of_the_rows_that_pass_and_the_others_get_a_reason(wayra):
    save("in/a.jsonl", ROWS[:70])
    save("in/b.parquet", ROWS[70:])
    rule = "--where", WHERE, "--max-percentile", 50, "--min", 12
    wayra("filter", "in", *rule, "-o", "kept", "--dropped", "dropped")
    kept, dropped = (load(f"{f}/a.jsonl") + load(f"{f}/b.parquet") for f in ("kept", "dropped"))
    assert kept == [
        row for row in PASSING[: math.ceil(len(PASSING) / 2)] if row["perplexity"] >= 12
    ]
    assert sorted(ids(kept + dropped)) == ids(ROWS)
    reasons = dict(zip(ids(dropped), column(dropped, "reason"), strict=True))
    assert [reasons[n] for n in (5, 0, 10, 114)] == [
        "not (junk < 0.5)",
        "not (n_tokens > 50)",
        "perplexity is too low",
        "perplexity is too high",
    ]
    assert "two places" in wayra("filter", "in", *rule, "-o", "x", "--dropped=x/y", status=1).err


@pytest.mark.parametrize("behind", ["kept", "dropped"])
def test_two_outputs_resume_from_where_each_stands(wayra, monkeypatch, behind):
    rows = [{"id": n, "pad": "x" * 500} for n in range(6000)]
    command = "filter", save("in.jsonl", rows), "--where=id % 3 = 0", "-o", "kept.jsonl"
    command += "--dropped", "dropped.jsonl"
    write, calls = Output.write, []

    def failing(self, batch):
        calls.append(self.target.name)
        if calls.count(f"{behind}.jsonl") == 3:
            raise OSError("the disk is full")
        write(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(Output, "write", failing)
        patch.setattr("wayra.corpus.write.shard._CHECKPOINT_SECONDS", 0)
        wayra(*command, status=1)
    assert "kept 2,000 of 6,000" in wayra(*command).err
    assert ids(load("kept.jsonl")) == list(range(0, 6000, 3))
    assert ids(load("dropped.jsonl")) == [n for n in range(6000) if n % 3]
    Path("dropped.jsonl").unlink()
    wayra(*command)
    assert len(load("dropped.jsonl")) == 4000 and len(load("kept.jsonl")) == 2000


RULE = "--where=junk < 0.5", "--by=language", "--min-percentile=10", "--max-percentile=80"


def test_saved_cutoffs_give_the_same_rows_in_one_pass(wayra, monkeypatch):
    expected = wayra("filter", save("in.jsonl", ROWS), *RULE, "--buckets").rows
    assert not wayra("filter", "in.jsonl", *RULE, "--buckets", "--save-cutoffs", "c.json").out
    monkeypatch.delattr("wayra.corpus.curate.distribution.Distribution.add")
    halves = save("a.jsonl", ROWS[:50]), save("b.jsonl", ROWS[50:])
    assert [r for f in halves for r in wayra("filter", f, "--cutoffs=c.json").rows] == expected
    assert "drop --max" in wayra("filter", "a.jsonl", "--cutoffs=c.json", "--max=3", status=1).err


def test_a_group_that_the_cutoffs_have_not_seen(wayra):
    sample = save("sample.jsonl", [row for row in ROWS if row["language"] != "en"])
    wayra("filter", sample, *RULE, "--save-cutoffs=keep.json", "--unseen=keep")
    wayra("filter", sample, *RULE, "--save-cutoffs=drop.json", "--unseen=drop")
    english = save("en.jsonl", ROWS[2::3])
    kept = wayra("filter", english, "--cutoffs=keep.json")
    assert len(kept.rows) == 20 and "no cut-offs were saved for en, whose rows are kept" in kept.err
    assert not wayra("filter", english, "--cutoffs=drop.json", "--dropped=d.jsonl").rows
    assert column(load("d.jsonl"), "reason").count("its group has no cut-offs") == 20
    assert '"en"' in wayra("filter", english, "--cutoffs=drop.json", "--unseen=error", status=1).err


def test_an_unseen_group_is_cut_as_the_whole_sample_was(wayra):
    sample = [{"lang": "es" if n <= 50 else "pt", "perplexity": n} for n in range(1, 101)]
    rule = "--by=lang", "--max-percentile=90", "--buckets"
    wayra("filter", save("sample.jsonl", sample), *rule, "--save-cutoffs=c.json")
    save("in.jsonl", [{"lang": "qu", "perplexity": n} for n in (30, 60, 90, 91, 1e9, None)])
    command = "filter", "in.jsonl", "--cutoffs=c.json", "-o", "kept.jsonl"
    summary = wayra(*command).err
    assert column(load("kept.jsonl"), "bucket") == ["head", "middle", "tail"]
    assert "qu: kept 3 of 6 rows" in summary and "keeps scores up to 90, head up to 30," in summary
    assert "saved for qu, whose rows are cut as the whole sample was: 5 rows" in summary
    assert "cut as the whole sample was: 5 rows" in wayra(*command).err  # from the record
    assert "--unseen" in wayra(*command, "--unseen=keep", status=1).err


def test_cutoffs_need_a_scored_row(wayra):
    command = "filter", save("in.jsonl", [{"perplexity": None}]), "--max-percentile=9"
    assert "no row has a value" in wayra(*command, "--save-cutoffs=c.json", status=1).err


def test_cutoffs_of_format_1_keep_their_groups_and_their_rule(wayra):
    rule = {"field": "perplexity", "by": "year", "high_percentile": 50.0}
    groups = {
        name: {"rows": 9, "low": "-inf", "high": high, "edges": [high, high]}
        for name, high in {"2020": 1.0, "2020.0": 5.0}.items()
    }
    stored = {"format": 1, "rule": rule, "models": {}, "unseen": "keep", "groups": groups}
    Path("c.json").write_text(json.dumps(stored))
    cases = [(2020, 3), (2020.0, 3), (2020.0, 6), (2021, 1e9)]
    save("in.jsonl", [{"id": n, "year": y, "perplexity": p} for n, (y, p) in enumerate(cases)])
    command = "filter", "in.jsonl", "--cutoffs=c.json"
    assert ids(wayra(*command).rows) == [1, 3]
    assert "save it again" in wayra(*command, "--unseen=overall", status=1).err


@pytest.mark.parametrize(
    ("rule", "size", "kept", "words"),
    [
        (
            "--max-percentile=90",
            9,
            9,
            '10 ranked rows, and "gl" has 9; there it is simply the high',
        ),
        ("--max-percentile=90", 9, 9, "so it drops no row"),
        ("--max-percentile=10", 9, 1, "lowest score, so it keeps more than 10%"),
        ("--min-percentile=90", 9, 0, "so it keeps no row"),
        ("--min-percentile=10", 9, 8, "so it drops more than 10%"),
        ("--max-percentile=99.9", 999, 999, "99.9 needs at least 1,000 ranked rows"),
        ("--buckets", 3, 3, 'more than 30% of the rows are "head"'),
    ],
)
def test_a_group_too_small_for_a_percentile_is_explained(wayra, rule, size, kept, words):
    rows = [{"language": "gl", "perplexity": n} for n in range(size + 1)]
    result = wayra("filter", save("small.jsonl", rows[:-1]), "--by=language", rule)
    assert len(result.rows) == kept and words in result.err
    assert f"and the input has {size};" in wayra("filter", "small.jsonl", rule).err
    assert "needs at least" not in wayra("filter", save("enough.jsonl", rows), rule).err


def test_a_small_group_is_saved_with_its_own_cutoffs(wayra):
    rows = [{"language": "es", "perplexity": n} for n in range(50)]
    save("in.jsonl", [*rows, {"language": "gl", "perplexity": 1e9}])
    rule = "--by=language", "--max-percentile=90"
    saved = wayra("filter", "in.jsonl", *rule, "--save-cutoffs=c.json")
    applied = wayra("filter", "in.jsonl", "--cutoffs=c.json")
    assert applied.rows == wayra("filter", "in.jsonl", *rule).rows
    for result in (saved, applied):
        assert 'in the sample "gl" has 1;' in result.err and "a larger sample" in result.err


def test_no_bound_is_shown_where_no_row_was_ranked(wayra):
    wayra("filter", save("sample.jsonl", ROWS), *RULE, "--save-cutoffs=by.json")
    wayra("filter", "sample.jsonl", RULE[0], RULE[-1], "--save-cutoffs=all.json")
    save("in.jsonl", [{"language": None, "junk": 1, "perplexity": 5}] * 2)
    for options in (RULE, ["--cutoffs=by.json"], ["--cutoffs=all.json"]):
        summary = wayra("filter", "in.jsonl", *options).err
        assert "kept 0 of 2 rows" in summary and "keeps scores" not in summary


def test_cutoffs_of_format_1_are_read(wayra):
    stored = """{"format": 1, "rule": {"field": "perplexity", "by": "language", "where": null,
        "low": null, "high": null, "low_percentile": null, "high_percentile": 60.0,
        "buckets": false}, "models": {}, "unseen": "drop",
        "groups": {"es": {"rows": 9, "low": "-inf", "high": 7.0, "edges": [3.0, 7.0]}}}"""
    Path("c.json").write_text(stored)
    assert ids(wayra("filter", save("in.jsonl", ROWS), "--cutoffs=c.json").rows) == [0, 3, 6]
    for text, message in ((stored.replace(": 1,", ": 4,"), "upgrade"), ("[]", "--save-cutoffs")):
        Path("c.json").write_text(text)
        assert message in wayra("filter", "in.jsonl", "--cutoffs=c.json", status=1).err


@pytest.mark.parametrize(
    ("bounds", "digest"),
    [
        ({}, "4f53cda18c2b"),
        ({"all": Bounds(-math.inf, 7.0, (3.0, 7.0))}, "a87149e2103e"),
        (
            {
                "pt": Bounds(1.0000000000000002, 1e16, (1e-05, 0.1)),
                "(none)": Bounds(-1.7976931348623157e308, -math.inf, (-math.inf, -math.inf)),
                "español": Bounds(-0.0, math.inf),
                "l'中": Bounds(0.5, 2.5, (1.0, 2.0)),
            },
            "1a2c1e566703",
        ),
    ],
)
def test_the_digest_is_that_of_release_2(bounds, digest):
    """Stored resume records hold these digests, so a job resumes only while they stay the same."""
    assert GroupCutoffs(Rule("perplexity", high_percentile=60.0), bounds).digest == digest


def test_a_record_holds_the_settings_and_counts_of_release_2(wayra):
    wayra("filter", save("in.jsonl", ROWS), *RULE, "--buckets", "-o", "kept.jsonl")
    record = json.loads(Path(".wayra/kept.jsonl.record").read_text())
    assert {name: value for name, value in record["settings"].items() if value is not None} == {
        "command": "filter",
        "--field": "perplexity",
        "--by": "language",
        "--where": "junk < 0.5",
        "--min-percentile": 10.0,
        "--max-percentile": 80.0,
        "--buckets": "bucket",
        "cut-offs": "222dff7f7f62",
        "--format": "jsonl",
        "output": "jsonl",
    }
    assert record["counts"] == {
        "rows": 120,
        "kept": 42,
        "unscored": 0,
        "tokens": 71400,
        "kept tokens": 21420,
        "head": 12,
        "middle": 18,
        "tail": 12,
    }


def test_cutoffs_and_the_report_know_their_model(served, client):
    model = client.info().models["perplexity"]
    served("score", save("in.jsonl", [{"text": "el río " * n} for n in range(1, 9)]), "-o", "s/")
    served("filter", "s", "--max-percentile=50", "--save-cutoffs=c.json")
    assert len(served("filter", "s", "--cutoffs=c.json").rows) == 4
    assert f"Scored with {model.name} (fingerprint" in served("report", "s", "-o", "-").out
    Path("c.json").write_text(Path("c.json").read_text().replace(model.fingerprint, "00"))
    assert model.fingerprint in served("filter", "s", "--cutoffs=c.json", status=1).err


def test_later_jobs_keep_the_model_and_its_options(served):
    save("in.jsonl", [{"text": "el río " * n} for n in range(1, 9)])
    served("score", "in.jsonl", "-o", "whole/")
    served("score", "in.jsonl", "--max-tokens=4", "-o", "cut/")
    served("filter", "cut", "--where=true", "-o", "kept/")
    served("signals", "kept", "-o", "marked/")
    served("filter", "marked", "--max=1e9", "--save-cutoffs=c.json")
    assert len(served("filter", "cut", "--cutoffs=c.json").rows) == 8
    assert "--max-tokens 4" in served("filter", "whole", "--cutoffs=c.json", status=1).err
    plain = save("plain.jsonl", ROWS)
    assert "will suit any" in served("filter", plain, "--max=9", "--save-cutoffs=d.json").err


def test_cutoffs_that_are_missing_or_contradicted(wayra):
    save("in.jsonl", ROWS)
    assert "can't read the cut-offs" in wayra("filter", "in.jsonl", "--cutoffs=c", status=1).err
    wayra("filter", "in.jsonl", "--field=junk", "--max=0.5", "--save-cutoffs=c")
    refused = wayra("filter", "in.jsonl", "--cutoffs=c", "--field=perplexity", status=1)
    assert "drop --field" in refused.err


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("zip = '01234'", [0]),
        ("zip in ('1234', '9')", [1]),
        ("zip like '0%'", [0]),
        ("length(zip) = 4 and zip[1] = '1'", [1]),
        ("coalesce(zip, 'none') = 'none'", [2]),
        ("zip = other", [1]),
        ("zip = 1234", [0, 1]),
        ("id < other and abs(id - 1) * 2 > 1", [0, 2]),
        ("zip::int > 5", [0, 1]),
        ("zip is null", [2]),
    ],
)
def test_in_csv_the_condition_says_what_is_a_number(wayra, where, kept):
    Path("in.csv").write_text("id,zip,other\n0,01234,1234\n1,1234,1234\n2,,10\n")
    assert ids(wayra("filter", "in.csv", "--where", where).rows) == kept


def test_a_cell_that_is_no_number_is_named(wayra):
    Path("in.csv").write_text("id,junk\n0,0.1\n1,much\n")
    assert "'much'" in wayra("filter", "in.csv", "--where=junk < 1", status=1).err


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_nan_passes_no_comparison(wayra, suffix):
    file = save(f"in.{suffix}", [{"id": 0, "x": float("nan")}, {"id": 1, "x": 2.0}])
    assert ids(wayra("filter", file, "--where=x > 1").rows) == [1]


def test_a_reason_says_like(wayra):
    save("in.jsonl", [{"url": "a ~~ b"}])
    wayra("filter", "in.jsonl", "--where=url not like '% ~~ %'", "--dropped=d.jsonl")
    assert column(load(Path("d.jsonl")), "reason") == ["not (url NOT LIKE '% ~~ %')"]
