"""The model-written examples and phrases that come with Wayra, in the folder `written/`.

They teach what public data sets lack: courtesies, refusals and their look-alikes, citations, a bare
yes or no, tables and records, in Spanish, Portuguese and English. Every training sees some of them
again, so that a checker does not forget those things while it learns from a team's own answers.

A *checker* is the model that `wayra train-checker` trains to mark an answer's unsupported words. In
the examples' files, tags such as `<u>...</u>` (unsupported) hold an answer's labels.
"""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wayra_core.training.checker.examples import Example

LANGUAGES = ("es", "pt", "en")
_FOLDER = Path(__file__).parent / "written"
_WORD = re.compile(r"[^\W\d_]+")


@dataclass(frozen=True, kw_only=True)
class Phrases:
    """The phrases of one language that are put around constructed answers. `{}` marks a slot."""

    openings: list[str]
    closings: list[str]
    refusals: list[str]
    topic_refusals: list[str]
    topics: list[str]
    attributions: list[str]
    lookalikes: list[str]
    """These resemble a refusal or a courtesy, but assert the statement in their slot."""
    headings: list[str]
    denials: list[str]
    """With these, a source quotes a statement in order to deny it."""
    confirmations: list[str]
    polar_questions: list[str]
    leading_questions: list[str]
    """These take the statement in their slot for granted, as in "Why is it that {}?"."""
    mentions: list[str]
    """These follow a question, and bring up the few words in their slot."""
    yes: list[str]
    no: list[str]
    citations: list[str]
    antonyms: list[str]
    """Each is a pair, as in "before|after"."""
    numbers: list[str]
    """The numbers from 0 up, in words."""


@cache
def phrases(language: str) -> Phrases:
    """Load the phrases of one of `LANGUAGES`."""
    return Phrases(**tomllib.loads((_FOLDER / f"phrases_{language}.toml").read_text("utf-8")))


def language_of(text: str) -> str:
    """Choose the language whose phrases suit a text best, by the words that they share with it."""
    words = _WORD.findall(text[:2000].lower())
    return max(LANGUAGES, key=lambda language: sum(map(_vocabulary(language).__contains__, words)))


def examples() -> list[Example]:
    """Return all the written examples. The answers to one list of sources form a group."""
    found = []
    for path in sorted(_FOLDER.glob("examples_*.toml")):
        for number, entry in enumerate(tomllib.loads(path.read_text("utf-8"))["example"]):
            for answer in entry["answers"]:
                if isinstance(answer, str):
                    answer = {"answer": answer}
                question = answer.get("question", entry.get("question", ""))
                group = f"{path.stem} {number}"
                found.append(
                    Example.from_tagged(answer["answer"], entry["sources"], question, group)
                )
    return found


@cache
def _vocabulary(language: str) -> frozenset[str]:
    lists = vars(phrases(language)).values()
    return frozenset(_WORD.findall(" ".join(map(" ".join, lists)).lower()))
