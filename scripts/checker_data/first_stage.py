"""The answers for the first stage: model-written, constructed, and made of NLI pairs."""

import csv
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

from checker_data import templated
from checker_data.labelled import json_lines
from wayra_core.text.sentences import sentence_spans
from wayra_core.training.checker import constructing, polar, written
from wayra_core.training.checker.constructing import Passage
from wayra_core.training.checker.dressing import dress
from wayra_core.training.checker.examples import Example

_CONSTRUCTED_ANSWERS = 5000
_TRANSLATED_ANSWERS = 1200
_SHORT_REPLIES = 700
_NLI_ANSWERS = {"es": 1400, "pt": 900, "en": 700}

_POLAR_ANSWERS = {"es": 2000, "pt": 1500, "en": 1000}
_LEADING_QUESTION_SHARE = 0.35
_STANDING_OF_LABEL: dict[str, polar.Standing] = {
    **dict.fromkeys(["ent", "1", "entailment"], "supported"),
    **dict.fromkeys(["cnt", "0", "contradiction"], "contradicted"),
    **dict.fromkeys(["neutral", "2"], "absent"),
}
"""The labels of InferES, InferBR and SNLI."""

_Pair = tuple[str, str, polar.Standing]
"""A premise, a hypothesis, and what the first says of the second."""


