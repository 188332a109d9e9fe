"""Spoilt copies of texts. A clean sample would never show a student what it is meant to catch."""

import random
from collections.abc import Iterator, Sequence

_SHARE = 0.06
_LONGEST = 3000


def copies(texts: Sequence[bytes], seed: int) -> Iterator[bytes]:
    chance = random.Random(seed)
    for text in chance.sample(texts, round(_SHARE * len(texts))):
        words = text[:_LONGEST].decode(errors="ignore").split(" ")
        spoil = chance.choice((_shuffled, _mistyped, _looped, _templated))
        yield " ".join(spoil(words, chance)).encode() or b" "


def _shuffled(words: list[str], chance: random.Random) -> list[str]:
    reach = chance.choice((3, 10, len(words)))
    return [words[n] for n in sorted(range(len(words)), key=lambda n: n + reach * chance.random())]


def _mistyped(words: list[str], chance: random.Random) -> list[str]:
    text, rate = " ".join(words), chance.choice((0.02, 0.08, 0.4))
    return ["".join(chance.choice(text) if chance.random() < rate else each for each in text)]


def _looped(words: list[str], chance: random.Random) -> list[str]:
    run = max(round(len(words) ** chance.random() / 2), 1)
    start = chance.randrange(len(words) - run + 1)
    opening = words[: start * chance.randrange(2)]
    return opening + words[start : start + run] * max((len(words) - len(opening)) // run, 2)


def _templated(words: list[str], chance: random.Random) -> list[str]:
    """As in spam and listings: one phrase again and again, with other words in its slots."""
    rate = chance.choice((0.05, 0.15, 0.3))
    return [chance.choice(words) if chance.random() < rate else w for w in _looped(words, chance)]
