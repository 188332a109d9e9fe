"""Each kind of checker, in process and on the real server, against transformers."""

import json
import re
import time
import urllib.request

import numpy as np
import pytest
import torch
import transformers

import tiny
from servers import Server, prebuild, wait_until, wayra
from shards import column, load, save
from wayra import InputError, ServerError, SetupError, WayraClient, cli
from wayra.protocol.grounding import ANSWER_CHARACTERS
from wayra_core.building.recipe import Recipe
from wayra_server.triton.repository import build

SOURCES, QUESTION = list(tiny.CORPUS[:2]), "Who reads?"
ANSWER = "A woman is reading. The river runs past the mill. Let me know if you need more."
NAMES = [None, "plain", "mini", "cg"]


@pytest.fixture(scope="module")
def checker_flags(checkpoints):
    return (
        *("--perplexity=none", "--nli=none", f"--grounding={checkpoints('modernbert-marker')}"),
        *(f"--grounding=plain={checkpoints('bert-marker')}", "--grounding-format=plain=marker"),
        *(f"--grounding=mini={checkpoints('MiniCheck')}", "--window=plain=64"),
        *(f"--grounding=cg={checkpoints('judge')}", "--grounding-format=cg=factcg"),
    )


@pytest.fixture(scope="module")
def checkers_server(checker_flags):
    with Server(*prebuild(*checker_flags)) as running:
        yield running


@pytest.fixture(
    scope="module", params=["in process", pytest.param("served", marks=pytest.mark.slow)]
)
def checkers(request, checker_flags, without_onnx, tmp_path_factory):
    if request.param == "served":
        return WayraClient(request.getfixturevalue("checkers_server").url)
    folder = tmp_path_factory.mktemp("checkers")
    with without_onnx():
        assert cli.main(["build", "--engine=cpu", f"--out={folder}", *checker_flags]) == 0
    return WayraClient.in_process(repository=folder)


@torch.no_grad()
def judged(folder, text):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return model(inputs["input_ids"]).logits[0].softmax(dim=0)[1].item()


PASSAGES = f"passage 1: {SOURCES[0]}\npassage 2: {SOURCES[1]}"
PROMPTS = {
    None: f"Summarize the following text:\n{PASSAGES}\noutput:",
    QUESTION: f"Briefly answer the following question:\n{QUESTION}\nBear in mind that your "
    f"response should be strictly based on the following 2 passages:\n{PASSAGES}\nIn case the "
    "passages do not contain the necessary information to answer the question, please reply "
    'with: "Unable to answer based on given passages."\noutput:',
}


@pytest.mark.parametrize("question", PROMPTS)
def test_a_token_marker(checkers, checkpoints, question):
    values, spans = tiny.support(checkpoints("modernbert-marker"), PROMPTS[question], ANSWER)
    threshold = float(np.sort(values[:8])[3:5].mean())
    sources = [{"id": 7, "text": SOURCES[0]}, {"id": "b", "page_content": SOURCES[1]}]
    result = checkers.grounding(ANSWER, sources, question, threshold=threshold)
    first, second, _ = result.claims
    for claim in result.claims:
        own = (spans[:, 1] > claim.span[0]) & (spans[:, 0] < claim.span[1])
        assert claim.score == pytest.approx(values[own].min(), abs=1e-4)
        expected = {n for span in spans[own & (values < threshold)] for n in range(*span)}
        for word in re.finditer(r"\w+", ANSWER):  # a word is marked whole or not at all
            if not expected.isdisjoint(range(*word.span())):
                expected.update(range(*word.span()))
        marked = {n for span in claim.unsupported_spans for n in range(*span)}
        assert {n for n in marked ^ expected if ANSWER[n] != " "} == set()
    assert [(c.evidence.id, c.evidence.kind) for c in (first, second)] == [
        ("b", "closest"),
        (7, "closest"),
    ]
    assert result.score == result.confidence == min(claim.score for claim in result.claims)
    assert not result.supported and result.unsupported_spans
    assert result.supported_share == sum(claim.supported for claim in result.claims) / 3


