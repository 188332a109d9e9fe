"""Real models, served and in process, against lm-evaluation-harness and transformers.

By default those that export quickly, on a few rows. `WAYRA_FULL_REFERENCE=1` takes them all.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tiny
from servers import Server, prebuild
from wayra import WayraClient

pytestmark = pytest.mark.slow

FULL = bool(os.environ.get("WAYRA_FULL_REFERENCE"))
NLI = "cross-encoder/nli-MiniLM2-L6-H768"
LABELS = ("entailment", "neutral", "contradiction")
BOUNDS = {
    "float32": {"perplexity": 1e-4, "nli": 1e-4, "classify": 1e-4},
    "float16": {"perplexity": 1e-2, "nli": 2e-2, "classify": 2e-2},
}
"""From docs/models.md."""


@pytest.fixture(scope="module")
def real():
    """A client of a server of the shipped checker, and of two models that export quickly."""
    with (
        Server(*prebuild("--perplexity=distilbert/distilgpt2", f"--nli={NLI}")) as running,
        WayraClient(running.url) as connected,
    ):
        yield connected


def rows(folder, name, model, *sources):
    """The reference rows of a model, each joined to its row of the data."""

    def read(path):
        return map(json.loads, path.read_bytes().splitlines())

    data = {
        row["id"]: row for source in sources for row in read(folder / "data" / f"{source}.jsonl")
    }
    found = [
        data[row["id"]] | row
        for row in read(folder / "reference" / f"{name}.jsonl")
        if row["model"] == model
    ]
    assert found
    return found


def assert_within(client, task, differences):
    print(
        f"\n{client.info().models[task].name}: {len(differences)} rows, median "
        f"{np.median(differences):.1e}, most {differences.max():.1e}"
    )
    assert differences.max() <= BOUNDS[client.info().dtype][task]
    assert np.median(differences) <= 1e-3


@pytest.mark.parametrize("model", ["distilbert/distilgpt2", *["HuggingFaceTB/SmolLM2-135M"] * FULL])
def test_perplexity(reference_data, model):
    expected = rows(reference_data, "perplexity", model, "docs")
    if not FULL:
        several_windows = min(
            (row for row in expected if row["n_tokens"] > 1024), key=lambda row: row["n_tokens"]
        )
        expected = [*[row for row in expected if row["n_tokens"] < 300][:6], several_windows]
    prebuild(f"--perplexity={model}", "--nli=none", "--grounding=none")
    with WayraClient.local(perplexity=model, nli=None, grounding="none") as client:
        scores = client.score([row["text"] for row in expected])
        assert [score.n_tokens for score in scores] == [row["n_tokens"] for row in expected]
        found = np.log([score.perplexity for score in scores])
        assert_within(
            client,
            "perplexity",
            np.abs(found + [row["log_likelihood"] / row["n_tokens"] for row in expected]),
        )


def assert_nli(reference_data, client, model):
    expected = rows(reference_data, "nli", model, "snli_test", "nli_es_pt")
    results = client.nli([(row["premise"], row["hypothesis"]) for row in expected])
    found = [
        [getattr(result, label) - row[label] for label in LABELS]
        for result, row in zip(results, expected, strict=True)
    ]
    assert_within(client, "nli", np.abs(found).max(axis=1))


def test_nli(reference_data, real):
    assert_nli(reference_data, real, NLI)


def test_the_default_nli_model_in_process(reference_data, without_onnx):
    with without_onnx(), WayraClient.in_process(perplexity=None) as client:
        assert_nli(reference_data, client, "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli")


@pytest.mark.skipif(not FULL, reason="slow to export")
@pytest.mark.parametrize(
    "model", ["cross-encoder/nli-deberta-v3-xsmall", "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"]
)
def test_deberta(reference_data, model):
    with WayraClient.local(perplexity=None, grounding="none", nli=model) as client:
        assert_nli(reference_data, client, model)


def assert_classifies(model, texts, pairs=None):
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    with WayraClient.in_process(classify=model) as client:
        results, differences = client.classify(texts, pairs), []
        for number, result in enumerate(results):
            item = texts[number], pairs and pairs[number]
            with torch.no_grad():
                logits = plain(**tokenizer(*item, truncation=True, return_tensors="pt")).logits[0]
            expected = logits.softmax(dim=0) if len(logits) > 1 else logits
            error = (torch.tensor([*result.scores.values()]) - expected) / expected.abs().clamp(1)
            differences.append(error.abs().max())
        assert_within(client, "classify", np.array(differences))
    return results


LONG = " ".join(tiny.CORPUS * 8)


def test_a_sentiment_model():
    texts = ["A warm, funny film.", "A dull, endless film.", LONG]
    found = assert_classifies("distilbert/distilbert-base-uncased-finetuned-sst-2-english", texts)
    assert [each.label for each in found[:2]] == ["POSITIVE", "NEGATIVE"] and found[2].truncated


def test_a_reranker():
    passages = ["Lima is the capital of Peru.", "Llamas eat grass.", LONG]
    query = ["What is the capital of Peru?"] * 3
    best, *others = assert_classifies("cross-encoder/ms-marco-MiniLM-L6-v2", query, passages)
    assert best.score > 0 > max(each.score for each in others)


@pytest.mark.skipif(not FULL, reason="slow to export")
def test_modernbert(tmp_path):
    """Its makers publish no classifier, so the last projection is random."""
    name = "answerdotai/ModernBERT-base"
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_pretrained(name).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(tmp_path)
    found = assert_classifies(tmp_path, [*tiny.CORPUS, LONG, LONG * 9])
    assert [each.truncated for each in found[-2:]] == [False, True]


@pytest.mark.skipif(not FULL, reason="slow to export")
def test_bart():
    model, labels = "facebook/bart-large-mnli", ["nature", "travel", "food"]
    plain = transformers.pipeline("zero-shot-classification", model, device="cpu")
    with WayraClient.local(perplexity=None, grounding="none", nli=model) as client:
        results, differences = client.zero_shot(tiny.CORPUS, labels), []
        for found, expected in zip(results, plain(list(tiny.CORPUS), labels), strict=True):
            differences.append(
                np.abs([found[x] for x in expected["labels"]] - np.array(expected["scores"])).max()
            )
        assert_within(client, "nli", np.array(differences))


def test_zero_shot(reference_data, real):
    for row in rows(reference_data, "zero_shot", NLI, "docs")[: None if FULL else 4]:
        found = real.zero_shot(row["text"], sorted(row["scores"]), multi_label=row["multi_label"])
        assert found == pytest.approx(row["scores"], abs=BOUNDS[real.info().dtype]["nli"])


@pytest.mark.skipif(not FULL, reason="288,000 tokens")
def test_wikitext_as_one_text(reference_data):
    expected = json.loads((reference_data / "reference/wikitext2.jsonl").read_bytes())
    with (reference_data / "data/wikitext2_test.txt").open(encoding="utf-8") as lines:
        text = "\n\n".join(line if line.strip() else "" for line in lines)
    with WayraClient.local(perplexity=expected["model"], nli=None, grounding="none") as client:
        score = client.score(text)
        print(f"\nperplexity {score.perplexity:.4f} over {score.n_tokens} tokens")
        assert score.n_tokens == expected["n_tokens"]
        difference = abs(score.log_likelihood - expected["log_likelihood"]) / score.n_tokens
        assert_within(client, "perplexity", np.array([difference]))


ROOT = Path(__file__).parents[3]


def run(script, *arguments, url=""):
    command = [sys.executable, ROOT / script, *arguments]
    return subprocess.check_output(command, text=True, env={**os.environ, "WAYRA_URL": url})


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("long_premise", ["entailment because:", "but also: The museum is closed on Mondays."]),
        (
            "grounding",
            [
                "supported: The library added a reading room",
                "  news: A reading room",
                "unsupported: It is open every day.",
            ],
        ),
        ("zero_shot", ["sport: The striker", "cooking: Simmer"]),
        ("token_detail", ["most likely: cup.", "most surprising: banana"]),
    ],
)
def test_example(real, name, lines):
    printed = run(f"examples/{name}.py", url=real.url).splitlines()
    assert [found[: len(line)] for found, line in zip(printed, lines, strict=False)] == lines


PLANS = "The Basic plan costs $10 a month. The Pro plan costs $30 a month and has phone support."
TABLE = "| Plan | Price |\n|---|---|\n| Basic | ${} |\n| Team | $20 |\n| Pro | ${} |"
CAFE = {"name": "Café Brisa", "city": "Lisbon", "parking": False, "wifi": True}


@pytest.mark.parametrize(
    ("answer", "sources", "supported"),
    [
        ("Of course! The Pro plan costs $30 a month [1]. I hope this helps.", PLANS, True),
        ("Certainly! The Pro plan costs $30 a month.", PLANS, True),
        ("The Basic plan costs $10 a month. It has phone support.", PLANS, False),
        (f"{PLANS} {PLANS} The Team plan costs $55 a month.", PLANS, False),
        ("Café Brisa has wifi.", CAFE | {"wifi": 0}, False),
        (TABLE.format(10, 30), TABLE.format(10, 30), True),
        (TABLE.format(30, 10), TABLE.format(10, 30), False),
        ("Café Brisa is in Lisbon. It has wifi. It has no parking.", CAFE, True),
        ("Café Brisa is in Lisbon. It has wifi. It has parking.", CAFE, False),
        (
            "A poet from Chile wrote it.",
            ["Eva Paz wrote it.", "Eva Paz is a poet from Chile."],
            True,
        ),
        ("El jarabe es seguro para los niños.", "El jarabe es peligroso para los niños.", False),
        ("Abre a las nueve. Un saludo muy cordial.", "La tienda abre a las 9:00.", True),
        ("No me cabe duda de que abre los domingos.", "La tienda abre a las 9:00.", False),
        ("O plano Pro custa trinta dólares por mês.", PLANS, True),
        ("O plano Pro custa treze dólares por mês.", PLANS, False),
    ],
)
def test_verdicts_of_the_shipped_checker(real, answer, sources, supported):
    assert real.grounding(answer, sources).supported == supported


CARDS = "Aceptamos Visa, Mastercard y transferencia bancaria."
ROUTER = "The router has four Ethernet ports and supports Wi-Fi 6."


@pytest.mark.parametrize(
    ("question", "answer", "source", "supported"),
    [
        ("¿Aceptan PayPal?", "Sí, aceptamos PayPal.", CARDS, False),
        ("¿Aceptan Visa?", "Sí, aceptamos Visa.", CARDS, True),
        ("Vocês aceitam Pix?", "Sim, aceitamos Pix.", "Aceitamos cartão e boleto.", False),
        ("Vocês aceitam boleto?", "Sim, aceitamos boleto.", "Aceitamos cartão e boleto.", True),
        ("How do I use its USB port?", "The router has a USB port.", ROUTER, False),
        ("Does it support Wi-Fi 6?", "Yes.", ROUTER, True),
    ],
)
def test_the_question_is_no_evidence(real, question, answer, source, supported):
    assert real.grounding(answer, source, question).supported == supported


FERRY = [
    "The ferry began to run in 2004. It does not sail on Tuesdays.",
    "Bicycles travel at no charge.",
]


@pytest.mark.parametrize(
    ("question", "sources", "right", "wrong"),
    [
        ("Does the ferry sail on Tuesdays?", FERRY, "No.", "Yes."),
        ("Do bicycles travel for free?", FERRY, "Yes.", "No."),
        ("¿Se puede fumar en la terraza?", "Está prohibido fumar en la terraza.", "No.", "Sí."),
        ("O curso é pago?", "O curso é gratuito e dura seis semanas.", "Não.", "Sim."),
        ("¿A qué hora abren?", "Abrimos a las 7:00.", "A las siete.", "A las cinco."),
    ],
)
def test_a_short_reply_is_judged_by_its_sources(real, question, sources, right, wrong):
    assert real.grounding(right, sources, question).supported
    assert not real.grounding(wrong, sources, question).supported


@pytest.mark.parametrize("sources", [PLANS, []])
def test_the_shipped_checker_finds_nothing_to_check_in_a_refusal(real, sources):
    result = real.grounding("Lo siento, no encuentro ese dato en los documentos.", sources)
    assert result.supported and not result.checked
    assert not real.grounding("The Team plan is free.", sources).supported


@pytest.mark.parametrize("layout", ["- **{}**: ", "## {}\n- "])
def test_a_claim_is_about_the_name_above_it(real, layout):
    source = (
        "Marie Curie won the Nobel Prize in Chemistry. "
        "Gabriela Mistral won the Nobel Prize in Literature."
    )
    layout += "Won the Nobel Prize in Literature [Source 1]."
    assert real.grounding(layout.format("Gabriela Mistral"), source).score > 0.5
    assert real.grounding(layout.format("Marie Curie"), source).score < 0.5


def test_evaluate(real, tmp_path):
    claims = {"An animal is sleeping.": "entailment", "The dog is running.": "Neutral "}
    rows = [
        {"premise": "A dog is asleep.", "hypothesis": claim, "label": label}
        for claim, label in claims.items()
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = run("scripts/evaluate.py", tmp_path / "pairs.jsonl", url=real.url)
    assert "2 pairs, accuracy 50.00%; found: entailment 100.0%, neutral 0.0%" in printed
    rows = [
        {"answer": each, "sources": PLANS, "supported": "$10" in each} for each in PLANS.split(". ")
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = run("scripts/evaluate.py", tmp_path / "log.jsonl", "--answers", url=real.url)
    assert "flagged 0.0% of the supported and 0.0% of the others" in printed


def test_compare_scores(tmp_path):
    def scored(name, log_perplexities):
        rows = [
            {"text": str(index), "perplexity": None if value is None else np.exp(value)}
            for index, value in enumerate(log_perplexities)
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    exact = scored("exact.jsonl", [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10])
    quick = scored("quick.jsonl", [0, 1, 3, 2, 4, 5, 6, 7, 8, 9.5, None])
    printed = run("scripts/compare_scores.py", exact, quick)
    assert "| all | 10 | 0.9879 | +0.0500, 0.0000, 1.0000 | 20.0% | 0.0% | 0.0% |" in printed
    assert "Rows that lack a score: 1" in printed


def test_the_benchmark_refuses_an_engine_that_cannot_run(tmp_path):
    (file := tmp_path / "rows.jsonl").write_text('{"text": "a"}')
    command = [sys.executable, ROOT / "scripts/benchmark.py", "--texts", file, "--engine=cuda"]
    without_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, env=without_gpu, capture_output=True, text=True)
    assert done.returncode == 1 and "error: engine cuda can't run here" in done.stderr


def test_the_benchmark_agrees_with_its_peers(checkpoints, tmp_path):
    rows = [{"text": text * 3, "premise": text[:20], "hypothesis": "a"} for text in tiny.CORPUS]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    printed = run(
        *("scripts/benchmark.py", "--texts", file, "--pairs", file),
        *("--perplexity", checkpoints("llama")),
        *("--nli", checkpoints("roberta"), checkpoints("bert")),
        *("--classify", checkpoints("tagger"), "--max-tokens=40"),
        *("--only", "documents", "pairs", "classify", "first-stage"),
        *("--runs=1", "--no-compile", "--engine=cpu"),
    )
    assert printed.count("tokens/s") == 7 and printed.count("pairs/s") >= 4
