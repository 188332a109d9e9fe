"""Short answers whose verdict turns on a time of day, from the frames in clock_times.toml.

A source gives its hours as a timetable does, such as 18:00. An answer often says them as a person
would, such as "six in the evening". The rest of the training data has few such answers.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from random import Random

from wayra_core.training.checker import written
from wayra_core.training.checker.examples import Example

_FRAMES = Path(__file__).with_name("clock_times.toml")
_HOURS = [*range(5, 12), *range(15, 24)]
"""These are usual hours of business, but not noon to two, whose names need other wordings."""
_OTHER_HOUR_SHARE = 0.3
"""In this share of the pairs, the wrong hour is the one that the source gives something else."""
_PARTS_OF_DAY = {
    "es": ("de la mañana", "de la tarde", "de la noche"),
    "pt": ("da manhã", "da tarde", "da noite"),
    "en": ("in the morning", "in the afternoon", "in the evening"),
}
_FIRST_HOUR_OF_EVENING = {"es": 21, "pt": 19, "en": 18}


def examples(count: int, rng: Random) -> Iterator[Example]:
    """Yield `count` answers, in pairs of a true and a false one that differ only in the hour."""
    frames = tomllib.loads(_FRAMES.read_text("utf-8"))["frame"]
    for _ in range(count // 2):
        language = rng.choice(written.LANGUAGES)
        frame = rng.choice(frames)
        source, answer = frame[language]
        hour = rng.choice(_HOURS)
        wrong = rng.choice([each for each in _HOURS if each % 12 != hour % 12])
        other = wrong if rng.random() < _OTHER_HOUR_SHARE else rng.choice(_HOURS)
        source = source.format(a=f"{hour}:00", b=f"{other}:00")
        right_words, wrong_words = rng.choice(
            list(zip(wordings(hour, language), wordings(wrong, language), strict=True))
        )
        for words in (right_words, f"<u>{wrong_words}</u>"):
            yield Example.from_tagged(answer.format(a=words), [source], "", frame["en"][0])


def wordings(hour: int, language: str) -> list[str]:
    """Return the ways in which an answer may say an hour of the 24-hour clock."""
    morning, afternoon, evening = _PARTS_OF_DAY[language]
    if hour < 12:
        part_of_day = morning
    elif hour < _FIRST_HOUR_OF_EVENING[language]:
        part_of_day = afternoon
    else:
        part_of_day = evening
    name = written.phrases(language).numbers[hour % 12]
    return [f"{hour}:00", name, f"{name} {part_of_day}", f"{hour % 12} {part_of_day}"]