def test_sources_that_do_not_fit_are_all_read(checkers, checkpoints):
    """Any two of them are too much for the window of 64."""
    sources, answer = [f"{each[:-1]}, {each.lower()}" for each in SOURCES], "A dog"
    each = [tiny.support(checkpoints("bert-marker"), f"Who?\n{s}", answer)[0] for s in sources]
    result = checkers.grounding(answer, sources, "Who?", model="plain")
    assert result.score == pytest.approx(np.max(each, axis=0).min(), abs=1e-4)


def test_an_answer_longer_than_the_window(checkers, checkpoints):
    claims = [tiny.CORPUS[n % 2] for n in range(5)]
    result = checkers.grounding(" ".join(claims), "A dog.", model="plain")
    assert [each.text for each in result.claims] == claims
    assert all(0 < each.score < 1 for each in result.claims)
    with pytest.raises(InputError, match="the question is too long"):
        checkers.grounding("A dog.", SOURCES, " ".join(tiny.CORPUS), model="plain")


def test_minicheck(checkers, checkpoints):
    source, claims = " ".join(tiny.CORPUS), ["A dog sleeps.", "A mill."]
    for claim in checkers.grounding(claims, source, model="mini").claims:
        assert claim.evidence.text != source and claim.evidence.kind == "judged"
        text = f"{claim.evidence.text}</s>{claim.text}"
        assert claim.score == pytest.approx(judged(checkpoints("MiniCheck"), text), abs=1e-4)
    with pytest.raises(InputError, match="claim 1 is too long"):
        checkers.grounding(["A mill.", source], source, model="mini")


def test_factcg(checkers, checkpoints):
    (claim,) = checkers.grounding("A woman reads.", SOURCES, model="cg").claims
    text = (
        f"{SOURCES[0]}\n{SOURCES[1]}\n\nChoose your answer: based on the paragraph above can we "
        'conclude that "A woman reads."?\n\nOPTIONS:\n- Yes\n- No\nI think the answer is '
    )
    assert claim.score == pytest.approx(judged(checkpoints("judge"), text), abs=1e-4)
    assert [each.text for each in (claim.evidence, *claim.more_evidence)] == SOURCES[::-1]


@pytest.mark.parametrize("model", NAMES)
def test_a_bad_item_fails_alone(checkers, model):
    good = [(ANSWER, SOURCES), ("A mill.", " ".join(tiny.CORPUS * 9), "What?")]
    bad = {
        "the answer must be a str": (None, SOURCES),
        "the source at 1 must be a str": ("a", ["b", 3]),
        "got 4 values": ("a", "b", "c", "d"),
        "a ready-made claim is blank": ([" "], "b"),
        "the limit is 250,000": ("a" * (ANSWER_CHARACTERS + 1), "b"),
        "too much work for one answer": (["A mill."] * 500, "mill " * 20_000),
        "500 claims against": ("A mill. " * 500, "mill " * 20_000),
    }
    items = [good[0], *bad.values(), good[1]]
    first, *errors, last = checkers.grounding_many(items, return_errors=True, model=model)
    for index, (error, message) in enumerate(zip(errors, bad, strict=True), 1):
        assert message in error.reason and error.index == index
    for found, item in zip((first, last), good, strict=True):
        assert found.score == pytest.approx(checkers.grounding(*item, model=model).score, abs=1e-4)
    with pytest.raises(InputError, match="index 1: the answer must be"):
        checkers.grounding_many(items, model=model)


