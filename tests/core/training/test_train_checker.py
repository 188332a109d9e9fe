"""`wayra train-checker` on tiny encoders, and the serving of what it makes."""

import json
import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch

import tiny
from shards import save
from wayra import SetupError, WayraClient
from wayra_core.building import sources
from wayra_core.checkers import adapter
from wayra_core.checkers.format import CheckerConfig
from wayra_core.training.checker import constructing, fitting, measuring, polar, splitting, written
from wayra_core.training.checker.examples import Example
from wayra_core.training.checker.network import Network

DOCUMENT = (
    "The library of Villarreal opened in 1952, after the flood. Its first director was Elena "
    "Quiroga from the capital. The reading room is open before noon on 5 days of the week. Members "
    "may borrow 12 books at once, and keep them for a month. The building is not heated in summer."
)


def labelled_answers(count, spans=True):
    """Return rows in which the word "dog" is never supported."""
    rng = Random(0)
    rows = []
    for number in range(count):
        words = rng.choices(["the", "river", "mill", "woman", "park"], k=4)
        is_supported = number % 2 == 0
        answer = " ".join(words if is_supported else [*words[:2], "dog", *words[2:]])
        row = {
            "answer": answer,
            "sources": [f"The river {number // 2}."],
            "supported": is_supported,
        }
        if spans:
            row["unsupported_spans"] = [match.span() for match in re.finditer("dog", answer)]
        rows.append(row)
    return rows


def network_with_random_adapter(folder):
    torch.manual_seed(0)
    network = Network(sources.find_base(str(folder)))
    with torch.no_grad():
        for name, value in adapter.trainable(network.model).items():
            value.copy_(torch.randn_like(value).mul(0.05 if name.endswith("up") else 0.3).half())
    return network


@pytest.fixture
def train(command, checkpoints, monkeypatch):
    """A function that runs the command on a tiny base. A tiny model needs many large steps."""
    monkeypatch.setattr("wayra_core.training.checker.run._LEARNING_RATE", 1e-2)
    monkeypatch.setattr("wayra_core.training.checker.network._TOKENS_PER_BATCH_ON_CPU", 512)
    monkeypatch.setattr(written, "examples", lambda: [])

    def run(*args, start=None, status=0):
        start = start or checkpoints("deberta-v3")
        return command("train-checker", "--start-from", start, *args, status=status)

    return run


@pytest.mark.parametrize("spans", [True, False], ids=["spans", "only true or false"])
def test_a_checker_learns_from_labelled_answers(train, without_onnx, spans):
    save("log.jsonl", labelled_answers(260, spans))
    report = train("log.jsonl", "-o", "checker", "--epochs=4").out
    assert "On 52 labelled answers of held-out sources" in report
    held_out = CheckerConfig.load(Path("checker")).held_out
    assert held_out["before"]["auc"] < 0.9 and held_out["after"]["auc"] > 0.98
    assert held_out["threshold_was_set"]
    with without_onnx(), WayraClient.in_process(grounding="checker") as client:
        answers = ["the mill dog park river", "the mill park river"]
        wrong, right = client.grounding_many([(answer, "The river 999.") for answer in answers])
    assert right.supported and not wrong.supported
    if spans:
        assert [answers[0][start:end] for start, end in wrong.unsupported_spans] == ["dog"]


def test_documents_alone_and_going_on_from_a_checker(train, checkpoints):
    for number in range(6):
        save(f"docs/{number}.jsonl", [{"text": DOCUMENT.replace("1952", str(1900 + number))}])
    assert "constructed answers" in train("docs", "-o", "first", "--epochs=1").out
    train("docs", "-o", "second", "--epochs=1", start="first")
    config = CheckerConfig.load(Path("second"))
    assert config.base == str(checkpoints("deberta-v3")) and config.training["from"] == "first"
    assert config.held_out["before"]["auc"] == pytest.approx(
        CheckerConfig.load(Path("first")).held_out["after"]["auc"], abs=0.1
    )


