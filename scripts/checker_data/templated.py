"""Answers that are drawn from the model-written templates in `templates/`.

A template is an answer with *slots*. In the slot `{a|b#c|d}`, the sources support the wordings a
and b, and not c or d. A slot with nothing before `#` is an unsupported addition, and one without
`#` only varies the wording. So the true and the false answers of a template differ in few words.

A template has its own `sources`, or names `documents` of docs.jsonl by their ids.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random

from wayra_core.training.checker import written
from wayra_core.training.checker.examples import Example, without_tags

_FOLDER = Path(__file__).parent / "templates"
_SLOT = re.compile(r"\{([^{}#]*)(?:#([^{}#]*))?\}")
_TABLE_BAR = "¦"
"""A template writes this for the bars of a Markdown table, since `|` divides wordings."""
_MAX_FALSE_ANSWERS = 5
_SECOND_FAULT_SHARE = 0.15
_MENTION_SHARE = 0.25
"""This share of the questions also brings up some words of the answer."""
_EXTRA_SOURCE_COUNTS = (0, 0, 0, 0, 0, 0, 1, 1, 3)


def examples(documents: dict[str, str], rng: Random) -> Iterator[Example]:
    """Draw as many true answers as false ones from each template. `documents` are texts by id."""
    for path in sorted(_FOLDER.glob("*.toml")):
        templates = tomllib.loads(path.read_text("utf-8"))["template"]
        source_lists = [
            template.get("sources") or [documents[name] for name in template["documents"]]
            for template in templates
        ]
        for template, own in zip(templates, source_lists, strict=True):
            for answer in _answers(template["answer"], rng):
                question = template.get("question", "")
                if question and rng.random() < _MENTION_SHARE:
                    question += _mention(template["answer"], answer, rng)
                others = rng.sample(source_lists, rng.choice(_EXTRA_SOURCE_COUNTS))
                # They follow the template's own sources, so that its citations stay right.
                extra = [sources[0][:1200] for sources in others if sources[0] not in own]
                # Invented sources get no others, which could be on the same subject and disagree.
                sources = own + extra if "documents" in template else own
                yield Example.from_tagged(answer, sources, question, own[0])


def _mention(template: str, answer: str, rng: Random) -> str:
    """Return a sentence for the question, with the words on which a tagged answer's verdict turns.

    Those of true answers are brought up as well, so that a mention says nothing of the verdict.
    """
    wordings = re.findall("<u>(.*?)</u>", answer) or [
        wording
        for slot in _SLOT.finditer(template)
        for wording in slot[1].split("|")
        if slot[2] and wording and wording in answer
    ]
    if not wordings:
        return ""
    frame = rng.choice(written.phrases(written.language_of(answer)).mentions)
    return " " + frame.format(without_tags(rng.choice(wordings)).strip(" ,."))


def _answers(template: str, rng: Random) -> Iterator[str]:
    """Yield pairs of a true answer and a false one, whose unsupported words are between tags."""
    fallible = [slot.start() for slot in _SLOT.finditer(template) if slot[2]]
    yield _fill(template, set(), rng)
    for number, first in enumerate(rng.sample(fallible, len(fallible))[:_MAX_FALSE_ANSWERS]):
        second = rng.choice(fallible) if rng.random() < _SECOND_FAULT_SHARE else first
        yield _fill(template, {first, second}, rng)
        if number:
            yield _fill(template, set(), rng)


def _fill(template: str, false_slots: set[int], rng: Random) -> str:
    """Choose a wording for each slot. Those that start at `false_slots` get a false one."""

    def wording(slot: re.Match[str]) -> str:
        if slot.start() not in false_slots:
            return rng.choice(slot[1].split("|"))
        return f"<u>{rng.choice(slot[2].split('|'))}</u>"

    return _SLOT.sub(wording, template).replace(_TABLE_BAR, "|")
