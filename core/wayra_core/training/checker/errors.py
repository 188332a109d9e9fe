"""Puts a mistake into a true sentence, to make training data for `wayra train-checker`.

`add_error` and its four kinds of mistake return the sentence with <u> and </u>, which mean
"unsupported", around what was changed. They return None if the sentence has nothing of their kind
to change. `context` is the text that the sentence came from, whose other names and figures make the
most tempting mistakes. `spell_numbers` makes no mistake: it only varies a sentence's wording.
"""

import re
from functools import cache
from random import Random

from wayra_core.training.checker import written

_NUMBER = re.compile(r"(?<![\w.,])\d{1,4}(?![\w]|[.,]\d)")
_NAME = re.compile(r"(?<=[a-zà-ÿ,] )[A-ZÀ-Þ][a-zà-ÿ]{2,}(?: [A-ZÀ-Þ][a-zà-ÿ]{2,})*\b")
_WORD = re.compile(r"[^\W\d_]+")
_NEGATIONS = {"es": "no", "pt": "não", "en": "not"}
_COMMON_VERBS = {
    "es": re.compile(r"(?<!no )(?<!se )\b(?:es|fue|son|era|está|tiene|puede|ha|han|había|se) "),
    "pt": re.compile(r"(?<!não )(?<!se )\b(?:é|foi|são|era|está|tem|pode|deve|foram|vai) "),
    "en": re.compile(r"\b(?:is|was|are|were|will|could|would|should) (?!not)"),
}


def add_error(sentence: str, context: str, language: str, rng: Random) -> str | None:
    """Make one mistake of any kind that the sentence allows."""
    kinds = [_change_number, _change_name, _use_antonym, _change_negation]
    for make_error in rng.sample(kinds, len(kinds)):
        if changed := make_error(sentence, context, language, rng):
            return changed
    return None


def spell_numbers(tagged: str, language: str) -> str:
    """Write a sentence's small numbers in words, which changes none of its labels."""
    words = written.phrases(language).numbers

    def spell(match: re.Match[str]) -> str:
        is_plain = tagged[match.end() : match.end() + 1] in (" ", "<")
        return words[int(match[0])] if is_plain and 2 <= int(match[0]) < len(words) else match[0]

    return _NUMBER.sub(spell, tagged)


def _change_number(sentence: str, context: str, language: str, rng: Random) -> str | None:
    matches = list(_NUMBER.finditer(sentence))
    if not matches:
        return None
    match = rng.choice(matches)
    value = int(match[0])
    candidates = [other for other in _NUMBER.findall(context) if len(other) == len(match[0])]
    candidates += [str(abs(value + rng.choice([-10, -3, -2, -1, 1, 2, 5, 10, 20])))] * 2
    new = rng.choice(candidates)
    return None if int(new) == value else _replace(sentence, match, new)


def _change_name(sentence: str, context: str, language: str, rng: Random) -> str | None:
    matches = list(_NAME.finditer(sentence))
    # A name that shares a word with the sentence may be another name for the same thing.
    words = set(_WORD.findall(sentence))
    others = [name for name in _NAME.findall(context) if words.isdisjoint(name.split())]
    if not matches or not others:
        return None
    return _replace(sentence, rng.choice(matches), rng.choice(others))


def _use_antonym(sentence: str, context: str, language: str, rng: Random) -> str | None:
    antonyms = _antonyms(language)
    matches = [match for match in _WORD.finditer(sentence) if match[0] in antonyms]
    if not matches:
        return None
    match = rng.choice(matches)
    return _replace(sentence, match, antonyms[match[0]])


def _change_negation(sentence: str, context: str, language: str, rng: Random) -> str | None:
    negation = _NEGATIONS[language]
    if match := re.search(rf"(?<= ){negation} (?!only|s[oó])(\w+)", sentence):
        return _replace(sentence, match, match[1])
    if match := _COMMON_VERBS[language].search(sentence):
        verb = match[0].strip()
        negated = f"{verb} {negation}" if language == "en" else f"{negation} {verb}"
        return f"{sentence[: match.start()]}<u>{negated}</u> {sentence[match.end() :]}"
    return None


def _replace(sentence: str, match: re.Match[str], new: str) -> str:
    return f"{sentence[: match.start()]}<u>{new}</u>{sentence[match.end() :]}"


@cache
def _antonyms(language: str) -> dict[str, str]:
    pairs = [pair.split("|") for pair in written.phrases(language).antonyms]
    return {word: opposite for pair in pairs for word, opposite in (pair, pair[::-1])}