@pytest.mark.parametrize("model", NAMES)
def test_what_needs_no_model(checkers, model):
    items = [
        ("<think>Hm.</think>", SOURCES),
        ("", []),
        ("A mill.", []),
        ("See www.a.example.", SOURCES),
    ]
    found = checkers.grounding_many(items, threshold=1e-9, model=model)
    assert [(each.supported, each.confidence, each.score) for each in found] == [
        *[(True, 1, 0)] * 2,
        *[(False, 0, 0)] * 2,
    ]
    assert found[3].unsupported_spans == [(0, 18)]


def test_utf16(checkers):
    answer, source = "🌬🌬 It is.\nA 𝒳 mill.", "🌬 Wind. The 𝒳 mill."  # noqa: RUF001

    def cut(text, span):
        return text.encode("utf-16-le")[2 * span[0] : 2 * span[1]].decode("utf-16-le")

    plain, wide = (checkers.grounding(answer, source, threshold=1, utf16=u) for u in (False, True))
    claim = wide.claims[-1]
    assert cut(answer, claim.span) == claim.text == answer[slice(*plain.claims[-1].span)]
    assert cut(source, claim.evidence.span) == claim.evidence.text
    assert claim.unsupported_spans == [claim.span] != [plain.claims[-1].span]


@pytest.mark.slow
def test_the_self_check_is_not_counted_among_the_verdicts(checkers_server):
    def counts():
        return [
            checkers_server.metric(
                "wayra_grounding_verdicts_total", model="grounding", verdict=name
            )
            for name in ("supported", "unsupported", "unchecked")
        ]

    def counts_after_an_empty_answer():
        """A stage reports all its counts together, so no earlier one is still on its way."""
        time.sleep(1)
        unchecked = counts()[2]
        client.grounding("", SOURCES)
        wait_until(lambda: counts()[2] > unchecked)
        return counts()

    with WayraClient(checkers_server.url) as client:
        supported, unsupported, unchecked = counts_after_an_empty_answer()
        assert any(line.startswith("grounding ") for line in client.verify())
        assert counts_after_an_empty_answer() == [supported, unsupported, unchecked + 1]


def post(server, **inputs):
    body = [
        {"name": name, "datatype": "BYTES", "shape": [len(data)], "data": data}
        for name, data in inputs.items()
    ]
    url = f"{server.http}/v2/models/grounding/infer"
    with urllib.request.urlopen(url, json.dumps({"inputs": body}).encode()) as page:
        return {each["name"]: each["data"] for each in json.load(page)["outputs"]}


@pytest.mark.parametrize(
    "which", ["server", pytest.param("checkers_server", marks=pytest.mark.slow)]
)
def test_over_http(request, which):
    """The first has no checker, so its NLI model answers."""
    running, given = request.getfixturevalue(which), json.dumps(SOURCES)
    found = post(
        running,
        answer=[ANSWER, "a", ""],
        sources=[given, "no list", given],
        claims=["", "", '["A mill."]'],
    )
    with WayraClient(running.url) as client:
        expected = client.grounding_many([(ANSWER, SOURCES), (["A mill."], SOURCES)])
    assert found["score"][::2] == pytest.approx([each.score for each in expected], abs=1e-4)
    assert found["supported"] == [expected[0].supported, False, expected[1].supported]
    assert found["error"][::2] == ["", ""] and "must be a JSON list" in found["error"][1]
    assert " ".join(each["text"] for each in json.loads(found["detail"][0])) == ANSWER


def test_a_named_nli_model_checks_as_it_does_when_it_is_the_default(
    several, checkpoints, without_onnx
):
    items = [(ANSWER, [{"id": 1, "text": "🌬 " + SOURCES[0]}, {"wifi": False}])]
    items += [(["ok", "A mill."], "a source"), ("In 1952.", SOURCES, "When?")]
    with without_onnx(), WayraClient.in_process(grounding=checkpoints("roberta")) as alone:
        expected = alone.grounding_many(items, threshold=0.3, utf16=True)
    found = several.grounding_many(items, threshold=0.3, utf16=True, model="es")
    assert "grounding-es" not in several.info().models
    assert found[0].score != pytest.approx(several.grounding(*items[0]).score, abs=1e-4)
    for named, default in zip(found, expected, strict=True):
        assert named.confidence == pytest.approx(default.confidence, abs=1e-4)
        for one, other in zip(named.claims, default.claims, strict=True):
            assert one.score == pytest.approx(other.score, abs=1e-4)
            assert (one.span, one.evidence) == (other.span, other.evidence)


