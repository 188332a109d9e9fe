"""Replies to yes-or-no questions, from the model-written facts in facts/.

The other answers' questions mostly repeat a statement, and a checker that has seen only those lets
a wrong "Yes." pass whenever the source mentions the question's subject. Here each fact has one text
by which the reply is yes, and another by which it is no. So only the source tells which is right.
"""

import tomllib
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import NamedTuple

from wayra_core.training.checker import polar, written
from wayra_core.training.checker.dressing import no_claim
from wayra_core.training.checker.examples import Example

_FOLDER = Path(__file__).with_name("facts")
_OTHER_FACT_COUNTS = (0, 1, 1, 2, 2, 3)
"""A source also holds one of these numbers of its topic's other facts."""
_TITLE_SHARE = 0.7
"""This share of the sources opens with the topic's title."""
_ABSENT_SHARE = 0.25
"""In this share of the pairs, the wrong reply is a yes whose source lacks the fact."""
_REFUSAL_SHARE = 0.3
"""In this share of those pairs, the right reply is a refusal over that same source."""
_EXPLAINED_SHARE = 0.4
"""This share of the replies gives its reason."""
_MISMATCH_SHARE = 0.5
"""In this share of those pairs, the wrong reply gives the true reason after the wrong word."""
_PLAIN_WORD_SHARE = 0.7
"""Of the replies without a reason, this share is the plain word, and the rest are phrases."""


class _Fact(NamedTuple):
    question: str
    text_if_yes: str
    text_if_no: str
    clause_if_yes: str
    clause_if_no: str


class _Topic(NamedTuple):
    language: str
    title: str
    facts: list[_Fact]
    """The facts are independent, so the text of one never answers the question of another."""


def examples(count: int, rng: Random) -> Iterator[Example]:
    """Yield `count` replies, in pairs of a supported and an unsupported one to each question."""
    questions = [(topic, fact) for topic in _read_topics() for fact in topic.facts]
    for topic, fact in islice(cycle(questions), count // 2):
        yield from _ask(topic, fact, rng)


def _read_topics() -> Iterator[_Topic]:
    for language in written.LANGUAGES:
        for entry in tomllib.loads((_FOLDER / f"{language}.toml").read_text("utf-8"))["topic"]:
            yield _Topic(language, entry["title"], [_Fact(*fact) for fact in entry["facts"]])


def _ask(topic: _Topic, fact: _Fact, rng: Random) -> Iterator[Example]:
    """Yield two replies to a fact's question, whose sources differ at most in that fact's text."""
    others = [other for other in topic.facts if other != fact]
    others = rng.sample(others, rng.choice(_OTHER_FACT_COUNTS))
    texts = [rng.choice([other.text_if_yes, other.text_if_no]) for other in others]
    position = rng.randint(0, len(texts))
    title = [f"{topic.title}."] if rng.random() < _TITLE_SHARE else []

    def example(tagged_reply: str, *own_text: str) -> Example:
        source = " ".join([*title, *texts[:position], *own_text, *texts[position:]])
        return Example.from_tagged(tagged_reply, [source], fact.question, topic.title)

    phrases = written.phrases(topic.language)
    # A source that lacks something can imply "no", so only a yes is surely unsupported there.
    is_absent = bool(texts) and rng.random() < _ABSENT_SHARE
    says_yes = is_absent or rng.random() < 0.5
    yes_word, no_word = polar.YES[topic.language], polar.NO[topic.language]
    if says_yes:
        word, other_word, ways_to_say_it = yes_word, no_word, phrases.yes
        clause, right_text, wrong_text = fact.clause_if_yes, fact.text_if_yes, fact.text_if_no
    else:
        word, other_word, ways_to_say_it = no_word, yes_word, phrases.no
        clause, right_text, wrong_text = fact.clause_if_no, fact.text_if_no, fact.text_if_yes

    is_explained = rng.random() < _EXPLAINED_SHARE
    if is_explained:
        right, wrong = f"{word}, {clause}.", f"<u>{word}</u>, <f>{clause}</f>."
    else:
        right = f"{word}." if rng.random() < _PLAIN_WORD_SHARE else rng.choice(ways_to_say_it)
        wrong = f"<u>{right}</u>"

    if is_absent and rng.random() < _REFUSAL_SHARE:
        yield example(no_claim(rng.choice(phrases.refusals)))
    else:
        yield example(right, right_text)
    if is_absent:
        yield example(wrong)
    elif is_explained and rng.random() < _MISMATCH_SHARE:
        yield example(f"<u>{other_word}</u>, {clause}.", right_text)  # Only the clause is true.
    else:
        yield example(wrong, wrong_text)