def test_a_spreadsheet_with_ragas_names(train):
    rows = [
        {
            "response": row["answer"],
            "retrieved_contexts": str(row["sources"]),
            "correcta": "VERDADERO" if row["supported"] else "FALSO",
        }
        for row in labelled_answers(20)
    ]
    save("log.csv", rows)
    ran = train("log.csv", "-o", "checker", "--label-field=correcta", "--epochs=1")
    assert "On 4 labelled answers" in ran.out and "too few labelled answers" in ran.err


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"unsupported_spans": [[2, 99]]}, "line 2: [2, 99] is no [start, end]"),
        ({"unsupported_spans": [[0, 2]], "supported": True}, "yet it has unsupported spans"),
        ({"supported": "perhaps"}, "the label 'perhaps' is not true or false"),
        ({"sources": None}, "the answer has no sources"),
        ({"sources": [3]}, "the source at 0 must be a str"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(train, row, message):
    good = labelled_answers(1)[0]
    save("log.jsonl", [good, good | row])
    assert message in train("log.jsonl", "-o", "checker", status=1).err
    assert [path.name for path in Path().iterdir()] == ["log.jsonl"]


def test_an_existing_folder_and_rows_of_no_use_are_refused(train):
    save("mine/log.jsonl", [{"body": DOCUMENT}])
    assert "mine exists" in train("mine/log.jsonl", "-o", "mine", status=1).err
    assert "--text-field" in train("mine/log.jsonl", "-o", "checker", status=1).err
    assert not Path("checker").exists()


@pytest.mark.parametrize("kind", ["deberta-v3", "bert", "modernbert"])
def test_a_served_checker_equals_the_network_that_was_trained(
    checkpoints, without_onnx, tmp_path, kind
):
    network = network_with_random_adapter(checkpoints(kind))
    adapter.save(network.model, tmp_path)
    CheckerConfig(base=str(checkpoints(kind))).save(tmp_path)
    items = [(text, [tiny.CORPUS[0]], "Who?") for text in ("A mill. A dog.", "The river runs.")]
    examples = [Example(answer=a, sources=s, question=q) for a, s, q in items]
    with without_onnx(), WayraClient.in_process(grounding=tmp_path, engine="cpu") as client:
        served = [result.confidence for result in client.grounding_many(items)]
    assert served == pytest.approx(network.confidences(examples), abs=1e-4)


def test_the_quicker_attention_equals_transformers_in_outputs_and_gradients(checkpoints):
    network = network_with_random_adapter(checkpoints("deberta-v3"))
    rng = np.random.default_rng(0)
    sequences = [np.array([rng.integers(5, 90, n), [0] * n]) for n in (37, 150)]
    parameters = list(adapter.trainable(network.model).values())
    ours = network.logits(sequences)
    for row, sequence in zip(ours, sequences, strict=True):
        expected = network.model(input_ids=torch.tensor(sequence[:1])).logits[0]
        row = row[: len(expected)]
        torch.testing.assert_close(row, expected, atol=1e-4, rtol=1e-4)
        gradients = torch.autograd.grad(row.square().mean(), parameters, retain_graph=True)
        expected_gradients = torch.autograd.grad(expected.square().mean(), parameters)
        torch.testing.assert_close(gradients, expected_gradients, atol=1e-3, rtol=1e-3)


def test_a_shifted_head_moves_the_threshold_to_a_half(checkpoints):
    network = Network(sources.find_base(str(checkpoints("bert"))))
    examples = [Example(answer="A mill by the river.", sources=["A dog."])]
    [before] = network.confidences(examples)
    assert before != pytest.approx(0.5, abs=0.05)
    measuring.set_threshold(network, before)
    assert network.confidences(examples) == pytest.approx([0.5], abs=1e-4)


@pytest.mark.parametrize(
    ("damage", "message"),
    [({"format": 2, "wayra": "9.0"}, "of format 2, from Wayra 9.0"), ({"base": "bert"}, "not fit")],
)
def test_a_checker_that_cannot_be_used(checkpoints, tmp_path, damage, message):
    adapter.save(network_with_random_adapter(checkpoints("deberta-v3")).model, tmp_path)
    CheckerConfig(base=str(checkpoints(damage.get("base", "deberta-v3")))).save(tmp_path)
    stored = json.loads((tmp_path / "checker.json").read_text())
    (tmp_path / "checker.json").write_text(json.dumps(stored | damage | {"base": stored["base"]}))
    with pytest.raises(SetupError, match=message):
        WayraClient.in_process(grounding=tmp_path)
    with pytest.raises(SetupError, match=r"is a checker, which serves --grounding"):
        WayraClient.in_process(nli=tmp_path)


def test_tokens_get_the_classes_that_their_labels_allow(checkpoints):
    network = Network(sources.find_base(str(checkpoints("bert"))))
    example = Example.from_tagged("<n>the</n> mill <u>dog</u> <f>river</f> .", ["a"], "", "")
    [encoded] = network.encode([example])
    targets = fitting.token_targets(encoded).astype(int).tolist()
    by_end = dict(zip(encoded.spans[:, 1].tolist(), targets, strict=True))
    found = {word[0]: by_end[word.end()] for word in re.finditer(r"\S+", example.answer)}
    assert found == {
        "the": [0, 0, 1, 0],
        "mill": [1, 0, 0, 0],
        "dog": [0, 1, 0, 1],
        "river": [1, 1, 0, 1],
        ".": [1, 0, 1, 0],
    }


def test_held_out_answers_share_no_source_with_the_others():
    answers = [Example(answer="a", sources=[str(n // 2), str(n // 6 + 1000)]) for n in range(120)]
    trained, held_out = splitting.hold_out(answers, Random(0))
    assert (len(trained), len(held_out)) == (96, 24)
    assert {s for each in trained for s in each.sources}.isdisjoint(
        source for each in held_out for source in each.sources
    )


def test_constructed_answers_are_labelled_by_what_their_sources_say():
    [passage] = constructing.passages(DOCUMENT, "library")
    examples = constructing.construct([passage], 400, Random(0))
    assert 0.35 < np.mean([example.is_supported for example in examples]) < 0.7
    for example in examples:
        assert not re.search("</?[unf]>", example.answer)
        if example.is_supported and not example.question:
            claimed = example.answer
            for start, end in example.no_claim:
                claimed = claimed[:start] + " " * (end - start) + claimed[end:]
            figures = set(re.findall(r"\b\d{2,}\b", claimed))
            assert figures <= set(re.findall(r"\d+", " ".join(example.sources)))


def test_a_reply_that_repeats_its_question_is_supported_only_by_the_sources():
    rng = Random(0)
    statement = "<f>La tienda acepta PayPal.</f>"
    assert "<" not in polar.question(statement, "es", rng)
    assert "la tienda acepta PayPal" in polar.leading_question(statement, "es", rng)
    replies = [polar.reply(statement, "absent", "es", rng) for _ in range(50)]
    assert "<u>Sí</u>, <f>la tienda acepta PayPal</f>." in replies
    assert all(reply.startswith(("<u>", "<n>")) for reply in replies)
    agreeing = [polar.reply("Acepta PayPal.", "supported", "es", rng) for _ in range(50)]
    flagged = {reply[3:-4] for reply in agreeing if "<u>" in reply}
    assert flagged and flagged <= set(written.phrases("es").no)


def test_the_written_examples_and_phrases_are_well_formed():
    examples = written.examples()
    assert len(examples) > 3000
    assert not [example for example in examples if re.search("</?[unf]>", example.answer)]
    for language in written.LANGUAGES:
        phrases = written.phrases(language)
        frames = phrases.lookalikes + phrases.denials + phrases.confirmations + phrases.citations
        assert all(frame.count("{") == frame.count("{}") == 1 for frame in frames)
        assert written.language_of(" ".join(phrases.closings)) == language
