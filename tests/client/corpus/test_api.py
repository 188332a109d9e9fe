"""The public calls of `wayra.corpus`, which must agree with their commands."""

import json
import multiprocessing
import pickle
import random
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import wayra.corpus
from pages import HEADER, PASSAGES, page
from shards import column, load, save
from wayra import InputError, WayraClient
from wayra.corpus import Cutoffs, Verdict, clean, compute_signals


def test_the_public_names():
    names = ["Cleaned", "Cutoffs", "Signals", "Verdict", "clean", "compute_signals"]
    assert [getattr(wayra.corpus, name).__name__ for name in wayra.corpus.__all__] == names


def test_clean_and_signals_equal_their_commands(wayra):
    texts = [page(), HEADER, "", *PASSAGES.values()]
    save("in.jsonl", [{"text": text} for text in texts])
    assert list(map(asdict, clean(iter(texts)))) == wayra("clean", "in.jsonl").rows
    found = [
        {"text": text} | asdict(signals)
        for text, signals in zip(texts, compute_signals(texts), strict=True)
    ]
    assert found == wayra("signals", "in.jsonl").rows
    assert compute_signals(page(), language=False).language_score is None


@pytest.mark.parametrize("call", [clean, compute_signals])
@pytest.mark.parametrize(
    ("texts", "message"),
    [(["a", None], "index 1"), (["\ud800"], "surrogate"), (b"a", "bytes"), (None, "NoneType")],
)
def test_what_is_no_text_is_refused(call, texts, message):
    with pytest.raises(InputError, match=message):
        call(texts)


def scored_rows(count, languages):
    rng = random.Random(count)
    return [
        {
            "id": number,
            "text": "a" * rng.randrange(9),
            "meta": {"lang": rng.choice(languages)},
            "junk": rng.random(),
            "perplexity": rng.choice([None, *[rng.uniform(1, 99)] * 9]),
            "reason": "its own",
        }
        for number in range(count)
    ]


@pytest.mark.parametrize(
    ("rule", "unseen"),
    [
        (["--where=junk < 0.5 and length(text) > 2", "--max-percentile=80", "--buckets"], None),
        (["--min-percentile=20"], "drop"),
        (["--field=junk * perplexity", "--lowest=30"], "keep"),
    ],
)
def test_cutoffs_keep_the_rows_that_the_command_keeps(wayra, rule, unseen):
    save("sample.jsonl", scored_rows(300, ["es", "pt"]))
    wayra("filter", "sample.jsonl", *rule, "--by=meta.lang", "--save-cutoffs=cut.json")
    rows = scored_rows(5000, ["es", "PT", "gl", None])
    options = ["--cutoffs=cut.json", "--prefix=f_", "--dropped=dropped.jsonl"]
    options += [f"--unseen={unseen}"] if unseen else []
    kept = wayra("filter", save("all.jsonl", rows), *options).rows
    expected = {row["id"]: Verdict(True, None, row.get("f_bucket")) for row in kept}
    expected |= {row["id"]: Verdict(False, row["f_reason"]) for row in load("dropped.jsonl")}

    cutoffs = pickle.loads(pickle.dumps(Cutoffs.load(Path("cut.json"), unseen=unseen)))
    assert cutoffs.judge(iter(rows)) == [expected[number] for number in column(rows, "id")]
    assert 0 < len(kept) < len(rows) and cutoffs.judge([]) == []


@pytest.fixture
def low_junk(wayra):
    save("in.jsonl", [{"junk": 0.1}])
    wayra("filter", "in.jsonl", "--where=junk < 0.5", "--save-cutoffs=cut.json")
    return Cutoffs.load("cut.json")


def test_cutoffs_take_numpys_numbers_and_name_what_is_wrong(low_junk):
    verdicts = low_junk.judge([{"junk": np.float32(0.1)}, {"junk": np.int64(1)}, {}])
    assert list(map(bool, verdicts)) == [True, False, False]
    with pytest.raises(InputError, match=r'no field "junk".*cut.json reads it') as caught:
        low_junk.judge([{"text": "a"}])
    assert "--" not in str(caught.value)
    with pytest.raises(InputError, match=r"one dict; write judge\(\[row\]\)"):
        low_junk.judge({"junk": 0.1})
    with pytest.raises(InputError, match="not one of"):
        Cutoffs.load("cut.json", unseen="skip")


def test_an_unseen_group_is_refused_in_pythons_words(wayra):
    save("in.jsonl", [{"perplexity": 1, "lang": "es"}])
    wayra("filter", "in.jsonl", "--by=lang", "--max-percentile=50", "--save-cutoffs=cut.json")
    with pytest.raises(InputError, match=r'group "pt".*Cutoffs\.load another unseen='):
        Cutoffs.load("cut.json", unseen="error").judge([{"perplexity": 1, "lang": "pt"}])


def _count_kept(cutoffs, count):
    return [sum(map(bool, cutoffs.judge([{"junk": 0}] * count))) for _ in range(30)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_get_their_own_verdicts(low_junk):
    assert low_junk.judge([{"junk": 0}])[0]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.starmap_async(_count_kept, [(low_junk, 3), (low_junk, 5)]).get(60)
    assert results == [[3] * 30, [5] * 30]


@pytest.mark.slow
def test_cutoffs_check_the_model_and_the_signals(wayra, student_folders, client):
    folder = student_folders["perplexity"]
    save("in.jsonl", [{"text": page()}])
    wayra("score", "in.jsonl", f"--model={folder}", "--signals", "-o", "scored/")
    wayra("filter", "scored", "--where=junk < 2", "--max=1e9", "--save-cutoffs=cut.json")
    with WayraClient.in_process(perplexity=folder) as student:
        Cutoffs.load("cut.json").check(student)
        with pytest.raises(InputError, match="was chosen on scores of"):
            Cutoffs.load("cut.json").check(client)
        older = json.loads(Path("cut.json").read_text())
        older["fields"]["junk"]["signals"] = 1
        Path("cut.json").write_text(json.dumps(older))
        with pytest.raises(InputError, match="version 1 of the signals"):
            Cutoffs.load("cut.json").check(student)