@pytest.mark.slow
def test_grounding_can_be_left_out(repository):
    with Server("--repository", repository, "--grounding=none") as running:
        own = WayraClient.in_process(repository=repository, grounding="none")
        for client in (own, WayraClient(running.url)):
            with pytest.raises(ServerError, match="serves no grounding model"):
                client.grounding("a", "b")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet", "log.csv"])
def test_the_command(command, checkers_server, tmp_path, name):
    sources = [{"id": n, "text": text} for n, text in enumerate(SOURCES)]
    rows = [{"Answer": ANSWER, "sources": sources, "question": q} for q in (QUESTION, None)]
    rows.insert(1, rows[0] | {"Answer": "a" * (ANSWER_CHARACTERS + 1)})
    save(
        tmp_path / name,
        [r | {"sources": str(sources)} if "csv" in name else r for r in rows],
    )
    ran = command(
        "ground", name, "--url", checkers_server.url, "--threshold=0", "-oout.parquet", status=3
    )
    assert "2 supported, 0 not, 0 with nothing to check" in ran.err
    checkers = WayraClient(checkers_server.url)
    found = load(tmp_path / "out.parquet")
    expected = [checkers.grounding(ANSWER, SOURCES, each).confidence for each in (QUESTION, None)]
    assert column(found, "confidence") == pytest.approx(expected, abs=1e-4)
    assert list(found[0])[3:] == ["score", "confidence", "supported", "claims"]
    assert found[0]["claims"][0]["evidence"]["id"] == "1"


@pytest.mark.parametrize(
    "names",
    [
        ("response", "retrieved_contexts", "user_input"),
        ("actual_output", "retrieval_context", "input"),
    ],
    ids=["Ragas", "DeepEval"],
)
@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_log_with_other_names_needs_no_flags(command, repository, client, names, suffix):
    rows = [(ANSWER, SOURCES, QUESTION), ("<think>Hm.</think>", SOURCES, QUESTION)]
    save(f"log.{suffix}", [dict(zip(names, row, strict=True)) for row in rows])
    ran = command("ground", f"log.{suffix}", "--repository", repository, "--in-process")
    assert ran.rows[0]["score"] == pytest.approx(client.grounding(*rows[0]).score, abs=1e-4)
    assert "1 with nothing to check" in ran.err and "found no question" not in ran.err
    assert all(f'from "{name}"' in ran.err for name in names)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_an_empty_field_gives_way_to_the_next(command, repository, client, suffix):
    rows = [
        {"actual_output": ANSWER, "retrieval_context": None, "context": SOURCES},
        {"actual_output": ANSWER, "retrieval_context": SOURCES, "context": ["Other."]},
    ]
    ran = command("ground", save(f"log.{suffix}", rows), "--repository", repository, "--in-process")
    expected = client.grounding(ANSWER, SOURCES).score
    assert [row["score"] for row in ran.rows] == pytest.approx([expected] * 2, abs=1e-4)
    assert 'the sources from "context" or "retrieval_context"' in ran.err


def test_the_unsupported_claims_as_text(command, repository, client):
    claims = client.grounding(ANSWER, SOURCES).claims
    best = max(claims, key=lambda claim: claim.score)
    others = [claim for claim in claims if claim is not best]
    threshold = (best.score + max(claim.score for claim in others)) / 2
    rows = [{"answer": answer, "sources": SOURCES} for answer in (ANSWER, "<think>Hm.</think>")]
    options = f"--threshold={threshold}", "--repository", repository, "--in-process"
    ran = command("ground", save("log.jsonl", rows), "--unsupported-claims", *options)
    expected = "\n".join(claim.text for claim in others)
    assert len(others) == 2 and column(ran.rows, "unsupported_claims") == [expected, ""]


