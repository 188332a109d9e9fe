"""A text in a script that a student never saw gets NaN or null on every route, and no error."""

import math
import re

import numpy as np
import pytest

from servers import Server
from shards import column, load, save
from wayra import WayraClient
from word_students import KNOWN, UNSEEN

TEXTS = [KNOWN[0], UNSEEN, KNOWN[1]]
EXPLANATION = "1 row got no score (null): the student never saw their script or language"


@pytest.fixture(scope="module")
def models(word_student_folders):
    fields = {kind: word_student_folders[kind] for kind in ("number", "truth", "like")}
    return {"perplexity": word_student_folders["perplexity"], "classify": fields}


@pytest.fixture(scope="module")
def here(models):
    with WayraClient.in_process(**models) as client:
        yield client


@pytest.fixture(scope="module")
def student_server(models):
    """It has only students, so it needs no GPU whichever engine is asked for."""
    flags = [f"--classify={name}={folder}" for name, folder in models["classify"].items()]
    flags += [f"--perplexity={models['perplexity']}", "--nli=none", "--grounding=none"]
    with Server(*flags, "--engine=tensorrt") as running:
        yield running


@pytest.fixture(params=["in process", pytest.param("server", marks=pytest.mark.slow)])
def scorer(request, here):
    if request.param == "in process":
        yield here
    else:
        with WayraClient(request.getfixturevalue("student_server").url) as client:
            yield client


def test_perplexity(scorer, here):
    first, unseen, last, empty = scorer.score([*TEXTS, ""], unrepeated=True)
    for field in ("perplexity", "unrepeated_perplexity", "log_likelihood", "bits_per_byte"):
        assert math.isnan(getattr(unseen, field)), field
    assert unseen.n_tokens == empty.n_tokens == empty.log_likelihood == 0
    assert [first, last] == here.score(KNOWN[:2], unrepeated=True)
    assert first.perplexity > 1


@pytest.mark.parametrize("model", ["number", "truth", "like"])
def test_classify(scorer, here, model):
    first, unseen, last = scorer.classify(TEXTS, model=model)
    assert unseen.label is None and np.isnan([unseen.score, *unseen.scores.values()]).all()
    assert [first, last] == here.classify(KNOWN[:2], model=model)
    assert (first.label is not None) == (model == "truth") and math.isfinite(first.score)


def test_a_like_students_score_is_the_sigmoid_of_its_logit(scorer):
    (batch,) = scorer.iter_batches("classify", KNOWN, model="like")
    expected = 1 / (1 + np.exp(-batch.outputs["logits"]))
    np.testing.assert_allclose(batch.outputs["scores"], expected, rtol=1e-5)


def test_the_self_check_passes(scorer):
    lines = scorer.verify()
    assert len(lines) == 4 and all("a student, on the CPU): within" in line for line in lines)


@pytest.mark.slow
def test_http(student_server, here):
    post = student_server.post
    scores = post("/v1/perplexity", texts=TEXTS)["results"]
    assert [score["perplexity"] is None for score in scores] == [False, True, False]
    assert post("/v1/classify", texts=TEXTS, model="truth")["results"][1] == {
        "label": None,
        "score": None,
        "scores": {"false": None, "true": None},
        "truncated": False,
    }
    like = pytest.approx(here.classify(TEXTS[0], model="like").score)
    for path, inputs in (("/", TEXTS), ("/predict", [[text] for text in TEXTS])):
        assert post(path, inputs=inputs, model="like")[:2] == [
            [{"label": "like", "score": like}],
            [{"label": "like", "score": None}],
        ]
        assert column(post(path, inputs=inputs, model="truth")[1], "score") == [None, None]


@pytest.fixture
def raw(tmp_path):
    save(tmp_path / "raw.jsonl", [{"text": text} for text in TEXTS])
    return "raw.jsonl"


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet", "out.csv"])
def test_score_and_the_commands_after_it(command, tmp_path, models, output):
    save(tmp_path / "raw.jsonl", [{"text": text} for text in [*TEXTS, ""]])
    log = command("score", "raw.jsonl", "--model", models["perplexity"], "-o", output).err
    assert "scored 4 rows" in log and EXPLANATION in log and "nan" not in log.split()
    unseen = load(tmp_path / output)[1]
    assert {unseen["perplexity"], unseen["log_likelihood"], unseen["bits_per_byte"]} <= {None, ""}

    choose = ("--max-percentile=100", "--save-cutoffs=cutoffs.json", "--dropped=dropped.jsonl")
    for options in (choose, ["--cutoffs=cutoffs.json"]):
        filtered = command("filter", output, *options)
        assert column(filtered.rows, "text") == KNOWN[:2]
        assert "dropped 2; 2 had no score" in filtered.err
    assert column(load(tmp_path / "dropped.jsonl"), "reason") == ["perplexity is missing"] * 2
    command("report", output, "-o", "report.html")
    assert not re.search(r"\bnan\b", (tmp_path / "report.html").read_text())


@pytest.mark.parametrize("kind", ["number", "truth", "like"])
def test_the_classify_command(command, raw, models, here, kind):
    ran = command("classify", raw, "--model", models["classify"][kind], "--scores")
    unseen = ran.rows[1]
    assert unseen["label"] is unseen["score"] is None and set(unseen["scores"].values()) == {None}
    assert EXPLANATION in ran.err
    results = here.classify(KNOWN[:2], model=kind)
    if kind == "truth":
        assert sum(map(int, re.findall(r"(\d) (?:true|false)", ran.err))) == 2
    else:
        assert f"mean score {np.mean([each.score for each in results]):.4g}," in ran.err


def test_a_job_in_which_no_row_has_a_score(command, tmp_path, models):
    save(tmp_path / "raw.jsonl", [{"text": UNSEEN}])
    assert EXPLANATION in command("score", "raw.jsonl", "--model", models["perplexity"]).err
    assert (
        EXPLANATION in command("classify", "raw.jsonl", "--model", models["classify"]["like"]).err
    )
