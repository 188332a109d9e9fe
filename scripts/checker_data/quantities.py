"""Short answers whose verdict turns on a figure, from the model-written frames in quantities.toml.

The other answers often round a figure or work one out, and a checker that has seen only those lets
too many wrong figures pass. Here a figure is right only if it is the source's, in digits or words.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random

from wayra_core.training.checker import written
from wayra_core.training.checker.examples import Example

_FRAMES = Path(__file__).with_name("quantities.toml")
_FIGURES = [*range(2, 21), *range(2, 61), *range(10, 100, 10), *range(10, 100, 10)]
"""Small and round figures are the most common, so they are drawn more often."""
_ENGLISH_SOURCE_SHARE = 0.35
_IN_WORDS_SHARE = 0.6


def examples(count: int, rng: Random) -> Iterator[Example]:
    """Yield `count` answers, in pairs of a true and a false one that differ only in the figure."""
    frames = tomllib.loads(_FRAMES.read_text("utf-8"))["frame"]
    for _ in range(count // 2):
        number = rng.randrange(len(frames))
        language = rng.choice(written.LANGUAGES)
        source, answer = frames[number][language]
        if rng.random() < _ENGLISH_SOURCE_SHARE:
            source, _ = frames[number]["en"]

        right = rng.choice(_FIGURES)
        other, wrong = rng.choices([figure for figure in _FIGURES if figure != right], k=2)
        wrong = rng.choice([wrong, wrong, other, _look_alike(right)])
        in_words = rng.random() < _IN_WORDS_SHARE
        for figure, tags in ((right, "{}"), (wrong, "<u>{}</u>")):
            wording = written.phrases(language).numbers[figure] if in_words else str(figure)
            yield Example.from_tagged(
                answer.format(a=tags.format(wording)),
                [source.format(a=right, b=other)],
                "",
                f"quantities {number}",
            )


def _look_alike(figure: int) -> int:
    """Return a figure whose name is easily taken for this one's, as thirteen is for thirty."""
    if figure < 10:
        return figure + 10
    if figure in range(13, 20):
        return (figure - 10) * 10
    if figure in range(30, 100, 10):
        return figure // 10 + 10
    return figure + 1
