"""Short answers whose verdict turns on a figure, from the model-written frames in quantities.toml.

The other answers often round a figure or work one out, and a checker that has seen only those lets
too many wrong figures pass. Here a figure must be the source's, unless the answer says "about".

Some answers open with a word such as "Certainly!". The other answers have those words only as the
yes to a question, so these show that they claim nothing where no yes or no was asked for.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import NamedTuple

from wayra_core.training.checker import written
from wayra_core.training.checker.dressing import no_claim
from wayra_core.training.checker.examples import Example

_FRAMES = Path(__file__).with_name("quantities.toml")
_FIGURES = [*range(2, 21), *range(2, 61), *range(10, 100, 10), *range(10, 100, 10)]
"""Small and round figures are the most common, so they are drawn more often."""
_ENGLISH_SOURCE_SHARE = 0.3
_IN_WORDS_SHARE = 0.6
_OPENING_SHARE = 0.3
_QUESTION_SHARE = 0.5
_EXTRA_SOURCE_COUNTS = (0, 0, 0, 1, 2)

_ABOUT = {"es": "cerca de", "pt": "cerca de", "en": "about"}
_OPENINGS = {
    "es": [
        "¡Claro!",
        "¡Claro que sí!",
        "¡Por supuesto!",
        "Desde luego.",
        "Con gusto.",
        "¡Cómo no!",
    ],
    "pt": ["Claro!", "Com certeza!", "Certamente!", "Pois não!", "Claro que sim!", "Com prazer."],
    "en": ["Of course!", "Certainly!", "Absolutely!", "Sure!", "Certainly.", "Definitely!"],
}
_QUESTIONS = {
    "es": ["¿Cuánto es?", "¿Cuál es la cifra?", "¿Qué dice el texto?", "Dame el dato, por favor."],
    "pt": ["Quanto é?", "Qual é o número?", "O que diz o texto?", "Me passe o dado, por favor."],
    "en": ["How much is it?", "What is the figure?", "What does it say?", "Tell me the number."],
}


class _Wordings(NamedTuple):
    """One figure as a source has it, and as a true and a false answer have it."""

    in_source: str
    right: str
    wrong: str


def examples(count: int, rng: Random) -> Iterator[Example]:
    """Yield `count` answers, in pairs of a true and a false one that differ only in the figure."""
    frames = tomllib.loads(_FRAMES.read_text("utf-8"))["frame"]
    for _ in range(count // 2):
        language = rng.choice(written.LANGUAGES)
        source_language = "en" if rng.random() < _ENGLISH_SOURCE_SHARE else language
        frame, *extra_frames = rng.sample(frames, 1 + rng.choice(_EXTRA_SOURCE_COUNTS))
        figure, other = rng.choices(_FIGURES, k=2)
        wordings = _wordings(figure, other, language, source_language, rng)
        sources = [frame[source_language][0].format(a=wordings.in_source, b=other)]
        for extra in extra_frames:
            sources.append(
                extra[source_language][0].format(a=rng.choice(_FIGURES), b=rng.choice(_FIGURES))
            )
        rng.shuffle(sources)

        _, answer = frame[language]
        if rng.random() < _OPENING_SHARE:
            answer = f"{no_claim(rng.choice(_OPENINGS[language]))} {answer}"
        question = rng.choice(_QUESTIONS[language]) if rng.random() < _QUESTION_SHARE else ""
        for wording in (wordings.right, f"<u>{wordings.wrong}</u>"):
            yield Example.from_tagged(
                answer.format(a=wording), [" ".join(sources)], question, frame["en"][0]
            )


def _wordings(
    figure: int, other: int, language: str, source_language: str, rng: Random
) -> _Wordings:
    """Word a figure as a rounded, a decimal or a whole number. `other` is in the source too."""
    wrong = rng.choice([rng.choice(_FIGURES), rng.choice(_FIGURES), other, _look_alike(figure)])
    if wrong == figure:
        wrong = _look_alike(figure)
    draw = rng.random()
    if draw < 0.12:
        scale = rng.choice([10, 100, 1000])
        exact = figure * scale + rng.choice([-2, -1, 1, 2]) * max(scale // 100, 1)
        far = figure * 2 if wrong > figure else figure // 2
        return _Wordings(
            _punctuated(f"{exact:,}", source_language),
            f"{_ABOUT[language]} {_punctuated(f'{figure * scale:,}', language)}",
            f"{_ABOUT[language]} {_punctuated(f'{far * scale:,}', language)}",
        )
    if draw < 0.24:
        cents, wrong_cents = rng.sample(["05", "09", "25", "49", "50", "75", "90", "95", "99"], 2)
        return _Wordings(
            _punctuated(f"{figure}.{cents}", source_language),
            _punctuated(f"{figure}.{cents}", language),
            _punctuated(f"{figure}.{wrong_cents}", language),
        )
    # In Spanish or Portuguese, a name that ends in one or two must agree with its noun.
    needs_agreement = language != "en" and {figure % 10, wrong % 10} & {1, 2}
    if rng.random() < _IN_WORDS_SHARE and not needs_agreement:
        names = written.phrases(language).numbers
        return _Wordings(str(figure), names[figure], names[wrong])
    return _Wordings(str(figure), str(figure), str(wrong))


def _punctuated(number: str, language: str) -> str:
    """Rewrite a number that has English separators with those of a language."""
    return number if language == "en" else number.translate(str.maketrans(",.", ".,"))


def _look_alike(figure: int) -> int:
    """Return a figure whose name is easily taken for this one's, as thirteen is for thirty."""
    if figure < 10:
        return figure + 10
    if figure in range(13, 20):
        return (figure - 10) * 10
    if figure in range(30, 100, 10):
        return figure // 10 + 10
    return figure + 1