def test_a_log_without_questions_gets_a_note(command, repository):
    save("log.jsonl", [{"answer": "Yes.", "sources": SOURCES}])
    ran = command("ground", "log.jsonl", "--repository", repository, "--in-process")
    assert "found no question, without which a bare yes or no can't be checked" in ran.err


def test_deberta_v3_checks_more_than_its_trained_length(checkpoints, without_onnx):
    """Its NLI window stays as it was, since stored fingerprints depend on that."""
    folder, source = checkpoints("deberta-v3-marker"), " ".join(tiny.CORPUS * 6)
    models = {"grounding": folder, "grounding_format": "marker", "nli": checkpoints("deberta-v3")}
    with without_onnx(), WayraClient.in_process(**models, engine="cpu") as client:
        assert client.model_info("grounding").window == 4096
        stated = json.loads((models["nli"] / "config.json").read_text())["max_position_embeddings"]
        assert client.model_info("nli").window == stated
        score = client.grounding("A mill.", source).score
    assert len(transformers.AutoTokenizer.from_pretrained(folder)(source).input_ids) > 512
    assert score == pytest.approx(tiny.support(folder, source, "A mill.")[0].min(), abs=1e-4)


def test_lists_in_csv_as_numpy_prints_them(command, repository):
    sources = [{"id": f"faq-{number}", "text": text} for number, text in enumerate(SOURCES)]
    rows = [
        {"answer": ANSWER, "sources": listed, "claim_list": ["One claim.", "Another claim."]}
        for listed in (SOURCES, sources)
    ]
    save("log.jsonl", rows)
    arrays = [{name: np.array(value, object) for name, value in row.items()} for row in rows]
    save("log.csv", arrays)
    options = ("--claims-field=claim_list", "--repository", repository, "--in-process")
    expected = column(command("ground", "log.jsonl", *options).rows, "claims")
    assert [len(claims) for claims in expected] == [2, 2]
    assert column(command("ground", "log.csv", *options).rows, "claims") == expected


@pytest.mark.slow
def test_a_log_without_questions_on_a_private_server(repository, client, tmp_path):
    save(tmp_path / "log.jsonl", [{"answer": ANSWER, "sources": SOURCES[0]}])
    ran = wayra("ground", "log.jsonl", "--repository", repository, cwd=tmp_path)
    expected = client.grounding(ANSWER, SOURCES[0]).score
    assert json.loads(ran.stdout)["score"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "format", "message"),
    [
        ("judge", None, "give --grounding-format, one of marker, "),
        ("judge", "lettucedetect", "the format lettucedetect marks each token"),
        ("bert-marker", "minicheck", "which labels each token"),
        ("bert", "factcg", "has 3 classes, and a claim judge has two"),
    ],
)
def test_a_checkpoint_of_another_kind(checkpoints, tmp_path, kind, format, message):
    models, omitted = {"grounding": str(checkpoints(kind))}, frozenset({"perplexity", "nli"})
    recipe = Recipe(models, omitted, "cuda", formats={"grounding": format} if format else {})
    with pytest.raises(SetupError, match=message):
        build(recipe, tmp_path / "out")


@pytest.mark.slow
def test_an_nli_checkpoint_as_the_checker(checkpoints, client):
    prebuild("--perplexity=none", "--nli=none", f"--grounding={checkpoints('bert')}")
    with WayraClient.local(perplexity=None, nli=None, grounding=checkpoints("bert")) as own:
        assert own.info().models["grounding"].format == "nli"
        found = own.grounding(ANSWER, SOURCES).score
    assert found == pytest.approx(client.grounding(ANSWER, SOURCES).score, abs=1e-4)
