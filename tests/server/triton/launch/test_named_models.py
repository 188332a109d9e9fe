"""Several models of one task in one server."""

import argparse
import json
import shutil

import numpy as np
import pytest
import tritonclient.grpc as stock

import tiny
from servers import wait_until, wayra
from wayra import InputError, ServerError, WayraClient
from wayra.cli import recipe
from wayra_core.manifest import Manifest
from wayra_server.triton.repository import build

TEXT, PAIR = tiny.CORPUS[0], (tiny.CORPUS[0], "A mill.")
GPT2 = "gpt-2_sliced"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [TEXT, TEXT * 20, TEXT * 800], ids=["direct", "ensemble", "sliced"]
)
def test_each_name_answers_with_its_own_model(several, checkpoints, text):
    for name, kind in ((None, "llama"), ("en", "llama"), (GPT2, "gpt2")):
        expected = tiny.Reference(checkpoints(kind)).perplexity(text)
        assert several.perplexity(text, model=name) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_every_call_takes_a_name(several, checkpoints):
    for name, kind in ((None, "bert"), ("es", "roberta")):  # the last unnamed one is the default
        expected = pytest.approx(tiny.Reference(checkpoints(kind)).nli(*PAIR)[0], abs=1e-4)
        assert several.nli(PAIR, model=name).entailment == expected
        assert next(several.iter_nli([PAIR], model=name)).entailment == expected
        assert several.grounding([PAIR[1]], PAIR[0], model=name).score == expected
        assert several.grounding_many([([PAIR[1]], PAIR[0])], model=name)[0].score == expected
    assert several.zero_shot(TEXT, ["a", "b"]) != several.zero_shot(TEXT, ["a", "b"], model="es")
    expected = pytest.approx(several.perplexity(TEXT, model=GPT2), rel=1e-4)
    assert several.score(TEXT, model=GPT2).perplexity == expected
    assert next(several.iter_score([TEXT], model=GPT2)).perplexity == expected


@pytest.mark.slow
def test_a_wrong_names_error_lists_the_right_ones(several, client):
    with pytest.raises(ServerError, match=r"named 'es'; .*: en \(.*llama\), gpt-2_sliced \("):
        several.perplexity("a", model="es")
    with pytest.raises(ServerError, match="its names are: none"):
        client.nli(PAIR, model="es")
    ran = wayra("nli", "--url", several.url, "--model=org/model", input="")
    assert ran.returncode == 1 and "its names are: es (" in ran.stderr


@pytest.mark.slow
def test_info_and_the_self_check_know_them_apart(several):
    models = several.info().models
    assert models["perplexity"] == models["perplexity-en"]
    assert models["classify"] == models["classify-mood"]
    assert len({model.fingerprint for model in models.values()}) == len(models) - 2 == 8
    assert (models["classify-rank"].window, models["classify-tags"].window) == (32, tiny.WINDOW)
    checked = [
        line.split()[0] for line in wayra("verify", "--url", several.url).stdout.splitlines()
    ]
    assert sorted(checked) == sorted(models.keys() - {"perplexity", "classify"})


@pytest.mark.slow
def test_metrics_know_them_apart(several, several_server):
    def counts():
        return [several_server.metric("wayra_texts_total", model=m) for m in ("nli", "nli-es")]

    several.nli([PAIR] * 1000, model="es")
    assert wait_until(lambda: counts()[1] >= 1000) and counts()[0] < 1000


@pytest.mark.slow
@pytest.mark.parametrize("model", ["classify", "classify-mood", "classify_sliced"])
def test_a_stock_client_finds_a_named_default_under_both_names(several, model):
    text = stock.InferInput("text", [1], "BYTES")
    text.set_data_from_numpy(np.array([TEXT.encode()], object))
    with stock.InferenceServerClient(several.url) as plain:
        found = plain.infer(model, [text], request_id="mine")
    expected = list(several.classify(TEXT).scores.values())
    logits = found.as_numpy("logits")
    np.testing.assert_allclose(found.as_numpy("scores"), [expected], atol=1e-4)
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(), [expected], atol=1e-4)
    assert found.as_numpy("request_id")[0] == b"mine" and not found.as_numpy("truncated")[0]