def read(folder: Path, rng: Random) -> dict[str, list[Example]]:
    spanish, english = (_paragraphs(folder / f"xquad.{language}.json") for language in ("es", "en"))
    portuguese = _paragraphs(folder / "faquad.json")
    rows = json_lines(folder / "docs.jsonl")
    documents = [
        passage
        for row in rows
        if row["source"] not in ("xquad", "faquad")
        for passage in list(constructing.passages(row["text"], row["id"]))[:6]
    ]
    constructed = _construct(documents, _CONSTRUCTED_ANSWERS, rng)
    constructed += _construct(list(_translated(spanish, english)), _TRANSLATED_ANSWERS, rng)
    for paragraphs in (spanish, portuguese, english):
        constructed += _short_replies(paragraphs, _SHORT_REPLIES // 3, rng)
    nli: list[Example] = []
    yes_or_no: list[Example] = []
    for language, pairs in _nli_pairs(folder).items():
        nli += _join_pairs(pairs, language, rng)
        yes_or_no += _ask_about_pairs(pairs, language, rng)
    return {
        "written": _with_distractors(written.examples(), rng),
        "templated": list(templated.examples({row["id"]: row["text"] for row in rows}, rng)),
        "constructed": constructed,
        "nli": nli,
        "polar": yes_or_no,
    }


def is_held_out(group: str) -> bool:
    return zlib.adler32(group.encode()) % 10 == 0


def _construct(passages: list[Passage], count: int, rng: Random) -> list[Example]:
    """Keep the held-out passages apart, since an answer's other sources come from its pool."""
    trained = [passage for passage in passages if not is_held_out(passage.group)]
    held_out = [passage for passage in passages if is_held_out(passage.group)]
    return constructing.construct(trained, count, rng) + constructing.construct(
        held_out, count // 10, rng
    )


def _with_distractors(examples: list[Example], rng: Random) -> list[Example]:
    """Give some written examples further sources, after their own so that citations stay right."""
    pool = [example for example in examples if not is_held_out(example.group)]
    result = []
    for example in examples:
        others = rng.sample(pool, rng.choice([0, 0, 0, 0, 0, 0, 1, 2]))
        extra = [other.sources[0] for other in others if other.group != example.group]
        result.append(replace(example, sources=[*example.sources, *extra]))
    return result


def _paragraphs(path: Path) -> list[dict[str, Any]]:
    """Read a file in SQuAD's format. Each paragraph also gets its article's title."""
    articles = json.loads(path.read_bytes())["data"]
    return [
        paragraph | {"title": article["title"]}
        for article in articles
        for paragraph in article["paragraphs"]
    ]


def _translated(spanish: list[dict[str, Any]], english: list[dict[str, Any]]) -> Iterator[Passage]:
    for paragraph, original in zip(spanish, english, strict=True):
        text = paragraph["context"]
        sentences = [text[start:end] for start, end in sentence_spans(text)]
        passage = Passage(sentences, "es", paragraph["title"], original["context"])
        if passage.usable:
            yield passage


def _short_replies(paragraphs: list[dict[str, Any]], count: int, rng: Random) -> Iterator[Example]:
    """Answer a question in a few words, with its own answer or with another question's."""
    for paragraph in rng.choices(paragraphs, k=count):
        asked, other = rng.choices(paragraph["qas"], k=2)
        right, wrong = (question["answers"][0]["text"] for question in (asked, other))
        are_distinct = set(right.split()).isdisjoint(wrong.split())
        reply = f"<u>{wrong}</u>" if are_distinct and rng.random() < 0.6 else right
        yield Example.from_tagged(
            reply + rng.choice(["", "."]),
            [paragraph["context"]],
            asked["question"],
            paragraph["title"],
        )


def _nli_pairs(folder: Path) -> dict[str, list[_Pair]]:
    def rows(name: str) -> list[dict[str, str]]:
        return list(csv.DictReader((folder / name).read_text("utf-8").splitlines(keepends=True)))

    return {
        "es": [
            (row["Premise"], row["Hypothesis"], _STANDING_OF_LABEL[row["Label"]])
            for row in rows("inferes_train.csv")
        ],
        "pt": [
            (row["premise"], row["hypothesis"], _STANDING_OF_LABEL[row["label"]])
            for row in rows("inferbr_train.csv")
            if row["low_quality"] == "N"
        ],
        "en": [
            (row["premise"], row["hypothesis"], _STANDING_OF_LABEL[row["label"]])
            for row in json_lines(folder / "snli_test.jsonl")
        ],
    }


def _join_pairs(pairs: list[_Pair], language: str, rng: Random) -> Iterator[Example]:
    """Make answers whose sources are a few premises, and whose sentences are their hypotheses."""
    pools: dict[tuple[bool, bool], list[tuple[str, str, bool]]] = defaultdict(list)
    for premise, hypothesis, standing in pairs:
        is_entailed = standing == "supported"
        pair = premise, _as_sentence(hypothesis), is_entailed
        pools[is_held_out(premise), is_entailed].append(pair)
    for _ in range(_NLI_ANSWERS[language]):
        held_out = rng.random() < 0.1
        chosen = [rng.choice(pools[held_out, rng.random() < 0.5])]
        chosen += rng.sample(pools[held_out, True], rng.choice([0, 0, 1, 2]))
        sentences = [text if is_entailed else f"<f>{text}</f>" for _, text, is_entailed in chosen]
        sources = [premise for premise, _, _ in chosen]
        rng.shuffle(sentences)
        rng.shuffle(sources)
        yield Example.from_tagged(dress(sentences, language, rng), sources, "", chosen[0][0])


def _ask_about_pairs(pairs: list[_Pair], language: str, rng: Random) -> Iterator[Example]:
    """Make a question of a hypothesis, with its premise as the source, and a reply.

    The question either asks whether the hypothesis holds, or takes it for granted.
    """
    for premise, hypothesis, standing in rng.sample(pairs, _POLAR_ANSWERS[language]):
        statement = _as_sentence(hypothesis)
        if standing != "supported":
            statement = f"<f>{statement}</f>"
        if rng.random() < _LEADING_QUESTION_SHARE:
            question, reply = polar.leading_question(statement, language, rng), statement
        else:
            question = polar.question(statement, language, rng)
            reply = polar.reply(statement, standing, language, rng)
        yield Example.from_tagged(reply, [premise], question, premise)


def _as_sentence(hypothesis: str) -> str:
    return f"{hypothesis.strip().rstrip('.')}."
