"""Every HTTP route against the Python client, and against the products whose routes they copy."""

import json
import math
import os
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import jsonschema
import pytest
from huggingface_hub import InferenceClient
from transformers import pipeline

import tiny
from servers import wait_until

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"
TEXTS = tiny.CORPUS[:3]
LONG = " ".join(tiny.CORPUS)
QUERY = "El río"
ANSWER = "🌬️ The mill opened in 1952. It has a red door."
SOURCES = ["The mill opened in 1952.", {"id": 7, "text": "Its door is green."}]


@pytest.fixture(scope="module")
def http(several_server):
    return several_server


@pytest.fixture(scope="module")
def post(http):
    """A function that posts a body, and checks the answer against the server's OpenAPI schema."""
    _, openapi = http.request("/openapi.json")

    def call(path, status=200, **body):
        found_status, answer = http.request(path, body)
        assert found_status == status, answer
        route = openapi["paths"][path.partition("?")[0]]
        content = route["post"]["responses"][str(status)]["content"]
        schema = content["application/json"]["schema"] | {"components": openapi["components"]}
        jsonschema.Draft202012Validator(schema).validate(answer)
        return answer

    return call


def like(value):
    """Return what equals this result of the client in JSON, to within rounding."""
    if hasattr(value, "__dataclass_fields__"):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: like(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [like(each) for each in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-4, abs=1e-4) if math.isfinite(value) else None
    return value


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def predictions(scores):
    ranked = sorted(scores.items(), key=lambda item: -item[1])
    return like([{"label": label, "score": score} for label, score in ranked])


@pytest.mark.parametrize(
    "options",
    [{}, {"tokens": True, "unrepeated": True}, {"contexts": QUERY, "max_tokens": 4, "stride": 9}],
)
def test_perplexity(post, several, options):
    texts = [*TEXTS, "", LONG]
    results = post("/v1/perplexity", texts=texts, **options)["results"]
    assert results == like(several.score(texts, **options))
    assert results[3]["perplexity"] is None


def test_nli(post, several):
    pairs = [(text, "A dog sleeps.") for text in [*TEXTS, LONG]]
    assert post("/v1/nli", pairs=pairs)["results"] == like(several.nli(pairs))
    named = [{"premise": premise, "hypothesis": hypothesis} for premise, hypothesis in pairs]
    found = post("/v1/nli", pairs=named, passages=True, model=None)["results"]
    assert found == like(several.nli(pairs, passages=True))
    assert post("/v1/nli", pairs=[]) == {"results": []}


def test_a_model_is_named_in_any_of_three_ways(post, several):
    expected = like(several.nli([("a", "b")], model="es"))
    assert expected != [asdict(several.nli(("a", "b")))]
    for model in ("es", "nli-es", several.model_info("nli", "es").name):
        assert post("/v1/nli", pairs=[["a", "b"]], model=model)["results"] == expected
    default = post("/v1/classify", texts="a", model="classify")["results"]
    assert default == like(several.classify(["a"]))


def test_classify_and_zero_shot(post, several):
    assert post("/v1/classify", texts=TEXTS)["results"] == like(several.classify(TEXTS))
    found = post("/v1/classify", texts=QUERY, pairs=TEXTS, model="rank", max_tokens=9)["results"]
    assert found == like(several.classify(QUERY, TEXTS, model="rank", max_tokens=9))
    arguments = {"texts": TEXTS, "labels": ["a", "b"], "template": "On {}.", "multi_label": True}
    assert post("/v1/zero-shot", **arguments)["results"] == like(several.zero_shot(**arguments))


def test_grounding(post, several):
    def expected(*item, **options):
        result = several.grounding(*item, **options)
        properties = {
            "checked": any(claim.checked for claim in result.claims),
            "supported_share": result.supported_share,
            "unsupported_spans": result.unsupported_spans,
        }
        return like(asdict(result) | properties)

    found = post("/v1/grounding", answer=ANSWER, sources=SOURCES, question=None, utf16=True)
    assert found == expected(ANSWER, SOURCES, utf16=True)
    items = [
        {"answer": ANSWER, "sources": SOURCES[0], "question": "When?"},
        {"answer": ["It opened."], "sources": SOURCES},
        {"answer": "", "sources": SOURCES},
    ]
    found = post("/v1/grounding", items=items, threshold=1)["results"]
    assert found == [expected(*item.values(), threshold=1) for item in items]


def test_metrics_count_verdicts_bad_items_and_times(http, post, several):
    series = [
        ("wayra_grounding_verdicts_total", {"verdict": "supported"}),
        ("wayra_grounding_verdicts_total", {"verdict": "unsupported"}),
        ("wayra_grounding_verdicts_total", {"verdict": "unchecked"}),
        ("wayra_item_errors_total", {"kind": "invalid"}),
        ("wayra_item_errors_total", {"kind": "not_finite"}),
        ("wayra_http_request_duration_seconds_count", {"route": "/v1/grounding", "status": 200}),
    ]
    # A model that no other test calls has no counts that are still on their way.
    models = [{"model": "grounding-es"}] * 4 + [{"model": "classify-fragile"}, {}]

    def counts():
        return [
            http.metric(name, **labels, **model)
            for (name, labels), model in zip(series, models, strict=True)
        ]

    before = counts()
    for answer, threshold in [(ANSWER, 0), (ANSWER, 1), (ANSWER, 1), ("", 0)]:
        post("/v1/grounding", answer=answer, sources=SOURCES, threshold=threshold, model="es")
    several.grounding_many([("a" * 250_001, "b")], return_errors=True, model="es")
    post("/v1/classify", 422, texts=["a", "~"], model="fragile")
    expected = [count + more for count, more in zip(before, [1, 2, 1, 1, 1, 4], strict=True)]
    wait_until(lambda: counts() == expected)


def test_teis_rerank(post, several):
    ranks = several.rerank(QUERY, TEXTS, model="rank")
    found = post("/rerank", query=QUERY, texts=TEXTS, model="rank")
    assert found == like([{"index": each.index, "score": sigmoid(each.score)} for each in ranks])
    found = post(
        "/rerank", query=QUERY, texts=TEXTS, model="rank", raw_scores=True, return_text=True
    )
    assert found == like(
        [{"index": each.index, "score": each.score, "text": TEXTS[each.index]} for each in ranks]
    )


def test_teis_predict_takes_a_text_a_pair_or_a_batch(post, several):
    single = predictions(several.classify("a").scores)
    pair = predictions(several.classify("a", "b").scores)
    assert post("/predict", inputs="a") == post("/predict", inputs=["a"]) == single
    assert post("/predict", inputs=["a", "b"]) == pair
    assert post("/predict", inputs=[["a"], ["a", "b"], ["a"]]) == [single, pair, single]


@pytest.mark.parametrize("texts", [[LONG], [QUERY, LONG], [LONG, LONG[::-1]]])
def test_teis_truncation_from_the_left_is_that_of_transformers(post, checkpoints, texts):
    reference = tiny.Reference(checkpoints("reranker"))
    expected = reference.logits(*texts, most=32, direction="left").item()
    options = {"model": "rank", "raw_scores": True}
    (left,) = post("/predict", inputs=texts, truncation_direction="Left", **options)
    (right,) = post("/predict", inputs=texts, **options)
    assert left["score"] == like(expected) and right["score"] != like(expected)


def test_teis_info_and_health(http, several):
    status, info = http.request("/info")
    model = several.model_info("classify")
    assert (status, info["model_id"], info["max_input_length"]) == (200, model.name, model.window)
    assert info["model_type"]["classifier"]["id2label"] == {"0": "bad", "1": "so-so", "2": "good"}
    assert info["models"].keys() == several.info().models.keys()
    assert http.request("/health")[0] == 200


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_coheres_rerank(post, several, path):
    ranks = several.rerank(QUERY, TEXTS, top_n=2, model="rank")
    expected = [{"index": each.index, "relevance_score": sigmoid(each.score)} for each in ranks]
    options = {"query": QUERY, "model": "rank", "top_n": 2}
    found = post(path, documents=TEXTS, max_tokens_per_doc=4096, priority=0, **options)
    assert found["results"] == like(expected)

    records = [{"body": text, "year": 1952} for text in TEXTS]
    found = post(path, documents=records, rank_fields=["body"], return_documents=True, **options)
    assert found["results"] == like([x | {"document": records[x["index"]]} for x in expected])


@pytest.mark.parametrize(("name", "kind"), [("rank", "reranker"), ("tags", "tagger")])
def test_huggingface_hub_classifies_as_the_pipeline_does(http, checkpoints, name, kind):
    expected = pipeline("text-classification", str(checkpoints(kind)), device="cpu")(QUERY, top_k=2)
    found = InferenceClient(f"{http.http}/?model={name}").text_classification(QUERY, top_k=2)
    assert [{"label": each.label, "score": each.score} for each in found] == like(expected)


def test_huggingface_hub_gets_the_clients_scores(http, several):
    hub = InferenceClient(http.http)
    for found, scores in (
        (hub.text_classification(QUERY), several.classify(QUERY).scores),
        (hub.zero_shot_classification(QUERY, ["a", "b"]), several.zero_shot(QUERY, ["a", "b"])),
    ):
        assert [{"label": x.label, "score": x.score} for x in found] == predictions(scores)


def test_the_typescript_example_runs_in_node(http, several):
    """The example's types are all inferred, so it is also JavaScript, which any Node can run."""
    if not shutil.which("node"):
        pytest.skip("needs Node")
    printed = subprocess.check_output(
        ["node", "--input-type=module"],
        input=(EXAMPLES / "grounding.ts").read_text(),
        env={**os.environ, "WAYRA_HTTP": http.http},
        text=True,
    )
    assert printed.startswith("supported: ")


BAD_REQUESTS = [
    ("/v1/perplexity", {}, 422, "texts", "required"),
    ("/v1/perplexity", {"texts": ["a", None]}, 422, "texts[1]", "valid string"),
    ("/v1/perplexity", {"texts": ["a", ["b"]]}, 422, "texts[1]", "must be a str"),
    ("/v1/perplexity", {"texts": ["a", "\ud83c"]}, 422, "texts[1]", "lone surrogate"),
    ("/v1/perplexity", {"texts": ["a"] * 16_385}, 422, "texts", "at most 16384"),
    ("/v1/perplexity", {"texts": "a", "max_token": 3}, 422, "max_token", "no such field"),
    ("/v1/perplexity", {"texts": "a", "stride": "3"}, 422, "stride", "valid integer"),
    ("/v1/perplexity", {"texts": "a", "stride": 999}, 422, None, "stride must be from 1 to"),
    ("/v1/perplexity", {"texts": "a" * 2**23, "tokens": True}, 422, "tokens", "4,194,304"),
    ("/v1/perplexity", {"texts": "a", "model": "x"}, 404, None, "one of: en, gpt-2_sliced"),
    ("/v1/nli", {"pairs": [["a", "b"], ["c"]]}, 422, "pairs[1]", "at least 2"),
    ("/v1/nli", {"pairs": [{"premise": "a"}]}, 422, "pairs[0].hypothesis", "required"),
    ("/v1/nli", {"pairs": [["a", "b"], ["a", "1" * 99]]}, 422, "pairs[1]", "too long"),
    ("/v1/zero-shot", {"texts": "a", "labels": []}, 422, "labels", "at least 1"),
    ("/v1/zero-shot", {"texts": ["a"] * 999, "labels": ["a"] * 999}, 422, "texts", "262,144"),
    ("/v1/grounding", {"answer": "a"}, 422, "sources", "required"),
    ("/v1/grounding", {"answer": "a", "sources": [3]}, 422, "sources[0]", "valid string"),
    ("/v1/grounding", {"items": [{"answer": "a"}]}, 422, "items[0].sources", "required"),
    ("/v1/grounding", {"items": [], "threshold": math.nan}, 422, "threshold", "equal to"),
    ("/rerank", {"query": "a", "texts": []}, 400, "texts", "cannot be empty"),
    ("/rerank", {"query": "a", "texts": ["b"]}, 424, None, "a reranker has one output"),
    ("/predict", {"inputs": [["a", "b"], [LONG]], "truncate": False}, 422, "inputs[1]", "tokens"),
    ("/predict", {"inputs": ["a", "b", "c"]}, 422, "inputs", "write a batch as"),
    ("/rerank", {"query": "\ud83c", "texts": ["b"]}, 422, "query", "lone surrogate"),
    ("/v2/rerank", {"query": "\ud83c", "documents": ["b"]}, 400, "query", "lone surrogate"),
    ("/v1/classify", {"texts": ["a"], "pairs": ["\ud83c"]}, 422, "pairs[0]", "lone surrogate"),
    ("/v1/classify", {"texts": "\ud83c", "pairs": ["a"]}, 422, "texts", "lone surrogate"),
    ("/v1/classify?model=mood", {"texts": "a"}, 422, "model", "in the body"),
    ("/v2/rerank", {"query": "a", "documents": ["b"], "top_n": 0}, 400, "top_n", "equal to 1"),
    ("/v1/rerank", {"query": "a", "documents": [{"b": 1}]}, 400, "documents[0]", "no 'text'"),
    (
        "/v2/rerank",
        {"query": "a", "documents": ["b"], "model": "v3"},
        404,
        None,
        "of: mood, ",
    ),
]


@pytest.mark.parametrize(
    ("path", "body", "status", "field", "reason"), BAD_REQUESTS, ids=range(len(BAD_REQUESTS))
)
def test_bad_input_names_its_field(post, path, body, status, field, reason):
    answer = post(path, status, **body)
    assert answer["field"] == field and reason in answer["error"]
    assert answer["error"].startswith(field or "")


@pytest.mark.parametrize(
    ("path", "body"),
    [("/v1/nli", {"pairs": [["a", "b"]]}), ("/v1/perplexity", {"texts": "a"})],
)
def test_an_unknown_model_is_told_every_name_that_works(http, post, path, body):
    error = post(path, 404, model="x", **body)["error"]
    choices = error.partition("one of: ")[2].split(", ")
    assert http.url not in error and path.removeprefix("/v1/") in choices and len(choices) > 4
    for choice in choices:
        post(path, model=choice, **body)


def test_other_products_errors_have_their_own_keys(post):
    assert post("/rerank", 400, query="a", texts=[])["error_type"] == "Empty"
    assert post("/rerank", 422, query="a")["error_type"] == "Validation"
    assert post("/rerank", 424, query="a", texts=["b"])["error_type"] == "Backend"
    answer = post("/v2/rerank", 400, query="a")
    assert answer["message"] == answer["detail"] == "documents: field required"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"texts": ', 400),
        (b'{"texts": "\xff"}', 400),
        (b"[" * 100_000, 400),
        (b"", 422),
        (b"[]", 422),
        (json.dumps({"texts": "a", "\ud83c": 1}).encode(), 422),
    ],
    ids=range(6),
)
def test_a_body_that_is_not_an_object_of_json_is_refused(http, body, status):
    assert http.request("/v1/perplexity", body)[0] == status
    assert "failed with" not in http.log
