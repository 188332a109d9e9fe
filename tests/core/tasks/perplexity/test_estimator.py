"""A model with WayraPPL's tensors, through the real server."""

import math

import numpy as np
import onnx
import pytest

import tiny
from servers import Server, wait_until
from wayra import InputError, ServerError, SetupError, WayraClient
from wayra_core import hardware
from wayra_core.building.recipe import Recipe
from wayra_server.triton.repository import build


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "rank"), [("float32", 1), ("float16", 2)])
def test_an_estimator_answers_the_same_calls(tmp_path, dtype, rank):
    folder, estimate = tiny.estimator(tmp_path / "model", dtype, rank)
    tokenizer = tiny.tokenizer("bert")
    tokenizer.enable_truncation(512)
    texts = [*tiny.CORPUS, "1" * 510, "1" * 511, "a b " * 9000]
    expected = [estimate(tokenizer.encode(text).ids) for text in texts]
    with (
        Server("--perplexity", folder, "--nli=none", "--grounding=none") as server,
        WayraClient(server.url) as client,
    ):
        assert "engine cpu" in server.ready_line
        assert hardware.gpu() or "SKIPPING" not in server.log
        scores = client.score(texts)
        np.testing.assert_allclose([each.perplexity for each in scores], expected, rtol=1e-3)
        assert [(each.n_tokens, each.truncated) for each in scores[-3:]] == [
            (512, False),
            (512, True),
            (512, True),
        ]
        assert scores[0].log_likelihood is scores[0].bits_per_byte is None
        np.testing.assert_allclose(
            client.perplexity([texts[0], "", texts[1]]),
            [expected[0], math.nan, expected[1]],
            rtol=1e-3,
        )
        assert math.isnan(client.perplexity(""))

        # Padded to the longest, these would fill a twentieth of their slots.
        client.perplexity((["one short text"] * 99 + ["1" * 600]) * 30)
        wait_until(lambda: server.metric("wayra_tokens_total") > 40_000)
        assert server.metric("wayra_tokens_total") > 0.6 * server.metric("wayra_slots_total")

        with pytest.raises(InputError, match="tokens needs a language model"):
            client.score("a", tokens=True)
        with pytest.raises(ServerError, match="serves no nli model"):
            client.nli(("a", "b"))


def test_folders_that_will_not_do(tmp_path):
    folder, _ = tiny.estimator(tmp_path / "model")

    def refusal(engine="cpu"):
        with pytest.raises(SetupError) as caught:
            build(
                Recipe({"perplexity": str(folder)}, frozenset({"nli", "grounding"}), engine),
                tmp_path / "out",
            )
        return str(caught.value)

    assert "needs --engine tensorrt or cpu" in refusal("cuda")
    model = onnx.load(folder / "estimator.onnx")
    model.graph.output[0].name = model.graph.node[-1].output[0] = "logits"
    onnx.save(model, folder / "other.onnx")
    assert "several models (estimator.onnx, other.onnx)" in refusal()
    (folder / "estimator.onnx").unlink()
    assert "is not an estimator" in refusal() and "logits float32" in refusal()
    (folder / "tokenizer.json").unlink()
    assert "tokenizer.json" in refusal()


@pytest.mark.parametrize("location", ["estimator.onnx.data", "weights.bin"])
def test_external_weights_count_in_the_fingerprint(tmp_path, location):
    folder, _ = tiny.estimator(tmp_path / "model")
    graph, fingerprints = folder / "estimator.onnx", set()
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=location)
    for factor in (1, 1, 0.5):
        (np.fromfile(folder / location, np.float32) * factor).tofile(folder / location)
        recipe = Recipe({"perplexity": str(folder)}, frozenset({"nli", "grounding"}), "cpu")
        fingerprints.add(build(recipe, tmp_path / "out").models["perplexity"].fingerprint)
    assert len(fingerprints) == 2
