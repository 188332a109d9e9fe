"""The models as Triton's own client and curl see them, bad requests included."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import tiny
from servers import wait_until


@pytest.fixture(scope="module")
def infer(server):
    def call(model, **inputs):
        tensors = []
        for name, value in inputs.items():
            array = value if isinstance(value, np.ndarray) else np.array(value, object)
            tensors.append(
                triton.InferInput(
                    name, array.shape, np_to_triton_dtype(array.dtype)
                ).set_data_from_numpy(array)
            )
        return stock.infer(model, tensors)

    with triton.InferenceServerClient(server.url) as stock:
        yield call


def curl(server, model, **inputs):
    body = {
        "inputs": [
            {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": data}
            for name, data in inputs.items()
        ]
    }
    answer = subprocess.check_output(
        [
            "curl",
            "-sS",
            "--fail-with-body",
            "-d",
            json.dumps(body),
            f"{server.http}/v2/models/{model}/infer",
        ]
    )
    return {output["name"]: output for output in json.loads(answer)["outputs"]}


def rows(*values):
    return np.array([values], np.int32)


def test_grpc(infer, client):
    result = infer("perplexity", text=tiny.CORPUS)
    np.testing.assert_allclose(
        result.as_numpy("perplexity"), client.perplexity(tiny.CORPUS), rtol=1e-4
    )
    assert [result.as_numpy(name).dtype for name in ("log_likelihood", "n_tokens")] == [
        np.float64,
        np.int64,
    ]
    result = infer("nli", premise=["a", "b"], hypothesis=["c", "d"])
    for name in ("probabilities", "logits"):
        assert (result.as_numpy(name).dtype, result.as_numpy(name).shape) == (np.float32, (2, 3))
    assert infer("perplexity", text=[]).as_numpy("perplexity").shape == (0,)
    assert infer("nli", premise=[], hypothesis=[]).as_numpy("logits").shape == (0, 3)


def test_curl(server, client):
    found = curl(server, "perplexity", text=["Olá, ñandú", ""])
    assert found["perplexity"]["data"][0] == pytest.approx(
        client.perplexity("Olá, ñandú"), rel=1e-4
    )
    assert found["n_tokens"]["data"][1] == 0 and found["perplexity"]["data"][1] is None
    found = curl(server, "nli", premise=["a"], hypothesis=["b"])["probabilities"]
    assert found["data"][0] == pytest.approx(client.nli(("a", "b")).entailment, abs=1e-4)
    assert json.loads(curl(server, "info")["info"]["data"][0])["engine"] == "cpu"


def test_a_request_beyond_one_pass_is_sent_on_by_name(infer):
    with pytest.raises(InferenceServerException, match="send it to the model 'perplexity_sliced'"):
        infer("perplexity", text=["1" * 20_000])
    assert infer("perplexity_sliced", text=["1" * 20_000]).as_numpy("n_tokens") == [20_000]


BAD = [
    ("perplexity", {"text": [b"a", b"\xff"]}, "index 1: the text is not valid UTF-8"),
    ("nli", {"premise": ["a", "b"], "hypothesis": ["c"]}, "2 in premise and 1 in hypothesis"),
    ("perplexity", {"text": ["a"], "stride": np.array([-3])}, "stride must be from 1 to 64"),
    ("perplexity", {"text": ["a"] * 16_385}, "16,385 texts; the limit is 16,384"),
    ("perplexity", {"text": [b"a" * (2**24 + 1)]}, "the text has 16,777,217 bytes"),
    ("perplexity_sliced", {"text": [b"a" * 2**24] * 3}, "the request has 50,331,648 bytes"),
    (
        "perplexity_forward",
        {"input_ids": rows(1, 10**6), "position_ids": rows(0, 1), "target_ids": rows(1, 1)},
        "input_ids must lie",
    ),
    (
        "perplexity_forward",
        {"input_ids": rows(1, 1), "position_ids": rows(0, 1), "target_ids": rows(1, -7)},
        "target_ids must lie",
    ),
    (
        "perplexity_forward",
        {"input_ids": rows(1, 1), "position_ids": rows(0, 9), "target_ids": rows(1, 1)},
        "count up from 0",
    ),
    (
        "perplexity_forward",
        {"input_ids": rows(1, 1), "position_ids": rows(1, 2), "target_ids": rows(1, 1)},
        "must start at 0",
    ),
    (
        "perplexity_forward",
        {"input_ids": rows(1, 1), "position_ids": rows(0), "target_ids": rows(1, 1)},
        "one shape",
    ),
    (
        "nli_forward",
        {"input_ids": rows(1), "position_ids": rows(0), "token_type_ids": rows(2)},
        "token_type_ids must lie",
    ),
    (
        "perplexity_reduce",
        {
            "scores": np.zeros((1, 2), np.float32),
            "picks": rows(7)[0],
            "layout": np.ones((1, 4), np.int64),
        },
        "do not describe",
    ),
]


@pytest.mark.parametrize(("model", "inputs", "message"), BAD, ids=[case[2] for case in BAD])
def test_a_bad_request_fails_alone(infer, client, model, inputs, message):
    expected = client.perplexity("a b")
    with ThreadPoolExecutor(4) as others:
        neighbours = [others.submit(client.perplexity, "a b") for _ in range(8)]
        with pytest.raises(InferenceServerException, match=message) as caught:
            infer(model, **inputs)
    assert caught.value.status() == "StatusCode.INVALID_ARGUMENT"
    assert "/" not in caught.value.message()
    assert [each.result() for each in neighbours] == pytest.approx([expected] * 8, rel=1e-4)


def test_a_score_that_is_not_finite_is_an_error(infer):
    with pytest.raises(InferenceServerException, match="not finite"):
        infer(
            "perplexity_reduce",
            scores=np.full((1, 1), np.nan, np.float32),
            picks=rows(0)[0],
            layout=np.ones((1, 4), np.int64),
        )


def test_callers_share_a_pass(server, client):
    def counts():
        return [
            server.metric(f"nv_inference_{name}", model="nli_forward")
            for name in ("request_success", "exec_count")
        ]

    before = counts()
    with ThreadPoolExecutor(16) as callers:
        list(callers.map(client.nli, [("a", "b")] * 300))
    requests, passes = np.subtract(counts(), before)
    assert passes < requests == 300
    wait_until(lambda: server.metric("wayra_texts_total", model="nli") >= 300)
    assert (
        0
        < server.metric("wayra_tokens_total", model="nli")
        < server.metric("wayra_slots_total", model="nli")
    )
    with pytest.raises(Exception, match="too long"):
        client.nli(("a", "1" * 99))
    wait_until(lambda: server.metric("wayra_errors_total", model="nli", kind="invalid"))