@pytest.mark.slow
def test_a_job_is_not_resumed_with_another_model(several, tmp_path):
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": TEXT}))
    job = "score", tmp_path / "in.jsonl", "-o", tmp_path / "out.jsonl", "--url", several.url
    assert wayra(*job, "--model=en").returncode == 0
    assert "came from an earlier run" in wayra(*job).stderr  # the same model, as the default
    other = wayra(*job, "--model", GPT2)
    assert other.returncode == 1 and "--overwrite" in other.stderr


@pytest.mark.slow
def test_a_private_server_takes_names(checkpoints, several_built, several):
    models = {"a": checkpoints("gpt2"), "b": checkpoints("llama")}
    with WayraClient.local(perplexity=models, nli=None, engine="cpu") as client:
        found = [client.perplexity(TEXT, model=name) for name in (None, "b")]
    assert found == pytest.approx([several.perplexity(TEXT, model=m) for m in (GPT2, "en")], 1e-4)
    row = json.dumps({"text": TEXT})
    ran = wayra("score", "--repository", several_built, "--model", GPT2, input=row)
    assert json.loads(ran.stdout)["perplexity"] == pytest.approx(found[0], 1e-4)


def read(*flags):
    recipe.add(parser := argparse.ArgumentParser())
    return recipe.read(parser.parse_args(flags))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--nli=a", "--nli=b"], {"nli": "b"}),
        (["--nli=es=a/b@c=d"], {"nli-es": "a/b@c=d"}),
        (["--nli=none", "--nli=es=a"], {"nli-es": "a"}),
        (["--nli=none", "--classify=runs/lr=1"], {"classify": "runs/lr=1"}),
        (["--nli=step=500"], {"nli": "step=500"}),  # which is a folder
    ],
)
def test_flags(flags, expected, tmp_path, monkeypatch):
    (tmp_path / "step=500").mkdir()
    monkeypatch.chdir(tmp_path)
    assert read("--perplexity=none", *flags).chosen == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--nli=ES=a"], "a NAME may hold"),
        (["--nli=es="], "names no model"),
        (["--nli=es=a", "--nli=es=b"], "two --nli models are named es"),
        (["--nli=a=x", "--nli=a_forward=y"], "nli-a_forward is also a part of nli-a"),
        (["--nli=es=a", "--window=pt=9"], r"--window pt= names no model \(named: --nli es\)"),
        (["--perplexity=es=a", "--nli-labels=es=a,b"], "--nli-labels es= names no model"),
    ],
)
def test_wrong_flags(flags, message):
    with pytest.raises(InputError, match=message):
        read(*flags).check()


def test_options_go_to_the_default_unless_they_name_another(checkpoints):
    lm, bert = checkpoints("gpt2"), checkpoints("bert")
    wanted = read(
        *(f"--perplexity=a={lm}", f"--perplexity=b={lm}", f"--nli={bert}", f"--nli=c={bert}"),
        *("--window=16", "--window=c=32", "--nli-labels=c=x,y", "--nli-profile=1x8,1x8,2x64"),
    )
    jobs = [wanted.job(model, "cpu") for model in wanted.chosen]
    assert [job.window for job in jobs] == [16, None, None, 32]
    assert [job.labels for job in jobs] == [None, None, None, ("x", "y")]
    assert [len(job.profiles) for job in jobs] == [0, 0, 1, 0]


@pytest.mark.slow
def test_a_name_costs_no_build_and_its_folder_can_be_replaced(
    several_built, checkpoints, tmp_path, caplog
):
    caplog.set_level("INFO")
    out = shutil.copytree(several_built, tmp_path / "out")
    build(read(f"--perplexity=x={checkpoints('gpt2')}", "--nli=none", "--engine=cpu"), out)
    assert list(Manifest.load(out).models) == ["perplexity-x"] and "building" not in caplog.text
