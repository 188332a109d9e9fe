"""`wayra zero-shot` against the client's method, which other tests compare with transformers."""

from functools import partial

import pytest

import tiny
from shards import column, load, save
from wayra.transport import batching

LABELS = ["dogs", "food, drink", "río"]
FLAG = '--labels=dogs, "food, drink",río'


@pytest.fixture
def zero_shot(command, repository):
    return partial(command, "zero-shot", "--in-process", "--repository", repository)


@pytest.mark.parametrize("pairs_per_request", [2, 4, 2048])
@pytest.mark.parametrize("multi_label", [False, True])
def test_rows_get_the_clients_scores_wherever_requests_end(
    zero_shot, client, monkeypatch, pairs_per_request, multi_label
):
    expected = client.zero_shot(tiny.CORPUS, LABELS, "On {}.", multi_label)
    monkeypatch.setattr(batching, "_MAX_ITEMS_PER_BATCH", pairs_per_request)
    texts = [None, *tiny.CORPUS[:2], 7, None, *tiny.CORPUS[2:]]
    save("in.jsonl", [{"text": text} for text in texts])
    flags = ["--multi-label"] if multi_label else []
    ran = zero_shot("in.jsonl", FLAG, "--template=On {}.", "-oout.jsonl", *flags, status=3)
    assert "rejected 3 rows" in ran.err

    rows = load("out.jsonl")
    assert column(rows, "text") == list(tiny.CORPUS)
    for row, scores in zip(rows, expected, strict=True):
        assert row["scores"] == pytest.approx(scores, abs=1e-4)
        assert (row["label"], row["score"]) == max(row["scores"].items(), key=lambda x: x[1])


def test_a_finished_job_is_kept_only_for_the_same_labels(zero_shot, command):
    save("raw/a.jsonl", [{"text": text} for text in tiny.CORPUS])
    arguments = ("raw", "-o", "out", "--output-format=parquet")
    zero_shot(*arguments, FLAG)
    assert "came from an earlier run" in zero_shot(*arguments, FLAG).err
    assert "--labels" in zero_shot(*arguments, "--labels=dogs,cats", status=1).err
    assert len(command("filter", "out", "--field=scores.dogs", "--min-percentile=50").rows) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--labels=a,b,a"], "the label 'a' is given 2 times"),
        (["--labels=a", "--template=no place"], "template needs one {}"),
        (["--labels=a", "--template={:>999999999999}"], "template needs one {}"),
        (["--labels=a", "--template={0.__class__} {0}"], "template needs one {}"),
    ],
)
def test_bad_labels_and_templates_are_refused(zero_shot, flags, message):
    assert message in zero_shot(save("in.jsonl", [{"text": "a"}]), *flags, status=1).err
