"""`wayra evaluate`, and the metrics that it prints."""

import json
from pathlib import Path

import numpy as np
import pytest

from shards import save
from wayra.corpus.curate.metrics import binary_metrics


@pytest.mark.parametrize("seed", range(10))
def test_the_metrics_are_what_counting_gives(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.integers(0, 2, 60)].astype(float)
    scores = (labels + rng.normal(0, 1, 62)).round()  # with many ties
    true, false = scores[labels == 1], scores[labels == 0]

    def balanced(threshold):
        return ((true >= threshold).mean() + (false < threshold).mean()) / 2

    metrics = binary_metrics(scores, labels)
    assert metrics.auc == pytest.approx((np.sign(true[:, None] - false).mean() + 1) / 2)
    assert metrics.balanced_accuracy == pytest.approx(max(map(balanced, scores)))
    assert metrics.balanced_accuracy == pytest.approx(balanced(metrics.threshold))
    assert metrics.recall_of_true == pytest.approx((true >= metrics.threshold).mean())
    assert metrics.recall_of_false == pytest.approx((false < metrics.threshold).mean())


@pytest.mark.parametrize(("suffix", "no", "yes"), [("jsonl", False, True), ("csv", "0", " Yes")])
def test_the_command_prints_json_or_a_table(wayra, suffix, no, yes):
    cases = [("a", 1, no), ("a", 2, yes), ("a", 3, no), ("a", 4, yes), ("b", 0, no), ("b", 9, None)]
    file = f"in.{suffix}"
    save(file, [dict(zip("gsl", case, strict=True)) for case in cases])
    metrics = json.loads(wayra("evaluate", file, "--field=s", "--label=l", "--by=g", "--json").out)
    groups = metrics.pop("groups")
    assert metrics == pytest.approx(
        {"auc": 5 / 6, "threshold": 2, "balanced_accuracy": 5 / 6}
        | {"recall_of_true": 1, "recall_of_false": 2 / 3}
        | {"rows": 5, "true": 2, "false": 3, "skipped": 1}
    )
    assert (groups["a"]["auc"], groups["b"]["auc"]) == (0.75, None)
    last = wayra("evaluate", file, "--field=s", "--label=l").out.splitlines()[-1]
    assert last.split() == ["all", "0.833", "2", "83.3%", "100.0%", "66.7%", "2", "3", "1"]
    assert "not true or false" in wayra("evaluate", file, "--field=s", "--label=g", status=1).err
    only = "--field=s", "--label=l", "--where=g = 'b'"
    assert "0 are true" in wayra("evaluate", file, *only, status=1).err


@pytest.mark.parametrize(
    ("no", "yes"),
    [
        ("FALSO", "VERDADERO"),
        ("Falso", "VERDADEIRO"),
        ("no", "sí"),
        ("Não", "Sim"),
        ("N", "S"),
        ("na\u0303o", "si\u0301"),
        ("F", "V"),
        ("0,0", "1,0"),
    ],
)
def test_true_and_false_as_people_write_them(wayra, no, yes):
    Path("in.csv").write_text(f"nota;malo\n9;{yes}\n1;{no}\n8;{yes}\n3;{no}\n5;\n", "utf-8-sig")
    result = json.loads(wayra("evaluate", "in.csv", "--field=nota", "--label=malo", "--json").out)
    assert (result["auc"], result["skipped"]) == (1, 1)
    for where in ("not malo", "malo = false", "malo is false", "not malo::boolean"):
        kept = wayra("filter", "in.csv", "--where", where).rows
        assert [row["nota"] for row in kept] == ["1", "3"]


@pytest.mark.parametrize(
    ("threshold", "recalls"), [(0.9, (0, 2 / 3)), (0.5, (1 / 2, 1 / 3)), (2, (0, 1))]
)
def test_a_given_threshold_is_kept_even_if_it_is_poor(wayra, threshold, recalls):
    cases = [(0.2, True), (0.5, True), (0.1, False), (0.6, False), (0.9, False)]
    save("in.jsonl", [{"s": score, "l": label, "g": "a"} for score, label in cases])
    options = "--field=s", "--label=l", "--by=g", f"--threshold={threshold}", "--json"
    overall = json.loads(wayra("evaluate", "in.jsonl", *options).out)
    for metrics in (overall, overall["groups"]["a"]):
        assert metrics["threshold"] == threshold
        assert (metrics["recall_of_true"], metrics["recall_of_false"]) == pytest.approx(recalls)


def test_the_printed_threshold_is_not_rounded(wayra):
    save("in.jsonl", [{"s": 0.1, "l": False}, {"s": 0.3730567991, "l": True}])
    assert " 0.3730567991 " in wayra("evaluate", "in.jsonl", "--field=s", "--label=l").out


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_largest_scores_are_ranked(wayra):
    cases = [(-1e308, False), (1e308, True), (1.7e308, True), (0.0, float("nan"))]
    save("in.jsonl", [{"s": score, "l": label} for score, label in cases])
    result = json.loads(wayra("evaluate", "in.jsonl", "--field=s", "--label=l", "--json").out)
    assert (result["auc"], result["threshold"], result["skipped"]) == (1, 1e308, 1)
