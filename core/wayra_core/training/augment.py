"""Makes spoilt copies of texts, to add to the sample that `wayra distill` trains on.

That command trains a small model, the *student*, to predict a language model's perplexity. A clean
sample would never show it the bad text that it is meant to catch. The copies are scored by the
language model like any other text. Throughout, `chance` is the random generator.
"""

import random
from collections.abc import Iterator, Sequence

_SHARE = 0.06
"""This share of the texts gets a spoilt copy."""
_LONGEST = 3000
"""A copy is made from at most this many bytes at the start of its text."""


def copies(texts: Sequence[bytes], seed: int) -> Iterator[bytes]:
    """Yield a copy of a few random texts, each spoilt in one of four ways."""
    chance = random.Random(seed)
    for text in chance.sample(texts, round(_SHARE * len(texts))):
        words = text[:_LONGEST].decode(errors="ignore").split(" ")
        spoil = chance.choice((_shuffled, _mistyped, _looped, _templated))
        yield " ".join(spoil(words, chance)).encode() or b" "


def _shuffled(words: list[str], chance: random.Random) -> list[str]:
    """Reorder the words, either among their neighbours or across the whole text."""
    reach = chance.choice((3, 10, len(words)))
    return [words[n] for n in sorted(range(len(words)), key=lambda n: n + reach * chance.random())]


def _mistyped(words: list[str], chance: random.Random) -> list[str]:
    """Replace some characters with random ones of the same text, and return it as one string."""
    text, rate = " ".join(words), chance.choice((0.02, 0.08, 0.4))
    return ["".join(chance.choice(text) if chance.random() < rate else each for each in text)]


def _looped(words: list[str], chance: random.Random) -> list[str]:
    """Repeat one run of the words to about the text's length, perhaps after its opening."""
    run = max(round(len(words) ** chance.random() / 2), 1)
    start = chance.randrange(len(words) - run + 1)
    opening = words[: start * chance.randrange(2)]
    return opening + words[start : start + run] * max((len(words) - len(opening)) // run, 2)


def _templated(words: list[str], chance: random.Random) -> list[str]:
    """Repeat one phrase with some of its words replaced each time, as spam and listings do."""
    rate = chance.choice((0.05, 0.15, 0.3))
    return [chance.choice(words) if chance.random() < rate else w for w in _looped(words, chance)]
