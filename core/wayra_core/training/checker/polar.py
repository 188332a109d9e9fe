"""Makes questions of a statement, and a right or a wrong reply to a yes-or-no question.

These are training data for a *checker*, a model that marks an answer's unsupported words. It reads
the question beside the sources, and must learn that the question is no evidence. So a reply often
repeats the question's words, whether the sources support them or not.

Labels are tags in the text: `<u>` is around unsupported words, `<f>` around a stretch with some
unsupported word, and `<n>` around words that claim nothing.
"""

from random import Random
from typing import Literal

from wayra_core.training.checker import written
from wayra_core.training.checker.dressing import as_clause, no_claim
from wayra_core.training.checker.examples import without_tags

Standing = Literal["supported", "contradicted", "absent"]
"""What the sources say of a statement."""

YES = {"es": "Sí", "pt": "Sim", "en": "Yes"}
NO = {"es": "No", "pt": "Não", "en": "No"}


def question(statement: str, language: str, rng: Random) -> str:
    """Ask whether a tagged statement holds."""
    plain = without_tags(statement)
    if rng.random() < 0.5:
        return rng.choice(written.phrases(language).polar_questions).format(as_clause(plain))
    opening_mark = "¿" if language == "es" else ""
    return f"{opening_mark}{plain.removesuffix('.')}?"


def leading_question(statement: str, language: str, rng: Random) -> str:
    """Ask something that takes a tagged statement for granted."""
    frame = rng.choice(written.phrases(language).leading_questions)
    return frame.format(as_clause(without_tags(statement)))


def reply(statement: str, standing: Standing, language: str, rng: Random) -> str:
    """Reply to `question`, with tags. A statement that is not supported must have its own."""
    phrases = written.phrases(language)
    if rng.random() < 0.4:
        # A list that lacks something can imply "no", so that reply would have no sure label.
        if standing == "absent":
            return no_claim(rng.choice(phrases.refusals))
        no = rng.choice(phrases.no)
        return no if standing == "contradicted" else f"<u>{no}</u>"

    def tagged(yes: str) -> str:
        return yes if standing == "supported" else f"<u>{yes}</u>"

    draw = rng.random()
    if draw < 0.35:
        return f"{tagged(YES[language])}, {as_clause(statement)}."
    if draw < 0.5:
        return f"{tagged(rng.choice(phrases.yes))} {statement}"
    return tagged(rng.choice(phrases.yes))
